package authz

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// sharedNamespaces names, for each namespace of several tenants, who can read
// whose objects there.
func (p *Policy) sharedNamespaces() []string {
	reads := map[string]map[string][]string{} // by namespace, then tenant
	for _, g := range p.grants {
		if g.tenant.wholeCluster {
			continue
		}
		note := func(namespaces set, what ...string) {
			for _, namespace := range namespaces {
				if reads[namespace] == nil {
					reads[namespace] = map[string][]string{}
				}
				reads[namespace][g.tenant.name] = append(reads[namespace][g.tenant.name], what...)
			}
		}
		if g.clusterRole() != "" {
			note(g.tenant.namespaces, "whatever the ClusterRole "+g.profile.clusterRole+" allows")
		}
		for _, r := range g.rules {
			note(r.listed(g.tenant), r.exposes()...)
		}
	}

	var warnings []string
	for _, namespace := range slices.Sorted(maps.Keys(reads)) {
		if len(reads[namespace]) > 1 {
			warnings = append(warnings, describeSharing(namespace, reads[namespace]))
		}
	}
	return warnings
}

// exposes returns what the rule shows of a neighbour in the same namespace.
func (r *rule) exposes() []string {
	if r.written == nil {
		if r.reach == asBound {
			return []string{"whatever the apiserver's RBAC allows"}
		}
		return nil
	}
	for _, workload := range []Request{
		{Resource: "pods"}, {Resource: "replicationcontrollers"},
		{APIGroup: "apps", Resource: "deployments"}, {APIGroup: "apps", Resource: "statefulsets"},
		{APIGroup: "apps", Resource: "daemonsets"}, {APIGroup: "apps", Resource: "replicasets"},
		{APIGroup: "batch", Resource: "jobs"}, {APIGroup: "batch", Resource: "cronjobs"},
	} {
		if r.matchesResource(&workload) && hasStoringVerb(r.verbs) {
			return []string{"every Secret and ServiceAccount, through its workloads"}
		}
	}
	// The answer to a patch, an update or a delete holds the object too.
	if r.selects() || slices.Equal(r.verbs, []string{"create"}) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(r.resources), func(resource string) bool { return resource == "namespaces" })
}

func describeSharing(namespace string, reads map[string][]string) string {
	tenants := slices.Sorted(maps.Keys(reads))
	readers := map[string][]string{}
	for _, name := range tenants {
		if what := strings.Join(newSet(reads[name]), ", "); what != "" {
			readers[what] = append(readers[what], name)
		}
	}
	var parts []string
	for _, what := range slices.Sorted(maps.Keys(readers)) {
		who, others := readers[what], "each other's and the rest's"
		if len(who) == 1 {
			others = "those of " + brief(slices.DeleteFunc(slices.Clone(tenants), func(name string) bool { return name == who[0] }))
		}
		parts = append(parts, fmt.Sprintf("%s can read objects there, %s included: %s", brief(who), others, what))
	}
	if len(parts) == 0 {
		parts = []string{"each reads only objects with the names or labels of its own rules, but can find out which names are taken"}
	}
	return fmt.Sprintf("namespace %q is shared by the tenants %s; %s", namespace, brief(tenants), strings.Join(parts, "; "))
}
