package learn

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
)

// trial is the learned profile in a tenant, so that the rule engine can say
// what it would still refuse.
type trial struct {
	policy *authz.Policy
	id     *authn.Identity
	params params
}

// trialName names the trial's tenant, namespace, source and user.
const trialName = "agent"

func (l *Learner) newTrial(rules []rule) (*trial, error) {
	profile := authz.Profile{Metadata: authz.Metadata{Name: l.options.Name}}
	for _, r := range rules {
		profile.Spec.Rules = append(profile.Spec.Rules, authz.Rule{
			APIGroups: []string{r.group}, Resources: r.resources, Verbs: r.verbs,
			Names: r.names, Labels: r.labels, StampLabels: r.stampLabels, Namespaces: r.namespaces, ClusterScoped: r.clusterScoped,
		})
	}
	tenant := authz.Tenant{Metadata: authz.Metadata{Name: trialName}, Spec: authz.TenantSpec{
		Namespaces: []string{trialName},
		Params:     map[string]authz.Param{},
		Members:    []authz.Member{{Source: trialName, User: trialName, Profile: l.options.Name}},
	}}
	for _, p := range l.usedParams(rules) {
		tenant.Spec.Params[p.name] = authz.Param{p.value}
	}
	policy, err := authz.Compile(authz.Documents{Tenants: []authz.Tenant{tenant}, Profiles: []authz.Profile{profile}})
	if err != nil {
		return nil, fmt.Errorf("the learned profile does not compile: %w", err)
	}
	return &trial{policy: policy, id: &authn.Identity{Source: trialName, User: trialName}, params: l.params}, nil
}

// refusal returns why a request is refused, or "".
func (t *trial) refusal(req authz.Request) string {
	d := t.policy.Decide(t.id, req, time.Time{})
	if d.Verdict != authz.Deny {
		return ""
	}
	reason := strings.TrimPrefix(d.Reason, authz.Denial(t.id, req, ""))
	return strings.ReplaceAll(reason, fmt.Sprintf("tenant %q", trialName), "the tenant")
}

// blocked returns why no tenant gets some of what a rule says, as when a guard denies it.
func (t *trial) blocked(r *rule) []string {
	req := authz.Request{APIGroup: r.group, Scope: authz.Namespaced, Namespace: trialName}
	switch {
	case r.clusterScoped:
		req.Scope, req.Namespace = authz.ClusterScoped, ""
	case len(r.namespaces) > 0 && r.namespaces[0] != everywhere:
		req.Namespace = t.params.fill(r.namespaces[0])
	}
	if len(r.names) > 0 {
		req.Name = t.params.fill(r.names[0])
	}

	var reasons []string
	for _, name := range r.resources {
		req.Resource, req.Subresource, _ = strings.Cut(name, "/")
		for _, req.Verb = range r.verbs {
			reason := t.refusal(req)
			if reason != "" && !slices.Contains(reasons, reason) {
				reasons = append(reasons, reason)
			}
		}
	}
	return reasons
}
