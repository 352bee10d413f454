package authz

import (
	"cmp"
	"iter"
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
	// cluster is "" for the management cluster. fleet is nil unless a tenant is in another.
	cluster string
	fleet   *fleet
	// mixed marks the policy that lists the tenants of several clusters, and allows nothing.
	mixed bool
	// written are the tenants as compiled, in order of precedence, and resolved
	// the same with the namespaces that WithNamespaces found for them.
	written, resolved []*tenant
	// owners has, by name, the marks of all Tenant documents, accepted or not.
	owners map[string]set
	// baselines has each namespace's, in order of precedence.
	baselines map[string][]*TenantBaseline
	// tenants are the resolved ones by name, and grants in the order in which they are tried.
	tenants []*tenant
	grants  []*Grant
	members memberIndex
	// plainMembers has the members with odd names under their plain forms, to find those that only look like a caller's.
	plainMembers memberIndex
	// offers are the members that are on request, by key, and approvals what opens them.
	offers    map[string][]*member
	approvals map[holder][]Approval
	// approverSources has the sources of those members' approvers.
	approverSources map[string]bool
	// roleNames are the ClusterRoles that the policy depends on. roles has those
	// that exist, and is nil until WithRoles has said which do.
	roleNames set
	roles     map[string]clusterRole
	// These say what may have changed in the cluster unseen.
	staleResources, staleNamespaces bool
	// unconfirmed are the tenants that are left out while their sets' objects cannot be read.
	unconfirmed set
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
	for _, t := range p.written {
		namespaces = append(namespaces, t.named...)
	}
	return newSet(namespaces)
}

// HasSource reports whether any member or approver is from a source.
func (p *Policy) HasSource(name string) bool {
	return p.members[name] != nil || p.approverSources[name]
}

// Holding is what one tenant has. The caller must not change it.
type Holding struct {
	Origin Origin
	// Cluster is empty for the management cluster.
	Cluster string
	// Namespaces are all of the tenant's, or ["*"].
	Namespaces []string
	// Listed are those that its document lists, and Named these and the ones that its rules name.
	Listed, Named []string
	// Owned are those that its members have made, of at most Max.
	Owned []string
	Max   int
	// Changeable says that it has a namespaceSelector or selfService.
	Changeable bool
	Members    int
	Suspended  bool
}

// Holding returns what a tenant has, and whether there is such a tenant.
func (p *Policy) Holding(name string) (Holding, bool) {
	t := p.tenant(name)
	if t == nil {
		return Holding{}, false
	}
	return t.holding(), true
}

// Holdings returns what each tenant has, in the order of their names.
func (p *Policy) Holdings() iter.Seq[Holding] {
	return func(yield func(Holding) bool) {
		for _, t := range p.tenants {
			if !yield(t.holding()) {
				return
			}
		}
	}
}

func (t *tenant) holding() Holding {
	h := Holding{
		Origin: t.origin, Cluster: t.cluster, Namespaces: t.namespaces, Listed: t.listed, Named: t.named, Owned: t.owned,
		Changeable: t.changeable(), Members: len(t.members), Suspended: t.suspended,
	}
	if t.wholeCluster {
		h.Namespaces = []string{all}
	}
	if t.selfService != nil {
		h.Max = t.selfService.Max
	}
	return h
}

func (p *Policy) tenant(name string) *tenant {
	i, found := slices.BinarySearchFunc(p.tenants, name, func(t *tenant, name string) int { return cmp.Compare(t.name, name) })
	if !found {
		return nil
	}
	return p.tenants[i]
}
