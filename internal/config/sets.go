package config

import (
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/tenantset"
)

// fillSets adds the documents that the sets make for their values.
func (c *Config) fillSets() (problems document.Problems) {
	var names tenantset.Names
	seen := map[string]document.Position{}
	for i := range c.Sets {
		set := &c.Sets[i]
		found := tenantset.Check(set)
		if len(found) == 0 {
			found = names.Take(set)
		}
		if first, taken := seen[set.Metadata.Name]; taken {
			found.Addf(set.Position, "set %q is already defined (%s); give this one another name", set.Metadata.Name, first)
		}
		seen[set.Metadata.Name] = set.Position
		if tenantset.ByObjects(set) && !c.Gateway.Spec.Policy.FromCluster {
			found.Addf(set.Spec.Position.At("forEach"), "the controller keeps the Tenants that it makes for objects in the cluster; add policy: {fromCluster: true} to the Gateway")
		}
		problems = append(problems, found...)
		if len(found) == 0 {
			made := tenantset.Values(set)
			c.Documents.Tenants, c.Clusters = append(c.Documents.Tenants, made.Tenants...), append(c.Clusters, made.Clusters...)
		}
	}
	return problems
}
