package authz

import (
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"gatehouse.dev/gatehouse/authn"
)

// Rules answers `kubectl auth can-i --list`: what id may do in a namespace and
// on cluster-scoped resources. What RBAC's form cannot express is named in
// EvaluationError. A passthrough tenant's rules are the apiserver's to list.
func (p *Policy) Rules(id *authn.Identity, namespace string, now time.Time) authorizationv1.SubjectRulesReviewStatus {
	held := p.Memberships(id, now)
	if len(held) == 0 {
		return authorizationv1.SubjectRulesReviewStatus{}
	}
	create := []string{"create"}
	status := authorizationv1.SubjectRulesReviewStatus{
		ResourceRules: []authorizationv1.ResourceRule{
			{Verbs: create, APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"selfsubjectaccessreviews", "selfsubjectrulesreviews"}},
			{Verbs: create, APIGroups: []string{"authentication.k8s.io"}, Resources: []string{"selfsubjectreviews"}},
		},
		NonResourceRules: []authorizationv1.NonResourceRule{
			{Verbs: []string{"get"}, NonResourceURLs: append(openPaths(), "/api", "/api/*", "/apis", "/apis/*", "/openapi", "/openapi/*")},
		},
	}
	var notes []string
	for _, m := range held {
		t := m.Grant.tenant
		if m.Grant.Passthrough() {
			if t.covers(namespace) {
				notes = append(notes, "the apiserver's own RBAC decides in "+m.Grant.describe())
			}
			continue
		}
		for _, r := range slices.Concat(p.roleRules(m.Grant), m.Grant.rules) {
			if t.wholeCluster && len(r.paths) > 0 {
				status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: r.verbs, NonResourceURLs: r.paths})
			}
			rules, remarks := p.listRule(Option{Membership: m, rule: r}, namespace)
			status.ResourceRules = append(status.ResourceRules, rules...)
			notes = append(notes, remarks...)
		}
		status.ResourceRules = append(status.ResourceRules, p.listSelfService(m, namespace)...)
	}
	status.Incomplete = len(notes) > 0
	status.EvaluationError = strings.Join(newSet(notes), "; ")
	return status
}

// listRule spells a rule out by resource, without the verbs that are barred.
func (p *Policy) listRule(o Option, namespace string) (rules []authorizationv1.ResourceRule, notes []string) {
	r, t := o.rule, o.Grant.tenant
	req := Request{Namespace: namespace, Scope: Namespaced}
	if r.reach == inCluster {
		req = Request{Scope: ClusterScoped}
	}
	if !r.reaches(t, &req) {
		return nil, nil
	}
	for _, req.APIGroup = range r.groups {
		for _, pattern := range r.resources {
			req.Resource, req.Subresource, _ = strings.Cut(pattern, "/")
			verbs := slices.DeleteFunc(slices.Clone(r.verbs), func(verb string) bool {
				req.Verb = verb
				if verb == "get" && req.RunsCommands() {
					req.Verb = "create"
				}
				return verb == "impersonate" || p.prohibition(t, &req) != nil || !matchesAny(r.verbs, req.Verb)
			})
			// Over WebSocket, whoever may create an exec gets it.
			if req.RunsCommands() && slices.Contains(verbs, "create") && !slices.Contains(verbs, "get") {
				verbs = append(verbs, "get")
			}
			if len(verbs) > 0 {
				rules = append(rules, authorizationv1.ResourceRule{Verbs: verbs, APIGroups: []string{req.APIGroup}, Resources: []string{pattern}, ResourceNames: r.names})
			}
		}
	}
	if len(r.subjects) > 0 {
		notes = append(notes, o.describe()+" holds only for Events about "+brief(r.subjects))
	}
	if len(r.labels) > 0 {
		notes = append(notes, o.describe()+" holds only for the labels "+r.labels.String())
	}
	if t.confined() && r.reach != inCluster && slices.Contains(r.resources, all) {
		notes = append(notes, o.describe()+" covers only namespaced resources, less what guards deny")
	}
	return rules, notes
}
