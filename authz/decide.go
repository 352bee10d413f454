package authz

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

// Verdict is the outcome of a decision.
type Verdict uint8

const (
	// Deny is the zero value, so that unset means refused.
	Deny Verdict = iota
	// Allow admits the request, subject to the decision's slices or options.
	Allow
	// Unknown means that a ClusterRole's rules or the resource's scope would
	// settle it, and the policy has not been told them.
	Unknown
)

// Decision says whether and how a request is served. An allowed request has
// either slices or options.
type Decision struct {
	Verdict Verdict
	// Reason tells the caller why not, and what an administrator would change.
	Reason string
	// Options are the ways in which the request may run, in order. If the
	// first is unconditional it is the only one.
	Options []Option
	// Slices are the disjoint parts of a collection that the caller may have.
	Slices []Slice
	// Until is when one of the caller's memberships ends, so that an open
	// stream must be judged again. It is zero if none does.
	Until time.Time

	// miss is behind Reason, if no rule gave the request.
	miss *miss
}

// Unconditional reports whether the request may be forwarded as it is.
func (d *Decision) Unconditional() bool {
	return d.Verdict == Allow && len(d.Options) == 1 && !d.Options[0].conditional
}

// Grant returns the grant that an allowed request is counted against.
func (d *Decision) Grant() *Grant {
	if len(d.Slices) > 0 {
		return d.Slices[0].Grant
	}
	return d.Options[0].Grant
}

// Decide says what id may do about req at a time.
func (p *Policy) Decide(id *authn.Identity, req Request, now time.Time) Decision {
	return p.DecideWithout(id, req, now, nil)
}

// DecideWithout is Decide for a caller without the grants that skip reports.
// Only the apiserver knows what a passthrough grant gives, so one that it
// refuses is skipped to let the caller's other grants serve the request.
func (p *Policy) DecideWithout(id *authn.Identity, req Request, now time.Time, skip func(*Grant) bool) Decision {
	req = req.normalized()
	held := slices.DeleteFunc(p.Memberships(id, now), func(m Membership) bool {
		return !m.Grant.serves(&req) || (skip != nil && skip(m.Grant))
	})
	d := p.decide(held, &req)
	for _, m := range held {
		d.Until = earlierEnd(d.Until, m.Expires)
	}
	if d.Verdict != Deny {
		return d
	}
	if d.Reason == "" {
		nearest := p.nearestMiss(id, held, req, now)
		d.miss, d.Reason = &nearest, nearest.words(describeGroups(id))
	}
	d.Reason = Denial(id, req, d.Reason)
	return d
}

// serves reports whether the grant is of the kind that the request needs.
func (g *Grant) serves(req *Request) bool { return !req.Impersonating || g.Passthrough() }

// Denial words a refusal: who asked, by which source, for what, and why not.
func Denial(id *authn.Identity, req Request, why string) string {
	return fmt.Sprintf("%s (user %q of source %q) cannot %s: %s", id, id.User, id.Source, req.normalized(), why)
}

func (p *Policy) decide(held []Membership, req *Request) Decision {
	switch {
	case len(held) == 0 || req.Verb == "":
		return Decision{}
	case req.open():
		return Decision{Verdict: Allow, Options: []Option{{Membership: held[0]}}}
	case req.NeedsScope() && req.Scope == ScopeUnknown:
		return Decision{Verdict: Unknown, Reason: "only the cluster can say whether " + req.target() + " is namespaced"}
	}

	var options []Option
	var updater *Option
	unknownRole := ""
	for _, m := range held {
		if p.prohibition(m.Grant.tenant, req) != nil {
			continue
		}
		if p.roles == nil && m.Grant.profile != nil && m.Grant.profile.clusterRole != "" && mayReach(m.Grant.tenant, req) {
			unknownRole = m.Grant.profile.clusterRole
		}
		var settled bool
		options, settled = p.appendOptions(options, m, req)
		if !settled {
			continue
		}
		last := options[len(options)-1]
		if !req.upserts() || last.canCreate() {
			return Decision{Verdict: Allow, Options: options[len(options)-1:]}
		}
		options, updater = options[:len(options)-1], cmp.Or(updater, &last)
	}
	if req.upserts() {
		options = creatorsFirst(options, updater)
	}
	switch {
	case unknownRole != "" && updater == nil && (len(options) == 0 || req.Resource != "namespaces"):
		return Decision{Verdict: Unknown, Reason: "it depends on the rules of the ClusterRole " + unknownRole}
	case len(options) == 0 && req.Name != "" && (req.Verb == "list" || req.Verb == "watch"):
		return p.otherName(held, *req)
	case len(options) == 0:
		return Decision{}
	case req.collection():
		return p.narrow(options, req)
	}
	return Decision{Verdict: Allow, Options: options}
}

// creatorsFirst orders the options of a write that may create its object. The
// apiserver refuses that to a grant without create, which must therefore not
// stand before a grant that has it. The updater, if there is one, may change
// any such object but create none.
func creatorsFirst(options []Option, updater *Option) []Option {
	var creators, others []Option
	for _, o := range options {
		if o.canCreate() {
			creators = append(creators, o)
		} else {
			others = append(others, o)
		}
	}
	if updater == nil {
		return append(creators, others...)
	}
	last := *updater
	last.conditional = len(creators) > 0
	return append(creators, last)
}

func (o *Option) canCreate() bool { return len(o.creates) > 0 }

// otherName decides a list or watch whose selector asks for a name that no rule
// gives. If other names are given it is empty, not refused, and any one of
// their slices yields that emptiness in the form that the caller asked for.
func (p *Policy) otherName(held []Membership, req Request) Decision {
	req.Name = ""
	if d := p.decide(held, &req); len(d.Slices) > 0 {
		return Decision{Verdict: Allow, Slices: d.Slices[:1]}
	}
	return Decision{}
}

// mayReach reports whether a ClusterRole bound for the tenant could matter.
func mayReach(t *tenant, req *Request) bool {
	return t.wholeCluster || t.namespaces.has(req.Namespace) || acrossNamespaces(req)
}

func acrossNamespaces(req *Request) bool {
	return req.Namespace == "" && req.Scope == Namespaced && (req.Verb == "list" || req.Verb == "watch")
}

// prohibition returns why no rule could give the request to this tenant, or nil.
func (p *Policy) prohibition(t *tenant, req *Request) *miss {
	switch {
	case !t.reachesState() && p.stateNamespaces.has(req.Namespace):
		return &miss{text: `that namespace holds Gatehouse's own state, so only a tenant with the namespaces ["*"] and without passthrough may use it`}
	case t.wholeCluster:
		return nil
	case req.isNodeProxy():
		return &miss{text: "nodes/proxy runs commands in every pod of a node, so no confined tenant may use it"}
	}
	for _, g := range t.guards {
		if g.written.Deny != "" && g.matches(req) {
			return &miss{position: g.written.Position, text: g.refusal(t, g.written.Deny)}
		}
	}
	return nil
}

// appendOptions appends each of the grant's rules that gives all or part of
// the request. It stops at one that settles it, which is then the last.
func (p *Policy) appendOptions(options []Option, m Membership, req *Request) (_ []Option, settled bool) {
	for _, rules := range [...][]*rule{p.roleRules(m.Grant), m.Grant.rules} {
		for _, r := range rules {
			if !r.gives(m.Grant.tenant, req) {
				continue
			}
			o := Option{Membership: m, rule: r}
			if req.collection() {
				o.conditional = !r.reaches(m.Grant.tenant, req) || p.leavesOutState(m.Grant.tenant, req)
			}
			if req.Resource != "" {
				p.addConditions(&o, req)
			}
			options = append(options, o)
			if !o.conditional {
				return options, true
			}
		}
	}
	return options, false
}

// leavesOutState reports whether a read must be narrowed to keep the state from the tenant.
func (p *Policy) leavesOutState(t *tenant, req *Request) bool {
	return len(p.stateNamespaces) > 0 && !t.reachesState() && acrossNamespaces(req)
}

// gives reports whether the rule covers the request for at least one object.
func (r *rule) gives(t *tenant, req *Request) bool {
	if req.Resource == "" {
		return t.wholeCluster && r.matchesPath(req)
	}
	if !r.matches(req) {
		return false
	}
	if !r.reaches(t, req) && (!acrossNamespaces(req) || len(r.listed(t)) == 0) {
		return false
	}
	// RBAC cannot match a name that is not in the URL, so upstream a
	// ClusterRole's rule with names gives no create and no deletecollection.
	namedLater := r.written != nil && (req.Verb == "deletecollection" || req.namedByBody())
	unnamed := req.Name == "" && (req.Verb == "list" || req.Verb == "watch" || namedLater)
	return unnamed || r.allowsName(req.Name)
}

// addConditions works out what the URL leaves open about an object.
func (p *Policy) addConditions(o *Option, req *Request) {
	if len(o.rule.labels) > 0 || len(o.rule.subjects) > 0 || !o.rule.allowsName(req.Name) {
		o.conditional = true
	}
	if !req.stores() && !req.deletes() {
		return
	}
	if req.stores() {
		o.checks = o.rule.checks
	}
	for _, g := range o.Grant.tenant.guards {
		if g.checksRequest(req) {
			o.guards = append(o.guards, g)
		}
	}
	if o.HasChecks() {
		o.conditional = true
	}
	if !req.upserts() {
		return
	}

	// The apiserver asks for create before an update or an apply makes an
	// object. Where its RBAC is wider than the rules, so must Gatehouse.
	create := *req
	create.Verb, create.MayCreate = "create", false
	barred, settled := p.prohibition(o.Grant.tenant, &create) != nil, false
	if !barred {
		o.creates, settled = p.appendOptions(nil, o.Membership, &create)
	}
	if !settled && (barred || len(o.creates) > 0 || o.Grant.profile.mentions(&create)) {
		o.conditional = true
	}
}

// mentions reports whether any of the profile's own rules has the verb on the
// resource, for whichever tenant, namespace or name.
func (p *profile) mentions(req *Request) bool {
	return p != nil && slices.ContainsFunc(p.rules, func(r *profileRule) bool {
		upstream := target{r.APIGroups, upstreamResources(r.Resources), r.Verbs}
		return upstream.matches(req)
	})
}
