package authz

import (
	"maps"
	"slices"

	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

// ReservedPrefix starts every user and group that Gatehouse makes up.
const ReservedPrefix = rbacname.ReservedPrefix

// UserExtra is the extra under which the apiserver learns the real caller.
const UserExtra = "gatehouse.dev/user"

// PassthroughLookupUser reads APIServices for passthrough tenants, whose
// members have only the RBAC that the site gave them.
const PassthroughLookupUser = ReservedPrefix + "passthrough-lookup"

const all = "*"

// Policy is a compiled, immutable set of tenants, profiles and guards.
type Policy struct {
	definitions
	// tenants are in name order, and grants in the order in which they are tried.
	tenants []*tenant
	grants  []*Grant
	members memberIndex
	// plainMembers finds the members whose names only look like a caller's.
	plainMembers memberIndex
	// roleNames are the ClusterRoles that the policy depends on. roles has those
	// that exist, and is nil until WithRoles has said which do.
	roleNames set
	roles     map[string]clusterRole
}

// Tenants returns the tenants' names, in order.
func (p *Policy) Tenants() []string {
	names := make([]string, len(p.tenants))
	for i, t := range p.tenants {
		names[i] = t.name
	}
	return names
}

// DeclaredScope returns what the profiles' rules say about a resource's scope.
// It stands in for discovery where there is no cluster to ask.
func (p *Policy) DeclaredScope(group, resource string) Scope {
	if isNamespaces(group, resource) {
		return ClusterScoped
	}
	for _, name := range slices.Sorted(maps.Keys(p.profiles)) {
		for _, r := range p.profiles[name].rules {
			switch {
			case !slices.Contains(r.APIGroups, group) || !slices.Contains(r.Resources, resource):
			case r.ClusterScoped:
				return ClusterScoped
			default:
				return Namespaced
			}
		}
	}
	return ScopeUnknown
}

// Namespaces returns every namespace that a tenant lists or has rules in.
func (p *Policy) Namespaces() []string {
	var namespaces []string
	for _, t := range p.tenants {
		namespaces = append(namespaces, t.namespaces...)
	}
	for _, g := range p.grants {
		for _, r := range g.rules {
			namespaces = append(namespaces, r.namespaces...)
		}
	}
	return newSet(namespaces)
}
