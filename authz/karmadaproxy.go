package authz

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
)

const (
	karmadaClusterGroup = "cluster.karmada.io"
	// markerVerb is one that no request has, so a rule with it allows nothing.
	markerVerb = "be-impersonated"
)

// karmadaProxy lets Karmada pass tenants' requests on to its members. Its proxy
// impersonates the user and every group there, and a member allows that only
// for the subjects of ClusterRoleBindings whose role names clusters/proxy.
// Karmada ignores that rule's verbs, so the binding gives no access of its own.
func (m *manifests) karmadaProxy(grants []*Grant) {
	if !slices.ContainsFunc(grants, (*Grant).namesKarmada) {
		return
	}
	var users, groups, members []string
	everyMember := false
	for _, g := range grants {
		names, proxies := g.karmadaMembers()
		if !proxies {
			continue
		}
		users = append(users, g.identity.User)
		groups = append(groups, g.identity.Groups...)
		members = append(members, names...)
		everyMember = everyMember || len(names) == 0
	}
	if len(users) == 0 {
		return
	}
	rule := rbacv1.PolicyRule{APIGroups: []string{karmadaClusterGroup}, Resources: []string{"clusters/proxy"}, Verbs: []string{markerVerb}}
	if !everyMember {
		rule.ResourceNames = newSet(members)
	}
	var subjects []rbacv1.Subject
	for _, name := range newSet(users) {
		subjects = append(subjects, user(name))
	}
	for _, name := range newSet(groups) {
		subjects = append(subjects, group(name))
	}
	m.boundRole("", m.instance.KarmadaProxy(), []rbacv1.PolicyRule{rule}, subjects...)
}

// namesKarmada keeps Karmada's binding out of installations that have no use for it.
func (g *Grant) namesKarmada() bool {
	isKarmadas := func(group string) bool { return matchesSuffix("*.karmada.io", group) }
	return slices.ContainsFunc(g.rules, func(r *rule) bool { return slices.ContainsFunc(r.groups, isKarmadas) })
}

// karmadaMembers reports whether the grant may reach members through Karmada's
// proxies, and which: none listed means all.
func (g *Grant) karmadaMembers() (names []string, proxies bool) {
	if g.profile == nil {
		return nil, false
	}
	if role := g.profile.clusterRole; role != "" {
		// Manifests are made offline, so any role but these might name the proxy.
		return nil, g.tenant.wholeCluster && !slices.Contains([]string{"view", "edit", "admin"}, role)
	}
	memberProxy := &Request{APIGroup: karmadaClusterGroup, Resource: "clusters", Subresource: "proxy"}
	searchProxy := &Request{APIGroup: "search.karmada.io", Resource: "proxying", Subresource: "proxy"}
	for _, r := range g.rules {
		switch {
		case r.reach != inCluster:
		case r.matchesResource(searchProxy), r.matchesResource(memberProxy) && r.names == nil:
			return nil, true
		case r.matchesResource(memberProxy):
			names = append(names, r.names...)
		}
	}
	return names, len(names) > 0
}
