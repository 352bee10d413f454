package authz

import (
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/internal/digest"
)

// clusterRole is what the cluster says that a ClusterRole holds. The zero value
// stands for one that does not exist.
type clusterRole struct {
	rules  []*rule
	digest digest.Sum
}

// ClusterRoles returns the names of the ClusterRoles that tenants and shared
// watches use.
func (p *Policy) ClusterRoles() []string { return slices.Clone(p.roleNames) }

// WithRoles returns a policy that knows the rules of the cluster's
// ClusterRoles, by name. Until then a request that depends on one is Unknown.
//
// It shares p's tenants, and the roles that have not changed. If p already
// knows the same rules for every role that it uses, it returns p itself.
func (p *Policy) WithRoles(roles map[string][]rbacv1.PolicyRule) *Policy {
	next := *p
	next.roles = map[string]clusterRole{}
	for _, name := range p.roleNames {
		rules, exists := roles[name]
		if !exists {
			continue
		}
		role := p.roles[name]
		if sum := digestOf(rules); sum != role.digest {
			role = clusterRole{roleRules(rules), sum}
		}
		next.roles[name] = role
	}
	if p.knowsRoles() && maps.EqualFunc(p.roles, next.roles, clusterRole.equal) {
		return p
	}
	return &next
}

func (r clusterRole) equal(other clusterRole) bool { return r.digest == other.digest }

func (p *Policy) knowsRoles() bool { return p.roles != nil }

// lacksRole reports whether the cluster is known to have no such ClusterRole.
func (p *Policy) lacksRole(name string) bool {
	_, exists := p.roles[name]
	return p.knowsRoles() && !exists
}

// roleRules returns the rules of the grant's ClusterRole, if it has one.
func (p *Policy) roleRules(g *Grant) []*rule { return p.roles[g.clusterRole()].rules }

func roleRules(rules []rbacv1.PolicyRule) []*rule {
	compiled := make([]*rule, len(rules))
	for i, r := range rules {
		compiled[i] = &rule{
			// To RBAC a *suffix is only a name that no resource has.
			target: target{r.APIGroups, slices.DeleteFunc(slices.Clone(r.Resources), isFamily), r.Verbs},
			paths:  r.NonResourceURLs,
			reach:  asBound,
		}
		if len(r.ResourceNames) > 0 {
			compiled[i].names = newSet(r.ResourceNames)
		}
	}
	return compiled
}
