package authz

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

// credentialRules is all that Gatehouse's own credential may do cluster-wide.
func (p *Policy) credentialRules(tokenReviews bool) []rbacv1.PolicyRule {
	var watcher []string
	if p.watcherRole != "" {
		watcher = []string{WatcherUser}
	}
	follow := []string{"get", "list", "watch"}
	rules := impersonationRules(p.grants, watcher)
	rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"clusterroles"}, Verbs: follow})
	if tokenReviews {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{authenticationGroup}, Resources: []string{"tokenreviews"}, Verbs: []string{"create"}})
	}
	if p.NeedsNamespaces() {
		// No more than every profile's group has.
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"list", "watch"}})
	}
	if p.fromCluster {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{resourceGroup}, Resources: []string{"tenants", "tenantsets", "profiles", "guards", "workloadclusters"}, Verbs: follow})
	}
	return rules
}

const authenticationGroup = "authentication.k8s.io"

// impersonationRules let Gatehouse act as the grants, and as some further users.
func impersonationRules(grants []*Grant, users []string) []rbacv1.PolicyRule {
	var groups []string
	passthrough := false
	for _, g := range grants {
		if g.Passthrough() {
			passthrough = true
			continue
		}
		users = append(users, g.identity.User)
		groups = append(groups, g.identity.Groups...)
	}

	core, impersonate := []string{""}, []string{"impersonate"}
	var rules []rbacv1.PolicyRule
	allowOnly := func(resource string, names []string) {
		// Empty resourceNames would mean every name.
		if len(names) > 0 {
			rules = append(rules, rbacv1.PolicyRule{APIGroups: core, Resources: []string{resource}, Verbs: impersonate, ResourceNames: newSet(names)})
		}
	}
	if passthrough {
		// RBAC has no prefixes, and --as may ask for any name.
		rules = append(rules, rbacv1.PolicyRule{APIGroups: core, Resources: []string{"users", "groups", "serviceaccounts"}, Verbs: impersonate})
	} else {
		allowOnly("users", users)
		allowOnly("groups", groups)
	}
	if len(rules) > 0 {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{authenticationGroup}, Resources: []string{"userextras/" + UserExtra}, Verbs: impersonate})
	}
	return rules
}

// shared reports whether the rule is backed by its profile's ClusterRole.
func (r *rule) shared() bool {
	return r.written != nil && (r.reach == inCluster || r.reach == inEvery)
}

// sharedRules returns the rule's part of that ClusterRole.
func (r *profileRule) sharedRules() []rbacv1.PolicyRule {
	// Names that depend on a tenant cannot stand in a role that tenants share.
	names := r.Names
	if slices.ContainsFunc(r.names, func(t template) bool { return !t.literal() }) {
		names = nil
	}
	return upstreamRules(target{r.APIGroups, r.Resources, r.Verbs}, names)
}

// upstreamRules returns the least RBAC under which Gatehouse can serve a rule.
// Decide still refuses the caller whatever is added here.
func upstreamRules(t target, names []string) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	add := func(resources, verbs, names []string) {
		if len(resources) > 0 && len(verbs) > 0 {
			rules = append(rules, rbacv1.PolicyRule{APIGroups: t.groups, Resources: newSet(resources), Verbs: newSet(verbs), ResourceNames: names})
		}
	}
	resources := upstreamResources(t.resources)
	var objects, parents []string
	for _, resource := range resources {
		if parent, _, isSub := strings.Cut(resource, "/"); isSub {
			parents = append(parents, parent)
		} else {
			objects = append(objects, resource)
		}
	}

	verbs := slices.Clone(t.verbs)
	if slices.Contains(verbs, "deletecollection") {
		verbs = append(verbs, "list", "delete")
	}
	// A merged watch takes its initial objects from a list.
	if slices.Contains(verbs, "watch") {
		verbs = append(verbs, "list")
	}
	// Anything that acts on one object may have to read it first, and exec
	// over WebSocket is a get.
	changesObject := slices.Contains(verbs, "update") || slices.Contains(verbs, "patch") || slices.Contains(verbs, "delete")
	createsSubresource := slices.Contains(verbs, "create") && len(parents) > 0
	if changesObject || createsSubresource {
		verbs = append(verbs, "get")
	}
	// RBAC never sees the name of an object that is being created.
	if len(names) > 0 && matchesAny(verbs, "create") {
		add(objects, []string{"create"}, nil)
	}
	add(resources, verbs, names)
	add(parents, []string{"get"}, names)
	return rules
}

// upstreamResources widens *suffix, which RBAC does not have, to *.
func upstreamResources(patterns []string) []string {
	resources := slices.Clone(patterns)
	for i, pattern := range resources {
		if isFamily(pattern) {
			resources[i] = all
			if _, sub, ok := strings.Cut(pattern, "/"); ok {
				resources[i] += "/" + sub
			}
		}
	}
	return resources
}
