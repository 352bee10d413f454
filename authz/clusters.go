package authz

import (
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/config/defaults"
)

// A tenant belongs to one cluster, and each cluster has a policy that holds only
// its own tenants. So no grant can be tried for a request to another cluster.

// fleet is what the policies of one compilation share.
type fleet struct {
	// clusters has the policy of each workload cluster that has a tenant.
	clusters map[string]*Policy
	// everywhere has the tenants of all clusters.
	everywhere func() *Policy
}

// In returns the policy of a workload cluster, which admits nobody if no tenant
// names that cluster. It knows neither roles nor approvals. For "" it returns p.
func (p *Policy) In(cluster string) *Policy {
	if cluster == p.cluster {
		return p
	}
	if p.fleet != nil && p.fleet.clusters[cluster] != nil {
		return p.fleet.clusters[cluster].WithStaleResources(p.staleResources)
	}
	return &Policy{definitions: *p.forWorkloads(), cluster: cluster}
}

// Cluster returns the name of the policy's workload cluster, or "".
func (p *Policy) Cluster() string { return p.cluster }

// Clusters returns the workload clusters that tenants name, in order.
func (p *Policy) Clusters() []string {
	if p.fleet == nil {
		return nil
	}
	return slices.Sorted(maps.Keys(p.fleet.clusters))
}

// Alone returns a workload cluster's policy without the others', so that to keep it does not keep those.
func (p *Policy) Alone() *Policy {
	alone := *p
	alone.fleet, alone.owners = nil, nil
	return &alone
}

// SameTenants reports whether one Compiler has given two policies the very same tenants.
func (p *Policy) SameTenants(other *Policy) bool { return slices.Equal(p.resolved, other.resolved) }

// clustersOf returns those that the policy tools cover for some policies of one
// cluster: that one and, for the management cluster, every other.
func clustersOf(policies ...*Policy) set {
	names := []string{policies[0].cluster}
	for _, p := range policies {
		if p.cluster == "" {
			names = append(names, p.Clusters()...)
		}
	}
	return newSet(names)
}

// Everywhere returns a policy that lists the tenants, memberships and offers of
// all clusters, with p's approvals. If there are workload clusters it allows no request.
func (p *Policy) Everywhere() *Policy {
	if p.fleet == nil {
		return p
	}
	all := *p.fleet.everywhere()
	all.approvals, all.unconfirmed = p.approvals, p.unconfirmed
	return &all
}

// Cluster returns the name of the grant's workload cluster, or "".
func (g *Grant) Cluster() string { return g.tenant.cluster }

// forWorkloads returns the definitions as they hold in a workload cluster, where
// Gatehouse shares no watch and reads no resource.
func (d *definitions) forWorkloads() *definitions {
	there := *d
	there.watcherRole, there.fromCluster, there.credentialNamespace = "", false, ""
	there.stateNamespaces = d.stateNamespaces.minus(set{d.credentialNamespace})
	there.workloads = nil
	there.homeNamespace = defaults.WorkloadNamespace
	there.reservedNamespaces = set{"default", defaults.WorkloadNamespace}
	return &there
}

func (c *tenantCompiler) checkCluster() {
	at := c.spec.Position.At("cluster")
	switch {
	case c.spec.Cluster == "":
	case len(validation.IsDNS1123Subdomain(c.spec.Cluster)) > 0:
		c.problems.Addf(at, "%q cannot name a cluster; give the name of a WorkloadCluster", c.spec.Cluster)
	case c.spec.NamespaceSelector != nil || c.spec.SelfService != nil:
		c.problems.Addf(at, "Gatehouse does not follow a workload cluster's Namespaces, so its tenants have no namespaceSelector or selfService; list the namespaces")
	}
}

// joinFleet gives the management cluster's policy those of the workload clusters.
func (p *Policy) joinFleet(clusters map[string]*Policy, tenants []*tenant) {
	if len(clusters) == 0 {
		return
	}
	f := &fleet{clusters: clusters}
	f.everywhere = sync.OnceValue(func() *Policy {
		all := &Policy{definitions: p.definitions, written: tenants, mixed: true}
		all.index(tenants)
		return all
	})
	p.fleet = f
	for _, policy := range clusters {
		policy.fleet = f
	}
}
