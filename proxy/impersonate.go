package proxy

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	impersonatePrefix = "Impersonate-"
	// Each name costs an access review, so their number and time are capped.
	maxImpersonatedGroups = 16
	maxReviews            = 64
	reviewTimeout         = 10 * time.Second
)

func asksToImpersonate(header http.Header) bool {
	for key := range header {
		if len(key) >= len(impersonatePrefix) && strings.EqualFold(key[:len(impersonatePrefix)], impersonatePrefix) {
			return true
		}
	}
	return false
}

// reviewImpersonation honours `kubectl --as` for a passthrough member, if the
// apiserver would let that member impersonate every name that it asks for.
func (dr *decider) reviewImpersonation(ctx context.Context, d *decision) (*authz.Upstream, error) {
	target, needs, why := impersonationTarget(dr.request.in.Header)
	var err error
	if why == "" {
		why, err = dr.sender.backend.ownUserRefusal(ctx, target.User)
	}
	if why == "" && err == nil {
		why, err = dr.unmetNeed(ctx, dr.distinctGrants(d), needs)
	}
	if err != nil {
		return nil, err
	}
	if why != "" {
		return nil, wire.Refuse(http.StatusForbidden, "%s", authz.Denial(dr.caller, dr.request.Request, why))
	}
	return &target, nil
}

// unmetNeed returns why the caller may not impersonate, or "". Tenants may give
// it different names upstream, and a right under one reaches no other's namespaces.
func (dr *decider) unmetNeed(ctx context.Context, grants []*authz.Grant, needs []authorizationv1.ResourceAttributes) (why string, err error) {
	if len(grants)*len(needs) > maxReviews {
		return "impersonating across so many tenants takes too many reviews; ask for one namespace at a time", nil
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	for _, grant := range grants {
		for _, need := range needs {
			need.Verb = "impersonate"
			allowed, err := dr.apiserverAllows(ctx, grant, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &need})
			if !allowed {
				return "the apiserver does not let " + dr.sender.identityOf(grant).User + " impersonate the " + strings.TrimSuffix(need.Resource, "s") + " " + need.Name, err
			}
		}
	}
	return "", nil
}

// distinctGrants returns a grant for each identity that the request may run as.
func (dr *decider) distinctGrants(d *decision) (grants []*authz.Grant) {
	options := slices.Clone(d.Options)
	for i := range d.Slices {
		options = append(options, d.Slices[i].Option)
	}
	var seen []authz.Upstream
	for i := range options {
		as := dr.sender.identityOf(options[i].Grant)
		if !slices.ContainsFunc(seen, func(other authz.Upstream) bool { return sameIdentity(other, as) }) {
			seen, grants = append(seen, as), append(grants, options[i].Grant)
		}
	}
	return grants
}

// canImpersonate answers `kubectl auth can-i impersonate`, which no profile
// grants, whatever its ClusterRole says.
func (dr *decider) canImpersonate(ctx context.Context, about authorizationv1.ResourceAttributes) (status authorizationv1.SubjectAccessReviewStatus, err error) {
	req := dr.request.Request
	req.Impersonating = true
	d := dr.policy.Decide(dr.caller, req, dr.received)
	switch {
	case d.Verdict != authz.Allow:
		status.Reason = "only members of a passthrough tenant may impersonate"
	case authz.Reserved(about.Name) || !slices.Contains([]string{"users", "groups", "serviceaccounts"}, about.Resource):
		status.Reason = "only ServiceAccounts, and users and groups outside system: and gatehouse:, can be impersonated"
	default:
		if about.Resource != "serviceaccounts" {
			about.Namespace = ""
		}
		ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
		defer cancel()
		status.Allowed, err = dr.apiserverAllows(ctx, d.Grant(), authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &about})
	}
	return status, err
}

// impersonationTarget returns whom the headers ask for and the permissions
// that takes, or why they are refused.
func impersonationTarget(header http.Header) (target authz.Upstream, needs []authorizationv1.ResourceAttributes, why string) {
	users, groups := header[userHeader], header[groupHeader]
	rest := header.Clone()
	rest.Del(userHeader)
	rest.Del(groupHeader)
	switch {
	case asksToImpersonate(rest):
		return target, nil, "only --as and --as-group are supported, not a uid or extras"
	case len(users) != 1:
		return target, nil, "impersonation needs exactly one user; give --as"
	case len(groups) > maxImpersonatedGroups:
		return target, nil, "it asked to impersonate too many groups; give at most 16"
	}

	needs = []authorizationv1.ResourceAttributes{{Resource: "users", Name: users[0]}}
	for _, group := range groups {
		needs = append(needs, authorizationv1.ResourceAttributes{Resource: "groups", Name: group})
	}
	if namespace, name, err := serviceaccount.SplitUsername(users[0]); err == nil {
		needs[0] = authorizationv1.ResourceAttributes{Resource: "serviceaccounts", Namespace: namespace, Name: name}
	}
	for _, need := range needs {
		if authz.Reserved(need.Name) || authn.CheckName(need.Name) != nil {
			return target, nil, "names that are empty, padded, or start with system: or gatehouse: cannot be impersonated, except for ServiceAccounts"
		}
	}
	return authz.Upstream{User: users[0], Groups: groups}, needs, ""
}
