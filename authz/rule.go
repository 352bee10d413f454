package authz

import (
	"slices"
	"strings"
)

// reach says where a rule holds.
type reach uint8

const (
	// inTenant is the tenant's namespaces.
	inTenant reach = iota
	// inListed is the rule's own namespaces.
	inListed
	// inEvery is every namespace.
	inEvery
	// inCluster is resources outside any namespace.
	inCluster
	// asBound is how RBAC binds a ClusterRole: in the tenant's namespaces, or
	// everywhere, cluster-scoped resources included, for a ["*"] tenant.
	asBound
)

// target is the part of a rule that names verbs and resources.
type target struct {
	groups, resources, verbs []string
}

func (t *target) matches(req *Request) bool {
	return matchesAny(t.verbs, req.Verb) && t.matchesResource(req)
}

func (t *target) matchesResource(req *Request) bool {
	return matchesAny(t.groups, req.APIGroup) && anyResourceMatches(t.resources, req.Resource, req.Subresource)
}

func anyResourceMatches(patterns []string, resource, subresource string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return resourceMatches(pattern, resource, subresource) })
}

func matchesAny(patterns []string, value string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return pattern == value || pattern == all })
}

// resourceMatches follows RBAC, where * is everything and */scale is one
// subresource of everything, and adds *suffix for families such as *templates.
func resourceMatches(pattern, resource, subresource string) bool {
	if pattern == all {
		return true
	}
	name, sub, _ := strings.Cut(pattern, "/")
	if sub != subresource {
		return false
	}
	return matchesSuffix(name, resource)
}

// matchesSuffix takes *templates for every name with that ending, and
// *.example.com for every group below that domain.
func matchesSuffix(pattern, name string) bool {
	if suffix, isFamily := strings.CutPrefix(pattern, all); isFamily {
		return strings.HasSuffix(name, suffix)
	}
	return pattern == name
}

func isFamily(pattern string) bool {
	name, _, _ := strings.Cut(pattern, "/")
	return name != all && strings.HasPrefix(name, all)
}

// rule is a grant of verbs on resources, ready to match.
type rule struct {
	target
	// paths are a ClusterRole's nonResourceURLs.
	paths      []string
	reach      reach
	namespaces set
	// names is nil for every name.
	names  set
	labels selector
	checks checks
	// subjects, if any, are the only objects whose Events the rule gives, as Kind/name.
	subjects set
	// assumed marks what stands for the rules of a ClusterRole that are not known.
	assumed bool
	// selfService marks the rules by which members create and delete namespaces.
	selfService bool
	// written is nil for rules that come from a ClusterRole or from Gatehouse.
	written *profileRule
}

func (r *rule) reaches(t *tenant, req *Request) bool {
	switch {
	case r.reach == asBound && t.wholeCluster:
		return true
	case r.reach == inCluster:
		return req.Scope == ClusterScoped
	case req.Namespace == "":
		return req.Scope == Namespaced && r.everywhere(t)
	}
	return r.everywhere(t) || r.listed(t).has(req.Namespace)
}

// everywhere reports whether the rule holds in every namespace.
func (r *rule) everywhere(t *tenant) bool {
	return r.reach == inEvery || (t.wholeCluster && r.followsTenant())
}

// followsTenant reports whether the tenant's namespaces say where the rule holds.
func (r *rule) followsTenant() bool { return r.reach == inTenant || r.reach == asBound }

// listed returns the namespaces in which the rule holds by name.
func (r *rule) listed(t *tenant) set {
	if r.followsTenant() {
		return t.namespaces
	}
	return r.namespaces
}

// selects reports whether the rule gives only some of a namespace's objects.
func (r *rule) selects() bool { return r.names != nil || r.labels != nil || r.subjects != nil }

func (r *rule) allowsName(name string) bool { return r.names == nil || r.names.has(name) }

func (r *rule) matchesPath(req *Request) bool {
	return matchesAny(r.verbs, req.Verb) && slices.ContainsFunc(r.paths, func(pattern string) bool {
		if strings.HasSuffix(pattern, all) {
			return strings.HasPrefix(req.Path, strings.TrimRight(pattern, all))
		}
		return pattern == req.Path
	})
}

// noNamespace is a label's value that cannot name a namespace.
const noNamespace = "no.namespace"

// Every grant shares these. Nothing changes them.
var (
	listNamespaces = target{[]string{""}, []string{"namespaces"}, []string{"list", "watch"}}
	getNamespace   = target{[]string{""}, []string{"namespaces"}, []string{"get"}}
)

// namespaceRules show a tenant its own Namespace objects. One that may yet get
// some is shown an empty list, so that its informers are there for the first.
func namespaceRules(t *tenant, p *profile, mayGetSome bool) []*rule {
	names := t.namespaces
	if t.confined() && len(names) == 0 {
		if !mayGetSome {
			return nil
		}
		names = set{noNamespace}
	}
	rules := []*rule{{target: listNamespaces, reach: inCluster, names: names}}
	if p != nil && p.clusterRole == "" {
		rules = append(rules, &rule{target: getNamespace, reach: inTenant})
	}
	return rules
}

// passthroughRule leaves everything within the tenant to the apiserver.
func passthroughRule() *rule {
	everything := []string{all}
	return &rule{target: target{everything, everything, everything}, paths: everything, reach: asBound}
}
