package proxy

import (
	"context"
	"errors"
	"net/http"
	"slices"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/selfservice"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// errArrived says that the request's namespace has just become the caller's.
var errArrived = errors.New("the policy has changed")

// aboutNamespace reports whether Gatehouse answers the request itself, in serveNamespace.
func (d *decision) aboutNamespace() bool {
	return d.standIn != nil || (len(d.Options) > 0 && d.Options[0].CreatesNamespace())
}

// findStandIn is for a denied request. It returns nil if Gatehouse has an
// answer of its own for it, and otherwise errArrived or a refusal.
func (dr *decider) findStandIn(ctx context.Context, p *Proxy, d *decision) error {
	req := dr.request
	denial := d.refusal(&req.Request)
	grant := dr.policy.StandIn(dr.caller, req.Request, dr.received)
	// A path can put a Namespace within another, which the policy has not judged.
	isNamespace := req.APIGroup == "" && req.Resource == "namespaces"
	if grant == nil || (isNamespace && req.Namespace != req.Name) {
		return denial
	}
	if req.Namespace != "" && !dr.policy.Has(dr.caller, req.Namespace, dr.received) {
		if err := dr.tenants.of(grant).takeLookup(); err != nil {
			return err
		}
		standing, err := p.namespaceRequest(dr.sender, grant, denial, nil).Locate(ctx)
		switch {
		case err != nil:
			return err
		case standing == selfservice.Arrived:
			return errArrived
		case standing == selfservice.Foreign, req.isWatch():
			return denial
		case req.streaming():
			return selfservice.NotFound(&req.Request)
		}
	} else if !isNamespace {
		return denial // another of its grants has the namespace
	}
	d.standIn = grant
	return nil
}

func (r *responder) serveNamespace(ctx context.Context) error {
	request := r.proxy.namespaceRequest(r.sender, r.decision.Grant(), r.decision.refusal(&r.request.Request), r.body)
	created := false
	request.Creating = func(grant *authz.Grant) {
		created = true
		r.record.runAs(grant, r.sender)
	}
	answer, err := request.Serve(ctx)
	if err != nil {
		return err
	}
	if !created {
		r.record.Annotate("gatehouse.dev/not-forwarded", "true")
	}
	answer.Write(r.w)
	return nil
}

// unlessNamespaceEnded returns err, but for the apiserver's 403 in a self-service
// namespace that has lost its bindings because it is gone or nearly so.
func (r *responder) unlessNamespaceEnded(ctx context.Context, err error) error {
	forbidden, isAnswer := errors.AsType[*wire.Answer](err)
	if !isAnswer || forbidden.Code != http.StatusForbidden || r.w.started() || r.request.streaming() {
		return err
	}
	grant := r.decision.Grant()
	holding, _ := r.settings.Policy.Holding(grant.Tenant())
	if !slices.Contains(holding.Owned, r.request.Namespace) {
		return err
	}
	answer, err := r.proxy.namespaceRequest(r.sender, grant, forbidden, r.body).ServeEnded(ctx)
	if err == nil {
		answer.Write(r.w)
	}
	return err
}

func (p *Proxy) namespaceRequest(s *sender, grant *authz.Grant, denial error, body []byte) *selfservice.Request {
	req, backend := s.request, s.backend
	return &selfservice.Request{
		Caller: s.caller, Request: req.Request, Grant: grant, Denial: denial,
		Call:    wire.Call{Query: req.url.Query(), ContentType: req.in.Header.Get("Content-Type"), Body: body},
		Send:    s.send,
		Cluster: backend.cluster,
		Probes:  &backend.probes,
		Policy:  func() *authz.Policy { return backend.publisher.snapshot().Policy },
		OwnUser: func(ctx context.Context) (string, error) { return backend.ownUser.name(ctx, backend.cluster.Client) },
		Turn: func(ctx context.Context, grant *authz.Grant) (func(), error) {
			turn := p.resources.tenants.of(grant).creating
			return func() { turn.Release(1) }, turn.Acquire(ctx, 1)
		},
	}
}
