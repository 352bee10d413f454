package authz

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/document"
)

// Warnings returns what is valid but weaker than an administrator may think.
func (p *Policy) Warnings() []string {
	warnings := p.tenantWarnings()
	for _, name := range p.warnGuards {
		if g := p.guards[name]; g == compiledBuiltins().guards[name] && !g.optional {
			warnings = append(warnings, fmt.Sprintf("the built-in guard %s only warns, so tenants can do all that it would refuse; take it out of warnGuards", name))
		}
	}
	warnings = slices.Concat(warnings, p.replacedGuards(), p.unmatched(), p.sharedNamespaces())
	if p.cluster != "" {
		return warnings
	}
	for _, name := range p.Clusters() {
		warnings = slices.Concat(warnings, p.In(name).tenantWarnings(), p.In(name).sharedNamespaces())
	}
	return warnings
}

func (p *Policy) tenantWarnings() []string {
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
	consequence := "so Gatehouse's upstream credential is an administrator's; guard it as one"
	if p.cluster != "" {
		consequence = "so Gatehouse's credential for the cluster " + p.cluster + " is an administrator's there; guard it as one"
	}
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
		case t.confined() && slices.ContainsFunc(g.rules, (*rule).givesEveryObject):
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
		for _, m := range t.members {
			if m.Everyone && m.grant.profile != nil && m.OnRequest == nil && m.grant.writes() {
				warn(t, "everyone of the source %s has the profile %s in tenant %q, which can write; name a group, or give them view", m.Source, m.Profile, t.name)
			}
		}
		if system := slices.DeleteFunc(slices.Clone(t.listed), func(name string) bool { return !isSystemNamespace(name) }); len(system) > 0 {
			warn(t, "tenant %q has the system namespaces %s, whose Secrets and ServiceAccounts can take over the cluster; take them out", t.name, brief(system))
		}
		if key, other := p.steeredSelector(t); other != "" {
			warn(t, "the members of tenant %q can set the label %s, by which tenant %q selects namespaces, so they can hand theirs to it", t.name, key, other)
		}
		if len(unknown) > 0 {
			warn(t, "no profile or guard of tenant %q uses the params %s; check their spelling", t.name, brief(unknown))
		}
	}
	return warnings
}

// isSystemNamespace knows Kubernetes' own, and those in which projects keep their controllers.
func isSystemNamespace(name string) bool {
	return strings.HasPrefix(name, systemPrefix) || strings.HasPrefix(name, "openshift-") || strings.HasSuffix(name, "-system")
}

// ExpiredMembers returns a warning for each member that has expired by a time.
func (p *Policy) ExpiredMembers(now time.Time) (warnings []string) {
	for _, t := range p.Everywhere().tenants {
		for _, m := range t.members {
			if expired(m.Expires, now) {
				text := fmt.Sprintf("the member (%s) of tenant %q expired at %s; remove it", m, t.name, m.Expires.UTC().Format(time.RFC3339))
				warnings = append(warnings, document.Problem{Position: m.Position, Message: text}.Error())
			}
		}
	}
	return warnings
}

// steeredSelector returns a label that t's members may set, and another tenant that selects by it.
func (p *Policy) steeredSelector(t *tenant) (key, other string) {
	if t.selfService == nil || len(t.selfService.Labels) == 0 {
		return "", ""
	}
	for _, o := range p.tenants {
		if o.selector == nil || o == t {
			continue
		}
		terms, _ := o.selector.Requirements()
		for _, term := range terms {
			if slices.Contains(t.selfService.Labels, term.Key()) {
				return term.Key(), o.name
			}
		}
	}
	return "", ""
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

func (r *rule) givesEveryObject() bool { return r.reach == inEvery && !r.selects() }

// opensSecrets reports whether the RBAC behind the rule, which knows neither
// labels nor scopes, shows Secrets of any name in every namespace.
func (r *rule) opensSecrets() bool {
	if !r.shared() {
		return false
	}
	for _, inRBAC := range roleRules(r.written.sharedRules()) {
		reads := matchesAny(inRBAC.verbs, "get") || len(inRBAC.collectionVerbs()) > 0
		if reads && inRBAC.names == nil && inRBAC.matchesResource(&Request{Resource: "secrets"}) {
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
		return slices.ContainsFunc(r.verbs, func(verb string) bool { return !(&Request{Verb: verb}).reads() })
	})
}
