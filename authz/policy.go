package authz

import (
	"maps"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/authn"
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
	tenants  []*tenant
	grants   []*Grant
	profiles map[string]*profile
	members  memberIndex
	// plainMembers finds the members whose names only look like a caller's.
	plainMembers    memberIndex
	stateNamespaces set
	upstreamUser    string
	// watcherRole is "" unless watches are shared.
	watcherRole string
	// guardsOn hold for confined tenants. guardsOff are optional and not listed.
	guardsOn, guardsOff []*guard
	// roles is nil until WithRoles has said what the ClusterRoles hold.
	roles map[string][]*rule
}

type tenant struct {
	name       string
	position   Position
	namespaces set
	// wide marks a tenant with ["*"] namespaces. All others are confined.
	wide        bool
	limits      Limits
	passthrough *Passthrough
	members     []*member
	guards      []*guardRule
	skipGuards  []string
	// unusedParams are those that none of its profiles and guards refer to.
	unusedParams []string
}

func (t *tenant) covers(namespace string) bool { return t.wide || t.namespaces.has(namespace) }

// reachesState reports whether the tenant may have the namespace of Gatehouse's
// keys. A passthrough member may not, whatever RBAC gives its name.
func (t *tenant) reachesState() bool { return t.wide && t.passthrough == nil }

// Grant is a profile within a tenant: what a request runs as.
type Grant struct {
	tenant *tenant
	// profile is nil in a passthrough tenant.
	profile *profile
	// rules are the profile's own, with the tenant's params filled in, and
	// the one that shows the tenant its namespaces.
	rules    []*rule
	upstream Upstream
	// order ranks grants: by tenant and profile name, passthrough last.
	order int
}

// Upstream is the identity that a request is forwarded as.
type Upstream struct {
	User   string   `json:"user"`
	Groups []string `json:"groups,omitempty"`
}

// Tenant returns the tenant's name.
func (g *Grant) Tenant() string { return g.tenant.name }

// Profile returns the profile's name, or "" in a passthrough tenant.
func (g *Grant) Profile() string {
	if g.profile == nil {
		return ""
	}
	return g.profile.name
}

// Passthrough reports whether callers go upstream under their own names.
func (g *Grant) Passthrough() bool { return g.tenant.passthrough != nil }

// Limits returns the tenant's limits, with the defaults filled in.
func (g *Grant) Limits() Limits { return g.tenant.limits }

// Namespaces returns the tenant's namespaces in order, or ["*"].
func (g *Grant) Namespaces() []string {
	if g.tenant.wide {
		return []string{all}
	}
	return append([]string{}, g.tenant.namespaces...)
}

// Upstream returns who id is to the apiserver. The caller must not change it.
func (g *Grant) Upstream(id *authn.Identity) Upstream {
	through := g.tenant.passthrough
	if through == nil {
		return g.upstream
	}
	up := Upstream{User: through.UsernamePrefix + id.User}
	for _, group := range id.Groups {
		if name := through.GroupsPrefix + group; matchesAny(through.Groups, group) && !Reserved(name) {
			up.Groups = append(up.Groups, name)
		}
	}
	return up
}

// ClusterRoles returns the names of the ClusterRoles that tenants and shared
// watches use.
func (p *Policy) ClusterRoles() []string {
	var names []string
	if p.watcherRole != "" {
		names = append(names, p.watcherRole)
	}
	for _, g := range p.grants {
		if g.profile != nil && g.profile.clusterRole != "" {
			names = append(names, g.profile.clusterRole)
		}
	}
	return newSet(names)
}

// WithRoles returns a policy that knows the rules of the cluster's
// ClusterRoles, by name. Until then a request that depends on one is Unknown.
func (p *Policy) WithRoles(roles map[string][]rbacv1.PolicyRule) *Policy {
	next := *p
	next.roles = map[string][]*rule{}
	for _, name := range p.ClusterRoles() {
		if rules, ok := roles[name]; ok {
			next.roles[name] = roleRules(rules)
		}
	}
	return &next
}

// roleRules returns the rules of the grant's ClusterRole, if it has one.
func (p *Policy) roleRules(g *Grant) []*rule {
	if g.profile == nil {
		return nil
	}
	return p.roles[g.profile.clusterRole]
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

// Membership is one grant that a caller holds.
type Membership struct {
	Grant *Grant
	// Expires is zero if the membership does not end.
	Expires time.Time

	member *member
}

// set is a sorted list without repeats.
type set []string

func newSet(values []string) set {
	values = slices.Clone(values)
	slices.Sort(values)
	return slices.Compact(values)
}

func (s set) has(value string) bool {
	_, found := slices.BinarySearch(s, value)
	return found
}

func (s set) minus(other set) set { return slices.DeleteFunc(slices.Clone(s), other.has) }

func (s set) within(other set) bool {
	return !slices.ContainsFunc(s, func(value string) bool { return !other.has(value) })
}
