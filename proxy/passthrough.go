package proxy

import (
	"context"
	"net/http"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// passthroughUse is a passthrough grant that a decision relies on in a
// namespace, or in the whole cluster as "".
type passthroughUse struct {
	grant     *authz.Grant
	namespace string
}

func passthroughUses(d *authz.Decision, req *authz.Request) (uses []passthroughUse) {
	for i := range d.Options {
		if grant := d.Options[i].Grant; grant.Passthrough() {
			uses = append(uses, passthroughUse{grant, req.Namespace})
		}
	}
	for i := range d.Slices {
		if slice := &d.Slices[i]; slice.Grant.Passthrough() {
			uses = append(uses, passthroughUse{slice.Grant, slice.Namespace})
		}
	}
	return uses
}

func inTenants(names []string) func(*authz.Grant) bool {
	return func(grant *authz.Grant) bool { return slices.Contains(names, grant.Tenant()) }
}

// decide judges a request. The policy takes a passthrough grant to give
// everything, and only the apiserver knows better. So where the caller's other
// grants could serve the request, the apiserver is asked first, and the tenants
// that it refuses are left out.
func (dr *decider) decide(ctx context.Context, req *authz.Request, now time.Time) (decision, error) {
	d := dr.policy.Decide(dr.caller, *req, now)
	if d.Stale {
		return decision{}, wire.Refuse(http.StatusServiceUnavailable, "%s", d.Reason).Retryable()
	}
	uses := passthroughUses(&d, req)
	if len(uses) == 0 {
		return decision{Decision: d}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	var refused []string
	for len(uses) > 0 {
		grant := uses[0].grant
		without := append(slices.Clip(refused), grant.Tenant())
		others := dr.policy.DecideWithout(dr.caller, *req, now, inTenants(without))
		why, err := dr.sender.backend.ownUserRefusal(ctx, grant.Upstream(dr.caller).User)
		if err != nil {
			return decision{}, err
		}
		usable := why == ""
		switch {
		case !usable && others.Verdict != authz.Allow:
			why += "; an administrator can change the usernamePrefix of tenant " + grant.Tenant()
			return decision{Decision: authz.Decision{Reason: authz.Denial(dr.caller, *req, why)}}, nil
		// With --as, RBAC judges the name that is asked for, whichever the grant.
		case usable && others.Verdict == authz.Allow && !req.Impersonating:
			usable, err = dr.apiserverGives(ctx, grant, uses, req, others.Grant())
			if err != nil {
				return decision{}, err
			}
		}
		if usable {
			uses = slices.DeleteFunc(uses, func(use passthroughUse) bool { return use.grant == grant })
		} else {
			d, refused, uses = others, without, passthroughUses(&others, req)
		}
	}
	return decision{Decision: d, refusedTenants: refused}, nil
}

// apiserverGives reports whether RBAC lets a passthrough grant do its part of
// a request. The other grant is one that could serve the request in its place.
func (dr *decider) apiserverGives(ctx context.Context, grant *authz.Grant, uses []passthroughUse, req *authz.Request, other *authz.Grant) (bool, error) {
	for _, use := range uses {
		if use.grant != grant {
			continue
		}
		allowed, err := dr.reviewUse(ctx, use, *req)
		if !allowed {
			return false, err
		}
	}
	if !req.MayCreate || req.Subresource != "" {
		return true, nil
	}
	create := *req
	create.Verb = "create"
	allowed, err := dr.reviewUse(ctx, passthroughUse{grant, req.Namespace}, create)
	if allowed || err != nil {
		return allowed, err
	}
	// It may change the object but not make it, so it serves if that exists.
	response, err := dr.sender.send(ctx, wire.Call{As: other, Method: http.MethodGet, Path: wire.Path(req, req.Namespace, req.Name), Accept: wire.JSON})
	if err != nil {
		return false, err
	}
	response.Body.Close()
	return response.StatusCode == http.StatusOK, nil
}

// reviewUse counts as a request of the grant's tenant.
func (dr *decider) reviewUse(ctx context.Context, use passthroughUse, req authz.Request) (bool, error) {
	if err := dr.tenants.of(use.grant).takeRequest(use.grant.Limits()); err != nil {
		return false, err
	}
	return dr.apiserverAllows(ctx, use.grant, accessReview(&req, use.namespace))
}

func accessReview(req *authz.Request, namespace string) authorizationv1.SelfSubjectAccessReviewSpec {
	if req.Resource == "" {
		return authorizationv1.SelfSubjectAccessReviewSpec{NonResourceAttributes: &authorizationv1.NonResourceAttributes{Verb: req.Verb, Path: req.Path}}
	}
	return authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
		Verb: req.Verb, Group: req.APIGroup, Version: req.APIVersion, Resource: req.Resource, Subresource: req.Subresource,
		Namespace: namespace, Name: req.Name,
	}}
}
