package authz

import (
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
	// settle it, and the policy has not been told them, or that it is stale.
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
	// Record says that the request may open a shell, and that the caller's
	// shells must be recorded.
	Record bool
	// Stale says that the verdict is Unknown because one of the caller's grants
	// may have been changed or removed unseen.
	Stale bool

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
	held := p.membershipsIn(make([]Membership, 0, 2), id, now)
	if len(held) == 0 {
		held = p.offeredDiscovery(id, &req, now)
	}
	if p.holdsStale(held) {
		return Decision{Verdict: Unknown, Reason: staleReason, Stale: true}
	}
	held = slices.DeleteFunc(held, func(m Membership) bool {
		skipped := skip != nil && skip(m.Grant)
		return skipped || !m.Grant.serves(&req)
	})
	d := p.decide(held, &req)
	if d.Verdict != Deny && req.mayOpenShell() {
		d = p.withRecording(d, id, &req, now)
	}
	for _, m := range held {
		d.Until = earlierEnd(d.Until, m.Expires)
	}
	if d.Verdict != Deny {
		return d
	}
	if d.Reason == "" {
		nearest := p.nearestMiss(id, held, req, now)
		d.miss = &nearest
		d.Reason = nearest.reason(describeGroups(id))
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
	case len(held) == 0 || req.Verb == "" || p.mixed:
		return Decision{}
	case req.open():
		return Decision{Verdict: Allow, Options: []Option{{Membership: held[0]}}}
	case req.needsScope() && req.Scope == ScopeUnknown:
		return Decision{Verdict: Unknown, Reason: "only the cluster can say whether " + req.target() + " is namespaced"}
	}

	var options []Option
	// updater may change the object without conditions, but not create it.
	var updater *Option
	unknownRole := ""
	for _, m := range held {
		t := m.Grant.tenant
		if p.prohibition(t, req) != nil {
			continue
		}
		if !p.knowsRoles() && m.Grant.clusterRole() != "" && mayReach(t, req) {
			unknownRole = m.Grant.clusterRole()
		}
		var settled bool
		options, settled = p.appendOptions(options, m, req)
		if !settled {
			continue
		}
		last := len(options) - 1
		if !req.upserts() || options[last].canCreate() {
			return Decision{Verdict: Allow, Options: options[last:]}
		}
		if updater == nil {
			updater = new(options[last])
		}
		options = options[:last]
	}
	if req.upserts() {
		options = creatorsFirst(options, updater)
	}

	// Every tenant sees its own Namespaces, whatever its ClusterRole says.
	ownNamespaces := len(options) > 0 && req.Resource == "namespaces"
	switch {
	case unknownRole != "" && updater == nil && !ownNamespaces:
		return Decision{Verdict: Unknown, Reason: "it depends on the rules of the ClusterRole " + unknownRole}
	case len(options) == 0 && req.Name != "" && req.readsCollection():
		return p.otherName(held, *req)
	case len(options) == 0:
		return p.decideSelfService(held, req)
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
