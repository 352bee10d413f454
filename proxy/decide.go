package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// decider judges what one caller may do: by the policy and, for a passthrough
// grant, by asking the apiserver.
type decider struct {
	policy   *authz.Policy
	request  *request
	caller   *authn.Identity
	received time.Time
	sender   *sender
	// tenants are charged for the questions to the apiserver.
	tenants *tenantUsage
}

// decision is the policy's, without the grants that the apiserver refuses.
type decision struct {
	authz.Decision
	// refusedTenants are the passthrough tenants that were left out.
	refusedTenants []string
	// standIn is set for a denied request that Gatehouse answers itself.
	standIn *authz.Grant
}

// Grant returns what the request counts against.
func (d *decision) Grant() *authz.Grant {
	if d.standIn != nil {
		return d.standIn
	}
	return d.Decision.Grant()
}

// refusal returns nil only if the request is allowed.
func (d *decision) refusal(req *authz.Request) error {
	if d.Verdict == authz.Allow {
		return nil
	}
	return errDenied(req, d.Reason)
}

func errDenied(req *authz.Request, reason string) error {
	details := &metav1.StatusDetails{Group: req.APIGroup, Kind: req.Resource, Name: req.Name}
	return &wire.Refusal{Code: http.StatusForbidden, Message: reason, Details: details}
}

// requestScope returns the scope of the request's resource, if the policy needs it.
func (dr *decider) requestScope(ctx context.Context) (authz.Scope, error) {
	if !dr.request.NeedsScope() {
		return authz.ScopeUnknown, nil
	}
	scope, err := dr.scope(ctx, &dr.request.Request)
	if errors.Is(err, cluster.ErrNoResource) {
		return scope, wire.Refuse(http.StatusNotFound, "the server could not find the requested resource")
	}
	return scope, err
}

// scope looks up a resource's scope. Asking the apiserver counts against the
// caller's first tenant, and is not done for a caller who has none.
func (dr *decider) scope(ctx context.Context, req *authz.Request) (authz.Scope, error) {
	if scope := dr.sender.backend.cluster.Scopes.Cached(req.APIGroup, req.Resource); scope != authz.ScopeUnknown {
		return scope, nil
	}
	held := dr.policy.Memberships(dr.caller, dr.received)
	if len(held) == 0 {
		return authz.ScopeUnknown, nil
	}
	usage := dr.tenants.of(held[0].Grant)
	scope, err := dr.sender.backend.cluster.Scopes.LookupIf(ctx, req.APIGroup, req.APIVersion, req.Resource, usage.takeLookup)
	_, refused := errors.AsType[*wire.Refusal](err)
	if err == nil || refused || errors.Is(err, cluster.ErrNoResource) {
		return scope, err
	}
	return scope, wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot reach the discovery of this resource's API; try again").Because(err).Retryable()
}
