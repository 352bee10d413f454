package authz

import (
	"fmt"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

// Explanation is a Decision with everything that led to it. It is for
// administrators: unlike a denial's reason, it may name others' tenants.
type Explanation struct {
	// Decision is allowed, denied or unknown.
	Decision string `json:"decision"`
	Caller   string `json:"caller"`
	Request  string `json:"request"`
	// Reason says why the request is not allowed.
	Reason string `json:"reason,omitempty"`
	// Grants are the ways in which an allowed request may run, in order.
	Grants []ExplainedGrant `json:"grants,omitempty"`
	// Slices are what a list or watch is narrowed to.
	Slices []ExplainedSlice `json:"slices,omitempty"`
	// Watch says where the events of a narrowed watch come from.
	Watch *ExplainedWatch `json:"watch,omitempty"`
	// RecordedBy is the member that has an allowed exec or attach recorded.
	RecordedBy *Located `json:"recordedBy,omitempty"`
	// Checks are those that an object was held against.
	Checks []ExplainedCheck `json:"checks,omitempty"`
	// Warnings are from the guards in warn mode that would deny an allowed request.
	Warnings []GuardWarning `json:"warnings,omitempty"`
	// NearestMiss is the smallest change that would allow a denied request.
	NearestMiss *Located `json:"nearestMiss,omitempty"`
	// OnRequest are the members that would allow a denied request once approved.
	OnRequest []ExplainedOffer `json:"onRequest,omitempty"`
	// Owners are the confined tenants that have a denied request's namespace.
	Owners []Located `json:"namespaceOwners,omitempty"`
}

// ExplainedGrant is one way in which a request is allowed.
type ExplainedGrant struct {
	Tenant  Located  `json:"tenant"`
	Member  Located  `json:"member"`
	Profile *Located `json:"profile,omitempty"`
	Rule    Located  `json:"rule"`
	// Conditions are what the object itself must satisfy.
	Conditions []string  `json:"conditions,omitempty"`
	Upstream   Upstream  `json:"upstream"`
	Expires    time.Time `json:"expires,omitzero"`
}

// ExplainedSlice is a slice and the tenant that it is fetched as.
type ExplainedSlice struct {
	Slice
	Tenant string `json:"tenant"`
}

// Located is something from the configuration, and where it is written.
type Located struct {
	Text string `json:"text"`
	Position
}

// String returns the text, followed by FILE:LINE if that is known.
func (l Located) String() string {
	if where := l.Position.String(); where != "" {
		return l.Text + " (" + where + ")"
	}
	return l.Text
}

// Explain decides, and says why.
func (p *Policy) Explain(id *authn.Identity, req Request, now time.Time) Explanation {
	d := p.Decide(id, req, now)
	req = req.normalized()
	e := Explanation{Decision: "allowed", Caller: id.String(), Request: req.String(), Reason: d.Reason}
	switch d.Verdict {
	case Unknown:
		e.Decision = "unknown"
	case Deny:
		e.Decision = "denied"
		// A request can also be denied for having too many slices.
		if d.miss != nil {
			e.NearestMiss = &Located{d.miss.reason(describeGivenGroups(id)), d.miss.position}
			e.Reason = Denial(id, req, e.NearestMiss.Text)
			for _, o := range d.miss.offers {
				e.OnRequest = append(e.OnRequest, o.explain())
			}
		}
		for _, t := range p.tenants {
			if t.namespaces.has(req.Namespace) {
				e.Owners = append(e.Owners, Located{t.name, t.position})
			}
		}
	case Allow:
		e.Warnings = p.Try(&d, req).Warnings
		if d.Record && req.RunsCommands() {
			m := p.recordedBy(id, now)
			e.RecordedBy = &Located{m.String(), m.Position}
		}
		if req.Verb == "watch" && len(d.Slices) > 0 {
			e.Watch = p.explainWatch(&req, &d)
		}
		options := d.Options
		for _, s := range d.Slices {
			e.Slices = append(e.Slices, ExplainedSlice{s, s.Grant.Tenant()})
			s.conditional = false // the slices show the conditions
			options = append(options, s.Option)
		}
		// These serve the request if the apiserver refuses the passthrough grants.
		others := p.DecideWithout(id, req, now, (*Grant).Passthrough)
		options = append(options, others.Options...)
		for _, s := range others.Slices {
			options = append(options, s.Option)
		}
		type way struct {
			grant *Grant
			rule  *rule
		}
		seen := map[way]bool{}
		for _, o := range options {
			w := way{o.Grant, o.rule}
			if !seen[w] {
				seen[w] = true
				e.Grants = append(e.Grants, o.explain(id))
			}
		}
	}
	return e
}

// describeGivenGroups is describeGroups for a caller that an administrator has
// described, and that may well have more groups.
func describeGivenGroups(id *authn.Identity) string {
	if len(id.Groups) == 0 {
		return "no --group was given, and explain cannot look up a caller's groups"
	}
	return "the groups given are " + brief(id.Groups)
}

func (o *Option) explain(id *authn.Identity) ExplainedGrant {
	g := o.Grant
	e := ExplainedGrant{
		Tenant:     Located{g.tenant.name, g.tenant.position},
		Member:     Located{o.member.String(), o.member.Position},
		Rule:       o.describeRule(),
		Conditions: o.Conditions(),
		Upstream:   g.Upstream(id),
		Expires:    o.Expires,
	}
	if g.profile != nil {
		e.Profile = &Located{g.profile.name, g.profile.position}
	}
	return e
}

func (o *Option) describeRule() Located {
	g := o.Grant
	switch {
	case o.rule == nil:
		return Located{Text: "open to every member"}
	case g.profile == nil:
		return Located{"passthrough: the apiserver's own RBAC decides", o.position()}
	case o.rule.written != nil:
		return Located{fmt.Sprintf("rule %d: %s", o.rule.written.number, o.rule.describe()), o.position()}
	case o.rule.selfService:
		return Located{"the tenant's selfService", g.tenant.position}
	case o.rule.reach == asBound && o.rule.assumed:
		return Located{"ClusterRole " + g.profile.clusterRole, o.position()}
	case o.rule.reach == asBound:
		return Located{fmt.Sprintf("ClusterRole %s: %s", g.profile.clusterRole, o.rule.describe()), o.position()}
	}
	return Located{"every tenant sees its own namespaces", g.tenant.position.At("namespaces")}
}

func (r *rule) describe() string {
	if len(r.resources) == 0 {
		return fmt.Sprintf("%s on %s", brief(r.verbs), brief(r.paths))
	}
	return fmt.Sprintf("%s on %s in API groups %q", brief(r.verbs), brief(r.resources), r.groups)
}
