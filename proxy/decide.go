package proxy

import (
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

func (x *exchange) decide(now time.Time) error {
	if !x.snapshot.complete {
		return errStarting()
	}
	req := &x.request
	req.Impersonating = asksToImpersonate(x.in.Header)
	var err error
	if req.NeedsScope() {
		req.Scope, err = x.scope(req)
		if errors.Is(err, cluster.ErrNoResource) {
			return wire.Refuse(http.StatusNotFound, "the server could not find the requested resource")
		} else if err != nil {
			return err
		}
	}

	x.decision, x.refusedTenants, err = x.settle(req, now)
	if err != nil {
		return err
	}
	if x.decision.Verdict != authz.Allow {
		return &wire.Refusal{
			Code: http.StatusForbidden, Message: x.decision.Reason,
			Details: &metav1.StatusDetails{Group: req.APIGroup, Kind: req.Resource, Name: req.Name},
		}
	}
	x.record.Allowed = true
	x.runAs(x.decision.Grant())
	return nil
}

// decideAgain starts over if access may have changed while the body arrived,
// since the caller chooses how long that takes. A stream judges itself.
func (x *exchange) decideAgain() error {
	if x.in.ContentLength == 0 || x.stream != nil {
		return nil
	}
	now, until := time.Now(), x.decision.Until
	if x.epoch == x.proxy.streams.epoch.Load() && (until.IsZero() || now.Before(until)) {
		return nil
	}
	x.snapshot, x.record.Allowed = x.proxy.publisher.snapshot(), false
	if err := x.authenticate(); err != nil {
		return err
	}
	return x.decide(now)
}

// scope looks up a resource's scope. Asking the apiserver counts against the
// caller's first tenant, and is not done for a caller who has none.
func (x *exchange) scope(req *authz.Request) (authz.Scope, error) {
	if scope := x.snapshot.scopes.Cached(req.APIGroup, req.Resource); scope != authz.ScopeUnknown {
		return scope, nil
	}
	held := x.snapshot.Policy.Memberships(x.caller, x.record.Received)
	if len(held) == 0 {
		return authz.ScopeUnknown, nil
	}
	usage := x.proxy.tenants.of(held[0].Grant)
	allow := func() error { return usage.allowLookup(time.Now()) }
	scope, err := x.snapshot.scopes.LookupIf(x.ctx, req.APIGroup, req.APIVersion, req.Resource, allow)
	_, refused := errors.AsType[*wire.Refusal](err)
	if err == nil || refused || errors.Is(err, cluster.ErrNoResource) {
		return scope, err
	}
	return scope, wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot reach the discovery of this resource's API; try again").Because(err).Retryable()
}
