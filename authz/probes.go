package authz

import (
	"maps"
	"slices"
	"strings"
)

// A policy tells requests apart only by the words that it spells out. So one
// request for each of those words, and one for all the others, stand for every
// request. The others are written with a *, which no real name has.

// vocabulary is the words of some grants' rules and guards.
type vocabulary struct {
	groups, verbs, namespaces, paths map[string]bool
	// resources are by group, where the group * has those of every group.
	resources map[string]map[string]bool
	rules     []*rule
}

func newVocabulary() *vocabulary {
	v := &vocabulary{
		groups: map[string]bool{all: true}, verbs: map[string]bool{all: true}, namespaces: map[string]bool{all: true},
		paths: map[string]bool{"/api": true}, resources: map[string]map[string]bool{},
	}
	// Decide has words of its own.
	v.addTarget(target{[]string{""}, []string{"namespaces", "nodes/proxy"}, []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}})
	return v
}

func (v *vocabulary) addRules(p *Policy, g *Grant) {
	for _, namespace := range slices.Concat(g.tenant.namespaces, p.stateNamespaces) {
		v.namespaces[namespace] = true
	}
	if g.profile != nil {
		v.addTarget(target{groups: g.profile.dryRunGroups})
	}
	for _, r := range slices.Concat(p.roleRules(g), g.rules) {
		v.addTarget(r.target)
		v.rules = append(v.rules, r)
		for _, namespace := range r.namespaces {
			v.namespaces[namespace] = true
		}
		for _, path := range r.paths {
			v.paths[path] = true
		}
	}
}

func (v *vocabulary) addGuards(t *tenant) {
	for _, r := range t.guards {
		// An exception takes in every subresource, and a guarded resource only its status.
		resources := slices.Concat(r.resources, withSubresource(r.resources, "status"), r.written.Except, withSubresource(r.written.Except, all))
		v.addTarget(target{r.groups, resources, r.verbs})
		if r.namesCommands() {
			v.addTarget(target{groups: []string{""}, resources: []string{"pods/exec", "pods/attach", "pods/portforward"}})
		}
	}
	if t.suspended {
		v.addTarget(target{groups: []string{all}, resources: []string{"*/proxy"}})
	}
}

func withSubresource(resources []string, subresource string) (joined []string) {
	for _, resource := range resources {
		if !strings.Contains(resource, "/") && resource != all {
			joined = append(joined, resource+"/"+subresource)
		}
	}
	return joined
}

func (v *vocabulary) addTarget(t target) {
	for _, verb := range t.verbs {
		v.verbs[verb] = true
	}
	for _, group := range t.groups {
		v.groups[group] = true
		if v.resources[group] == nil {
			v.resources[group] = map[string]bool{}
		}
		for _, resource := range t.resources {
			v.resources[group][resource] = true
		}
	}
}

// kinds returns a request, without a verb, for each resource and subresource.
func (v *vocabulary) kinds() (kinds []Request) {
	for _, group := range slices.Sorted(maps.Keys(v.groups)) {
		resources := map[string]bool{all: true}
		for pattern, named := range v.resources {
			if matchesSuffix(pattern, group) {
				maps.Copy(resources, named)
			}
		}
		// A rule for */scale meets a guard for deployments at deployments/scale.
		for _, pattern := range slices.Collect(maps.Keys(resources)) {
			family, subresource, hasSubresource := strings.Cut(pattern, "/")
			if !hasSubresource || !strings.HasPrefix(family, all) {
				continue
			}
			for _, other := range slices.Collect(maps.Keys(resources)) {
				if name, _, _ := strings.Cut(other, "/"); matchesSuffix(family, name) {
					resources[name+"/"+subresource] = true
				}
			}
		}
		for _, pattern := range slices.Sorted(maps.Keys(resources)) {
			resource, subresource, _ := strings.Cut(pattern, "/")
			kinds = append(kinds, Request{APIGroup: group, Resource: resource, Subresource: subresource})
		}
	}
	return kinds
}

// each visits every request that the words can tell apart, normalized.
func (v *vocabulary) each(scopeOf func(group, resource string) Scope, visit func(*Request)) {
	verbs := slices.Sorted(maps.Keys(v.verbs))
	for _, kind := range v.kinds() {
		// Self-service has no rule for Namespaces.
		isGiven := slices.ContainsFunc(v.rules, func(r *rule) bool { return r.matchesResource(&kind) })
		if !isGiven && !isNamespaces(kind.APIGroup, kind.Resource) {
			continue
		}
		kind.Scope = scopeOf(kind.APIGroup, kind.Resource)
		places := v.places(kind)
		for _, verb := range verbs {
			for _, place := range places {
				place.Verb, place.MayCreate = verb, verb == "update" || verb == "patch"
				// Those that normalizing changes are met again under their other verb.
				if req := place.normalized(); req.Verb == verb && !req.open() {
					visit(&req)
				}
			}
		}
	}
	for _, path := range slices.Sorted(maps.Keys(v.paths)) {
		for _, verb := range []string{"get", "head", "post", "put", "patch", "delete"} {
			visit(&Request{Verb: verb, Path: path})
		}
	}
}

// places returns a request with each namespace and name that it leaves open.
func (v *vocabulary) places(req Request) (places []Request) {
	names := set{req.Name}
	if req.Name == "" {
		names = v.namesFor(&req)
	}
	add := func(scope Scope, namespace string) {
		for _, name := range names {
			place := req
			place.Scope, place.Namespace, place.Name = scope, namespace, name
			places = append(places, place)
		}
	}
	if isNamespaces(req.APIGroup, req.Resource) {
		req.Scope = ClusterScoped
	}
	if req.Scope != Namespaced && (req.Namespace == "" || req.Scope == ClusterScoped) {
		add(ClusterScoped, "")
	}
	if req.Scope != ClusterScoped && req.Namespace != "" {
		add(Namespaced, req.Namespace)
	}
	if req.Scope != ClusterScoped && req.Namespace == "" {
		for _, namespace := range slices.Sorted(maps.Keys(v.namespaces)) {
			add(Namespaced, namespace)
		}
	}
	return places
}

func (v *vocabulary) namesFor(kind *Request) set {
	names := []string{all}
	for _, r := range v.rules {
		if r.names != nil && r.matchesResource(kind) {
			names = append(names, r.names...)
		}
	}
	if isNamespaces(kind.APIGroup, kind.Resource) {
		names = slices.AppendSeq(names, maps.Keys(v.namespaces))
	}
	return newSet(names).minus(set{noNamespace})
}

// withFutureNamespaces gives each tenant a stand-in for the namespaces that it
// may yet select or make, one for each start that the members of any of the
// policies tell apart. They read payments-pr-* and *[team=payments].
func (p *Policy) withFutureNamespaces(policies ...*Policy) *Policy {
	tenants := slices.Clone(p.resolved)
	for i, t := range p.resolved {
		if !t.changeable() {
			continue
		}
		selected, made := slices.Clone(t.namespaces), slices.Clone(t.owned)
		for _, pattern := range patternsOf(t.name, policies) {
			isFamily := strings.HasSuffix(pattern, all)
			if t.selector != nil && isFamily {
				selected = append(selected, pattern+"["+t.selector.String()+"]")
			} else if t.selector != nil && !p.reserved(pattern) {
				selected = append(selected, pattern)
			}
			if t.mayMake(pattern) {
				made = append(made, pattern)
			}
		}
		tenants[i] = p.written[i].with(selected, made)
	}
	next := *p
	next.index(tenants)
	return &next
}

func patternsOf(tenant string, policies []*Policy) set {
	patterns := []string{all}
	for _, p := range policies {
		t := p.tenant(tenant)
		if t == nil {
			continue
		}
		if t.selfService != nil {
			patterns = append(patterns, t.selfService.Prefix+all)
		}
		for _, g := range t.grants {
			patterns = append(patterns, g.tenant.only...)
		}
	}
	return newSet(patterns)
}
