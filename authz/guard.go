package authz

import (
	"fmt"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/digest"
)

// guard is a Guard that is valid but has no tenant's params yet.
type guard struct {
	name     string
	position Position
	// fromCluster marks a resource.
	fromCluster bool
	// optional marks a built-in that holds only if the configuration lists it.
	optional bool
	// warns is the guard's own mode. The Gateway can make any guard warn.
	warns bool
	// broken marks a resource that could not be compiled, and whose rules now only deny.
	broken       bool
	rules        []*guardRule
	params       paramUses
	dryRunGroups []string
	digest       digest.Sum
	// defaults are the rules as bound for every tenant that sets no params.
	defaults []*guardRule
}

// guardRule is one rule of a guard, with one tenant's params.
type guardRule struct {
	target
	guard   *guard
	written *GuardRule
	checks  checks
}

func (c *compiler) guard(doc *Guard) *guard {
	g := &guard{
		name: doc.Metadata.Name, position: doc.Position, fromCluster: doc.Origin.UID != "", digest: digestOf(&doc.Spec),
		dryRunGroups: doc.Spec.DryRunGroups, params: c.declaredParams(doc.Spec.Params),
	}
	g.warns = doc.Spec.Mode == modeWarn
	if !slices.Contains([]string{"", modeEnforce, modeWarn}, doc.Spec.Mode) {
		c.problems.Addf(doc.Spec.Position.At("mode"), "%q is not a mode; write %s or %s", doc.Spec.Mode, modeEnforce, modeWarn)
	}
	if len(doc.Spec.Rules) == 0 {
		c.problems.Addf(doc.Position, "guard %q guards nothing; give it rules", g.name)
	}
	for i := range doc.Spec.Rules {
		written := &doc.Spec.Rules[i]
		r := &guardRule{target: target{written.APIGroups, written.Resources, written.Verbs}, guard: g, written: written}
		if len(r.verbs) == 0 {
			r.verbs = []string{"create", "update", "patch"}
		}
		c.checkGuardTarget(r)
		denies, hasChecks := written.Deny != "", len(written.Checks) > 0
		switch {
		case denies == hasChecks:
			c.problems.Addf(written.Position, "a guard's rule needs either checks or deny; give it one of them")
		case hasChecks && !hasStoringVerb(r.verbs) && !r.checksDeletes():
			c.problems.Addf(written.Position.At("checks"), "checks apply to create, update and patch, or to deletes of whole objects in a rule of their own; use deny for other requests")
		}
		r.checks.list = c.onWrites.compile(written.Checks, g.params)
		g.rules = append(g.rules, r)
	}
	g.defaults = g.bind(g.params.bind(nil, true, func(string, string) {}))
	return g
}

// checkGuardTarget allows what a profile's rule cannot have, since no RBAC has
// to back a guard: families of groups, and exceptions.
func (c *compiler) checkGuardTarget(r *guardRule) {
	plain := r.target
	plain.groups = slices.Clone(r.groups)
	for i, group := range plain.groups {
		if suffix, isFamily := strings.CutPrefix(group, "*."); isFamily && suffix != "" {
			plain.groups[i] = suffix
		}
	}
	c.checkTarget(r.written.Position, plain)
	for _, resource := range r.written.Except {
		if !isResourceName(strings.TrimPrefix(resource, all)) {
			c.problems.Addf(r.written.Position.At("except"), "%q is not a resource; write its plural in lower case, without a group or a subresource", resource)
		}
	}
}

func (g *guard) bind(values paramValues) []*guardRule {
	bound := make([]*guardRule, len(g.rules))
	for i, r := range g.rules {
		copied := *r
		copied.checks.params = values
		bound[i] = &copied
	}
	return bound
}

func (r *guardRule) matches(req *Request) bool {
	// Deleting a collection deletes its members.
	deletesMembers := req.Verb == "deletecollection" && slices.Contains(r.verbs, "delete")
	// An exec counts as a create, though over WebSocket it arrives as a get.
	getsCommand := req.runsCommands() && slices.Contains(r.verbs, "get") && r.namesCommands()
	if !matchesAny(r.verbs, req.Verb) && !deletesMembers && !getsCommand {
		return false
	}
	if !slices.ContainsFunc(r.groups, func(pattern string) bool { return matchesSuffix(pattern, req.APIGroup) }) {
		return false
	}
	if anyResourceMatches(r.written.Except, req.Resource, "") {
		return false
	}
	// An aggregated API's status may rewrite the whole object.
	rewritesObject := req.Subresource == "status" && anyResourceMatches(r.resources, req.Resource, "")
	return rewritesObject || anyResourceMatches(r.resources, req.Resource, req.Subresource)
}

// namesCommands reports whether the rule spells out exec, attach or port-forward.
func (r *guardRule) namesCommands() bool {
	return slices.ContainsFunc(r.resources, func(pattern string) bool {
		_, subresource, _ := strings.Cut(pattern, "/")
		return Request{Resource: "pods", Subresource: subresource}.RunsCommands()
	})
}

// checksDeletes reports whether the checks are for the object that a delete
// would remove. They are only in a rule with no other verb, since a check on
// what is written must not keep an object that fails it from being deleted.
func (r *guardRule) checksDeletes() bool {
	hasOtherVerb := slices.ContainsFunc(r.verbs, func(verb string) bool { return !(&Request{Verb: verb}).deletes() })
	hasSubresource := slices.ContainsFunc(r.resources, func(pattern string) bool { return strings.Contains(pattern, "/") })
	return !hasOtherVerb && !hasSubresource
}

// checksRequest reports whether the rule has checks that a request must pass.
func (r *guardRule) checksRequest(req *Request) bool {
	if len(r.checks.list) == 0 || !r.matches(req) {
		return false
	}
	return req.stores() || (req.Subresource == "" && r.checksDeletes())
}

func (r *guardRule) refusal(t *tenant, message string) string {
	if r.guard.broken {
		return message
	}
	return fmt.Sprintf("guard %q: %s (an administrator can lift the guard with skipGuards in tenant %q)", r.guard.name, message, t.name)
}
