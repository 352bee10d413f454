package authz

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

// miss is why a request was denied. Its text goes to the caller, so it speaks
// only of the caller's own tenants.
type miss struct {
	text string
	// memberRemedy follows the text where another of the caller's groups could matter.
	memberRemedy string
	position     Position
	// closeness ranks misses: the higher, the less would have to change.
	closeness int
	// offers are the members that an approval would open.
	offers []Offer
}

const (
	missedNamespace = iota + 1
	missedVerb
	missedRuleNamespace
	missedName
	missedProhibition
)

// reason returns the text, with what is known of the caller's groups.
func (m miss) reason(groups string) string {
	if m.memberRemedy == "" {
		return m.text
	}
	return fmt.Sprintf("%s (%s); %s", m.text, groups, m.memberRemedy)
}

// nearestMiss finds the smallest change that would have allowed the request.
func (p *Policy) nearestMiss(id *authn.Identity, held []Membership, req Request, now time.Time) miss {
	if req.Verb == "" {
		return miss{text: "Kubernetes has no verb for the method; use GET, POST, PUT, PATCH or DELETE"}
	}
	if m := p.requestMiss(id, req, now); m != nil {
		return *m
	}
	if m := p.missedMember(id, req, now); m != nil {
		return *m
	}
	switch {
	case len(held) == 0 && req.Impersonating && len(p.Memberships(id, now)) > 0:
		return miss{text: "it asked to impersonate somebody, which only members of a passthrough tenant may; leave out --as and the Impersonate headers"}
	case len(held) == 0:
		text := "it is a member of no tenant"
		if p.cluster != "" {
			text += fmt.Sprintf(" in the cluster %q", p.cluster)
		} else if len(p.Everywhere().Memberships(id, now)) > 0 {
			text += " in the management cluster; `gatehouse whoami` names the clusters in which it has one"
		}
		return miss{
			text:         text,
			memberRemedy: fmt.Sprintf("an administrator can add a member with source: %s and its user or one of its groups", id.Source),
		}
	}

	var nearest miss
	for _, m := range held {
		if candidate := p.missIn(m, &req); candidate.closeness > nearest.closeness {
			nearest = candidate
		}
	}
	if nearest.closeness == missedNamespace {
		var own []string
		for _, m := range held {
			own = append(own, m.Grant.tenant.namespaces...)
		}
		nearest.text = "that namespace is in none of its tenants"
		if slices.ContainsFunc(held, func(m Membership) bool { return m.Grant.tenant.only != nil }) {
			nearest.text = "that namespace is in none of its tenants, or not among its member's own namespaces"
		}
		nearest.memberRemedy = fmt.Sprintf("their namespaces are %s; an administrator can add the namespace to tenant %q, or the caller to a tenant that has it",
			brief(newSet(own)), held[0].Grant.tenant.name)
	}
	return nearest
}

// missedMember finds a member that would allow the request but for its expiry,
// the caller's name upstream, or a name that only looks like the caller's.
func (p *Policy) missedMember(id *authn.Identity, req Request, now time.Time) *miss {
	var found *miss
	consider := func(m *member, why string) {
		if found != nil || why == "" || !m.grant.serves(&req) {
			return
		}
		if p.decide([]Membership{{Grant: m.grant, member: m}}, &req).Verdict != Deny {
			found = &miss{position: m.Position, text: why}
		}
	}
	p.members.each(id, func(m *member) {
		consider(m, p.nameRefusal(m.grant, id.User))
		if expired(m.Expires, now) {
			consider(m, fmt.Sprintf("its membership of tenant %q expired at %s; an administrator can move the member's expires",
				m.grant.tenant.name, m.Expires.UTC().Format(time.RFC3339)))
		}
	})
	considerLookAlike := func(m *member) {
		if !expired(m.Expires, now) && !m.matches(id) {
			consider(m, m.lookAlike(id))
		}
	}
	plainID := plainIdentity(id)
	p.members.each(plainID, considerLookAlike)
	p.plainMembers.each(plainID, func(plain *member) { considerLookAlike(plain.original) })
	return found
}

func (p *Policy) missIn(m Membership, req *Request) miss {
	g, t := m.Grant, m.Grant.tenant
	nearest := p.generalMiss(g, req)
	for _, r := range slices.Concat(p.roleRules(g), g.rules) {
		o := Option{Membership: m, rule: r}
		candidate := miss{position: o.position()}
		switch {
		case req.Resource == "" || !r.matches(req):
			continue
		case r.gives(t, req):
			if prohibition := p.prohibition(t, req); prohibition != nil {
				candidate = *prohibition
				candidate.closeness = missedProhibition
			}
		case r.reaches(t, req):
			candidate.closeness = missedName
			candidate.text = o.NameRefusal().Error()
		case r.reach == inListed:
			candidate.closeness = missedRuleNamespace
			candidate.text = fmt.Sprintf("%s holds only in the namespaces %s; an administrator can change the rule's namespaces", o.describe(), brief(r.namespaces))
		}
		if candidate.closeness > nearest.closeness {
			nearest = candidate
		}
	}
	return nearest
}

// generalMiss is the reason when no single rule came close.
func (p *Policy) generalMiss(g *Grant, req *Request) miss {
	t := g.tenant
	m := miss{closeness: missedVerb, position: t.position.At("namespaces")}
	clusterScoped := req.Namespace == "" && req.Scope == ClusterScoped
	lacksNamespace := req.Namespace == "" && !acrossNamespaces(req)
	switch {
	case t.confined() && (req.isNodeProxy() || p.reachesPolicy(req)), p.inClosedState(t, req):
		m.text = p.prohibition(t, req).text
	case req.Resource == "" && isOpenPath(req.Path):
		m.text = "that path is open to every member, but only for GET"
	case req.Resource == "" && isOpenPath(strings.TrimSuffix(req.Path, "/")):
		m.text = "that path is open to every member only without its last slash"
	case t.selfService != nil && isSelfServiceVerb(req) && p.prohibitionBut(escapesGuard, t, req) != nil:
		m = *p.prohibitionBut(escapesGuard, t, req)
		m.closeness = missedProhibition
	case t.confined() && isNamespaces(req.APIGroup, req.Resource) && req.Verb == "create":
		m.text = fmt.Sprintf("%s cannot make namespaces, and has %s; an administrator can list another, or allow it under selfService", g.describe(), brief(t.namespaces))
	case t.selfService != nil && isSelfServiceVerb(req) && t.covers(req.Namespace):
		m.closeness = missedProhibition + 1
		m.text = fmt.Sprintf("the members of tenant %q can delete only the namespaces that they have made, which are %s", t.name, brief(t.owned))
	case t.confined() && len(t.namespaces) == 0 && acrossNamespaces(req) && (t.changeable() || t.only != nil):
		m.text = fmt.Sprintf("%s has no namespace yet", g.describe())
	case t.confined() && req.Resource == "":
		m.text = fmt.Sprintf("tenant %q is confined to its namespaces, and besides discovery such paths are only for tenants with the namespaces [\"*\"]", t.name)
	case req.Namespace != "" && !t.covers(req.Namespace):
		m.closeness = missedNamespace
	case t.confined() && clusterScoped && g.Passthrough():
		m.text = fmt.Sprintf(`%s is cluster-scoped and %s is confined to its namespaces; an administrator can give it the namespaces ["*"]`, req.target(), g.describe())
	case t.confined() && clusterScoped:
		m.text = fmt.Sprintf("%s is cluster-scoped and tenant %q is confined to its namespaces; an administrator can give it a profile with a clusterScoped rule", req.target(), t.name)
	case g.Passthrough(), t.confined() && lacksNamespace:
		m.text = fmt.Sprintf("tenant %q is confined to the namespaces %s; name one of them", t.name, brief(t.namespaces))
	case g.clusterRole() != "" && p.lacksRole(g.clusterRole()):
		m.position = g.profile.position
		m.text = fmt.Sprintf("%s names the ClusterRole %q, which the cluster does not have; an administrator can create it", g.describe(), g.profile.clusterRole)
	default:
		what := req.target()
		if req.Resource == "" {
			what = "that path"
		}
		m.position = g.profile.position
		m.text = fmt.Sprintf("%s has no rule for %s on %s; an administrator can give the member a profile that has", g.describe(), req.Verb, what)
	}
	return m
}

// position returns where the option's rule, or else its profile, is written.
func (o *Option) position() Position {
	switch {
	case o.rule != nil && o.rule.written != nil:
		return o.rule.written.Position
	case o.Grant.profile != nil:
		return o.Grant.profile.position
	}
	return o.Grant.tenant.position
}

func describeGroups(id *authn.Identity) string {
	text := "it has no groups"
	if len(id.Groups) > 0 {
		text = "its groups are " + brief(id.Groups)
	}
	if id.Note != "" {
		text += "; " + id.Note
	}
	return text
}

// brief lists values, and counts those past the first few.
func brief(values []string) string {
	const most = 10
	if len(values) > most {
		return fmt.Sprintf("[%s and %d more]", strings.Join(values[:most], ", "), len(values)-most)
	}
	return "[" + strings.Join(values, ", ") + "]"
}
