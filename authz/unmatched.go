package authz

import (
	"maps"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/document"
)

// unmatched warns of members and rules that load but do not match what their
// authors must have meant.
func (p *Policy) unmatched() []string {
	var found document.Problems
	for _, t := range p.tenants {
		p.unmatchedMembers(t, &found)
	}
	for _, name := range slices.Sorted(maps.Keys(p.profiles)) {
		p.profiles[name].unmatchedRules(&found)
	}
	for _, g := range p.guardsOn {
		for _, r := range g.rules {
			r.unmatchedVerbs(&found)
		}
	}
	warnings := make([]string, len(found))
	for i, problem := range found {
		warnings[i] = problem.Error()
	}
	return warnings
}

func (p *Policy) unmatchedMembers(t *tenant, found *document.Problems) {
	checkName := func(at Position, what, name string) {
		if odd := oddity(name); odd != "" {
			found.Addf(at, "the %s %+q has %s, so it matches only a name that has it too; if it was pasted, type it again", what, name, odd)
		}
	}
	for _, m := range t.members {
		for _, c := range m.conditions(&authn.Identity{}) {
			checkName(m.Position, c.what, c.wanted)
		}
		if m.User == "" {
			continue
		}
		if why := p.nameRefusal(m.grant, m.User); why != "" {
			found.Addf(m.Position, "the member is never admitted: %s", why)
		}
	}
	if t.passthrough != nil {
		for _, group := range t.passthrough.Groups {
			checkName(t.passthrough.Position.At("groups"), "group", group)
		}
	}
}

// unmatchedRules leaves a rule with get on pods/exec as it is. To make it work
// would give a shell to whoever was meant only to read.
func (p *profile) unmatchedRules(found *document.Problems) {
	for _, r := range p.rules {
		for _, pattern := range r.Resources {
			create := Request{Verb: "create"}
			create.Resource, create.Subresource, _ = strings.Cut(pattern, "/")
			if create.RunsCommands() && slices.Contains(r.Verbs, "get") && !p.mentions(&create) {
				found.Addf(r.Position, "get on %s grants nothing, since it counts as create whatever the method; add create, or remove the resource", pattern)
			}
		}
	}
}

func (r *guardRule) unmatchedVerbs(found *document.Problems) {
	at := r.written.Position
	for _, verb := range r.verbs {
		req := Request{Verb: verb}
		switch {
		case verb == all || req.stores():
		case !req.reads() && !req.deletes():
			found.Addf(at, "no request has the verb %s, so the guard cannot refuse it; guard the write that needs it", verb)
		case len(r.written.Checks) == 0 || r.checksDeletes():
		case req.deletes():
			found.Addf(at, "the checks do not run on %s beside create, update or patch; give it a rule of its own", verb)
		case !r.namesCommands():
			found.Addf(at, "checks do not run on %s; remove the verb, or refuse it with deny", verb)
		}
	}
	for _, group := range r.groups {
		for _, resource := range r.resources {
			if (&Request{Verb: "create", APIGroup: group, Resource: resource}).open() {
				found.Addf(at, "every member may create %s, so no guard holds for it; remove the resource", resource)
			}
		}
	}
}
