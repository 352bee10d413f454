package authz

import (
	"fmt"
	"slices"
	"strings"
)

// This file finds the rules of one grant that give a request.

// prohibition returns why no rule could give the request to this tenant, or nil.
func (p *Policy) prohibition(t *tenant, req *Request) *miss { return p.prohibitionBut("", t, req) }

// prohibitionBut leaves one guard out of account.
func (p *Policy) prohibitionBut(guard string, t *tenant, req *Request) *miss {
	switch {
	case p.inClosedState(t, req):
		return &miss{text: `that namespace holds Gatehouse's own state, so only a tenant with the namespaces ["*"] and without passthrough may use it`}
	case t.suspended && !req.changesNothing():
		return &miss{position: t.position, text: fmt.Sprintf("tenant %q is suspended, so its members can only read; an administrator can lift that", t.name)}
	case t.wholeCluster:
		return nil
	case req.isNodeProxy():
		return &miss{text: "nodes/proxy runs commands in every pod of a node, so no confined tenant may use it"}
	case p.reachesPolicy(req):
		return &miss{text: "whoever writes Gatehouse's resources is an administrator, so no confined tenant may use them"}
	}
	if why := p.touchesBaseline(req); why != "" {
		return &miss{text: why}
	}
	for _, g := range t.guards {
		if g.denies(req) && g.guard.name != guard {
			return &miss{position: g.written.Position, text: g.refusal(t, g.written.Deny)}
		}
	}
	return nil
}

// resourceGroup is the API group of Gatehouse's own resources.
const resourceGroup = "gatehouse.dev"

// reachesPolicy reports whether the request is for Gatehouse's resources, or
// could change what serves them.
func (p *Policy) reachesPolicy(req *Request) bool {
	if req.APIGroup == resourceGroup {
		return true
	}
	definesAPIs := req.APIGroup == "apiextensions.k8s.io" || req.APIGroup == "apiregistration.k8s.io"
	if !p.fromCluster || !definesAPIs || req.reads() {
		return false
	}
	return req.Verb == "deletecollection" || strings.HasSuffix(req.Name, "."+resourceGroup)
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

// inClosedState reports whether the request is in a state namespace that the tenant may not use.
func (p *Policy) inClosedState(t *tenant, req *Request) bool {
	return !t.reachesState() && p.stateNamespaces.has(req.Namespace)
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
	reachesPart := acrossNamespaces(req) && len(r.listed(t)) > 0
	if !reachesPart && !r.reaches(t, req) {
		return false
	}
	// RBAC cannot match a name that is not in the URL, so upstream a
	// ClusterRole's rule with names gives no create and no deletecollection.
	namedLater := r.written != nil && (req.Verb == "deletecollection" || req.namedByBody())
	unnamed := req.Name == "" && (req.readsCollection() || namedLater)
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
	if p.prohibition(o.Grant.tenant, &create) != nil {
		o.conditional = true
		return
	}
	var mayCreateAny bool
	o.creates, mayCreateAny = p.appendOptions(nil, o.Membership, &create)
	upstreamMayCreate := o.canCreate() || o.Grant.profile.mentions(&create)
	if upstreamMayCreate && (!mayCreateAny || len(o.Grant.tenant.warningsOnCreate(create)) > 0) {
		o.conditional = true
	}
}

// mentions reports whether any of the profile's own rules has the verb on the
// resource, for whichever tenant, namespace or name.
func (p *profile) mentions(req *Request) bool {
	return p != nil && slices.ContainsFunc(p.rules, func(r *profileRule) bool {
		inRBAC := target{r.APIGroups, upstreamResources(r.Resources), r.Verbs}
		return inRBAC.matches(req)
	})
}
