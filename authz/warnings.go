package authz

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/document"
)

// Warnings returns what is valid but weaker than an administrator may think.
func (p *Policy) Warnings() []string {
	var warnings []string
	warn := func(t *tenant, format string, args ...any) {
		text := fmt.Sprintf(format, args...)
		if where := t.position.String(); where != "" {
			text = where + ": " + text
		}
		if len(warnings) == 0 || warnings[len(warnings)-1] != text {
			warnings = append(warnings, text)
		}
	}
	const consequence = "so Gatehouse's upstream credential is an administrator's; guard it as one"
	if slices.Contains([]string{"edit", "admin", "cluster-admin"}, p.watcherRole) {
		warnings = append(warnings, fmt.Sprintf("upstream.sharedWatches binds the ClusterRole %s, which can write, in every namespace, %s, or name a role that only reads, such as view", p.watcherRole, consequence))
	}
	for _, g := range p.grants {
		t := g.tenant
		switch {
		case g.Passthrough():
			warn(t, "tenant %q is a passthrough tenant, which needs to impersonate any user, %s", t.name, consequence)
		case t.wholeCluster && g.writes():
			warn(t, "tenant %q can write in every namespace, %s", t.name, consequence)
		case t.confined() && slices.ContainsFunc(g.rules, func(r *rule) bool {
			return r.reach == inEvery && r.names == nil && r.labels == nil && r.subjects == nil
		}):
			warn(t, "%s has a rule for every object in every namespace, so it reaches into other tenants", g.describe())
		}
		if t.confined() && slices.ContainsFunc(g.rules, (*rule).opensSecrets) {
			warn(t, "%s has a rule that RBAC can back only with access to every Secret of the cluster, %s", g.describe(), consequence)
		}
	}
	for _, t := range p.tenants {
		var unknown []string
		for _, name := range t.unusedParams {
			owner := slices.IndexFunc(p.guardsOff, func(g *guard) bool { return g.params[name] != nil })
			if owner < 0 {
				unknown = append(unknown, name)
				continue
			}
			warn(t, "the param %s of tenant %q limits nothing, since its guard %q is off; list it under guards in the Gateway", name, t.name, p.guardsOff[owner].name)
		}
		if through := t.passthrough; through != nil && through.UsernamePrefix == "" {
			warn(t, "passthrough tenant %q has no usernamePrefix, so whoever can choose a name at its source can be any user of the cluster; set one, such as oidc:", t.name)
		}
		if through := t.passthrough; through != nil && through.GroupsPrefix == "" && slices.Contains(through.Groups, all) {
			warn(t, "passthrough tenant %q passes on every group without a groupsPrefix, so whoever can name a group at its source can join any group of the cluster; set one, or list the groups", t.name)
		}
		if len(unknown) > 0 {
			warn(t, "no profile or guard of tenant %q uses the params %s; check their spelling", t.name, brief(unknown))
		}
	}
	return slices.Concat(warnings, p.replacedGuards(), p.unmatched(), p.sharedNamespaces())
}

// replacedGuards names the built-in guards that give way to a Guard of the
// configuration, since their protection is then missing.
func (p *Policy) replacedGuards() []string {
	var warnings []string
	for _, g := range p.guardsOn {
		builtin := compiledBuiltins().guards[g.name]
		if builtin != nil && builtin != g {
			text := fmt.Sprintf("guard %q takes the place of the built-in guard of that name; rename it to have both", g.name)
			warnings = append(warnings, document.Problem{Position: g.position, Message: text}.Error())
		}
	}
	return warnings
}

// opensSecrets reports whether the RBAC behind the rule, which knows neither
// labels nor scopes, shows Secrets of any name in every namespace.
func (r *rule) opensSecrets() bool {
	if !r.shared() {
		return false
	}
	for _, upstream := range roleRules(r.written.sharedRules()) {
		if upstream.names == nil && slices.ContainsFunc([]string{"get", "list", "watch"}, func(verb string) bool {
			return upstream.matches(&Request{Verb: verb, Resource: "secrets"})
		}) {
			return true
		}
	}
	return false
}

// writes assumes the worst of any ClusterRole but view, as it works offline.
func (g *Grant) writes() bool {
	if role := g.profile.clusterRole; role != "" {
		return role != "view"
	}
	return slices.ContainsFunc(g.rules, func(r *rule) bool {
		return slices.ContainsFunc(r.verbs, func(verb string) bool { return verb != "get" && verb != "list" && verb != "watch" })
	})
}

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
		if g.profile != nil && g.profile.clusterRole != "" {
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
	if r.names != nil || r.labels != nil || r.subjects != nil || slices.Equal(r.verbs, []string{"create"}) {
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
