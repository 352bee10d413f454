package authz

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// This file says under which conditions a member may make a request, in a form
// that can be listed and compared. It asks the same functions as Decide does.

// way is one rule of one member's that gives a request.
type way struct {
	Option
	// conditions must all hold. They are sorted by their keys.
	conditions []requirement
}

// requirement is a condition: something that the request's URL does not settle.
type requirement struct {
	// key is the same for two that mean the same, however they are written. A
	// condition without a text only ranks ClusterRoles.
	key, text string
	kind      requirementKind
}

type requirementKind uint8

const (
	onObject requirementKind = iota
	// onRBAC is for what the apiserver's RBAC says, and the policy does not know.
	onRBAC
	onCaller
	byGuard
)

// maxLabelWays bounds the combinations of labels' values that are told apart.
const maxLabelWays = 256

// assumingRoles returns p or, if that does not know the ClusterRoles, a policy
// in which each gives everything. Its ways then depend on the role.
func (p *Policy) assumingRoles() *Policy {
	if p.knowsRoles() {
		return p
	}
	everything, roles := []string{all}, map[string][]rbacv1.PolicyRule{}
	for _, name := range p.roleNames {
		roles[name] = []rbacv1.PolicyRule{{APIGroups: everything, Resources: everything, Verbs: everything, NonResourceURLs: everything}}
	}
	assuming := p.WithRoles(roles)
	for _, role := range assuming.roles {
		role.rules[0].assumed = true
	}
	return assuming
}

// waysOf takes a normalized request.
func (p *Policy) waysOf(m *member, req *Request) []way {
	if !m.grant.serves(req) {
		return nil
	}
	held := Membership{Grant: m.grant, Expires: m.Expires, member: m}
	var options []Option
	switch {
	case req.open():
		options = []Option{{Membership: held}}
	case m.Record && req.isNodeProxy():
	case p.prohibition(m.grant.tenant, req) == nil:
		options = p.everyOption(held, req)
	}
	if len(options) == 0 {
		options = p.decideSelfService([]Membership{held}, req).Options
	}
	return waysFrom(options, req)
}

func waysFrom(options []Option, req *Request) (ways []way) {
	for _, o := range options {
		shared := o.conditionsFor(req)
		for _, labels := range labelConditions(o.rule, req) {
			conditions := slices.Concat(shared, labels)
			slices.SortFunc(conditions, func(a, b requirement) int { return strings.Compare(a.key, b.key) })
			ways = append(ways, way{o, conditions})
		}
	}
	return ways
}

func (p *Policy) everyOption(held Membership, req *Request) []Option {
	// No real create or deletecollection has a name in its URL, which a ClusterRole's names would need.
	namedLater := req.Subresource == "" && (req.Verb == "create" || req.Verb == "deletecollection")
	if namedLater && held.Grant.clusterRole() != "" {
		unnamed := *req
		unnamed.Name = ""
		req = &unnamed
	}
	options, _ := p.appendOptions(nil, held, req)
	return options
}

func (o *Option) conditionsFor(req *Request) (conditions []requirement) {
	add := func(kind requirementKind, key, text string) {
		conditions = append(conditions, requirement{key, text, kind})
	}
	g, r := o.Grant, o.rule
	if through := g.tenant.passthrough; through != nil && r != nil {
		add(onRBAC, fmt.Sprintf("passthrough %q %q %q", through.UsernamePrefix, through.GroupsPrefix, newSet(through.Groups)),
			fmt.Sprintf("the apiserver's own RBAC allows it to %sUSER, with the groups %s%s", through.UsernamePrefix, through.GroupsPrefix, brief(newSet(through.Groups))))
	}
	if r == nil {
		return conditions
	}
	if r.assumed {
		conditions = append(conditions, roleConditions(g.clusterRole())...)
	}
	if !r.allowsName(req.Name) {
		add(onObject, "names "+strings.Join(r.names, " "), "it has one of the names "+brief(r.names))
	}
	if len(r.subjects) > 0 {
		add(onObject, "about "+strings.Join(r.subjects, " "), "it is about "+brief(r.subjects))
	}
	if o.CreatesNamespace() && req.Name == "" {
		add(onObject, "prefix "+g.tenant.selfService.Prefix, "its name starts with "+g.tenant.selfService.Prefix)
	}
	for _, c := range o.checks.list {
		inputs := c.outline().inputs(o.checks.params, g.tenant)
		add(onObject, c.outline().canonical+inputs, "it passes the check "+strconv.Quote(c.Message)+inputs)
	}
	for _, guard := range o.guards {
		for _, c := range guard.checks.list {
			inputs := c.outline().inputs(guard.checks.params, g.tenant)
			add(byGuard, c.outline().canonical+inputs, `it passes guard "`+guard.guard.name+`"`+inputs)
		}
	}
	return conditions
}

// roleConditions count on Kubernetes' own roles each holding the one before.
func roleConditions(role string) (conditions []requirement) {
	chain := []string{"view", "edit", "admin"}
	if role == "cluster-admin" {
		return nil
	}
	conditions = append(conditions, requirement{"role " + role, "the ClusterRole " + role + " allows it", onRBAC})
	if i := slices.Index(chain, role); i >= 0 {
		for _, wider := range chain[i+1:] {
			conditions = append(conditions, requirement{key: "role " + wider, kind: onRBAC})
		}
	}
	return conditions
}

// labelConditions returns a list for each combination of the labels' values, so
// that two rules for one value each equal one rule for both.
func labelConditions(r *rule, req *Request) [][]requirement {
	combinations := [][]requirement{nil}
	if r == nil || len(r.labels) == 0 {
		return combinations
	}
	if req.Verb == "create" && req.Subresource == "" && !r.written.StampLabels {
		combinations = [][]requirement{{{key: "unstamped"}}}
	}
	for _, key := range slices.Sorted(maps.Keys(r.labels)) {
		values := r.labels[key]
		if len(combinations)*len(values) > maxLabelWays {
			values = set{strings.Join(values, " or ")}
		}
		var next [][]requirement
		for _, earlier := range combinations {
			for _, value := range values {
				next = append(next, append(slices.Clip(earlier), requirement{"label " + key + "=" + value, "it has the label " + key + "=" + value, onObject}))
			}
		}
		combinations = next
	}
	return combinations
}

// readsNamespaces reports whether some check of the way reads its tenant's namespaces.
func (w *way) readsNamespaces() bool {
	return slices.ContainsFunc(w.allChecks(), func(cs checks) bool {
		return slices.ContainsFunc(cs.list, func(c check) bool { return c.outline().readsNamespaces })
	})
}

// lacks returns the conditions of w's that other does not have.
func (w *way) lacks(other *way) (lacking []requirement) {
	for _, c := range w.conditions {
		if !other.has(c) {
			lacking = append(lacking, c)
		}
	}
	return lacking
}

func (w *way) has(c requirement) bool {
	return slices.ContainsFunc(w.conditions, func(own requirement) bool { return own.key == c.key })
}

// covers reports whether w gives all that other does, for as long.
func (w *way) covers(other *way) bool {
	lastsAsLong := earlierEnd(w.Expires, other.Expires).Equal(other.Expires)
	return lastsAsLong && len(w.lacks(other)) == 0 && w.member.OnRequest.covers(other.member.OnRequest)
}

// covers takes nil for a member that needs no approval.
func (r *OnRequest) covers(other *OnRequest) bool {
	if r == nil || other == nil {
		return r == nil
	}
	asEasy := r.SelfApprove || (!other.SelfApprove && other.approvers().within(r.approvers()))
	return asEasy && r.MaxDuration >= other.MaxDuration
}

func (r *OnRequest) approvers() set {
	var approvers []string
	for _, a := range r.Approvers {
		approvers = append(approvers, a.asMember().quoted().String())
	}
	return newSet(approvers)
}

// describe returns "" for nil.
func (r *OnRequest) describe() string {
	if r == nil {
		return ""
	}
	approvers := slices.Clone(r.approvers())
	if r.SelfApprove {
		approvers = append(approvers, "the requester")
	}
	return fmt.Sprintf("on request, for up to %s, approved by %s", protocol.ShortDuration(r.MaxDuration), strings.Join(approvers, " or "))
}

func textsOf(conditions []requirement) (texts []string) {
	for _, c := range conditions {
		if c.text != "" && !slices.Contains(texts, c.text) {
			texts = append(texts, c.text)
		}
	}
	return texts
}

// current returns the members that have not expired, and that can be used under their name.
func (p *Policy) current(now time.Time) (members []*member) {
	for _, t := range p.tenants {
		for _, m := range t.members {
			unusable := m.User != "" && p.nameRefusal(m.grant, m.User) != ""
			if !expired(m.Expires, now) && !unusable {
				members = append(members, m)
			}
		}
	}
	return members
}
