package proxy

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/proxy/internal/checked"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// check serves a request that only the object itself can settle.
func (r *responder) check(ctx context.Context) error {
	request := r.sender.checkedRequest(r.checks, r.body)
	defer request.Release()
	var err error
	if checked.Handles(&r.request.Request) {
		err = r.serveChecked(ctx, request)
	} else {
		err = r.forwardAdmitted(ctx, request)
	}
	if err != nil {
		r.w.fail(ctx, r.withRequestHint(err)) // here, so that an error stays counted while a slow client reads it
	}
	return nil
}

func (r *responder) serveChecked(ctx context.Context, request *checked.Request) error {
	reply, option, err := request.Serve(ctx, r.decision.Options)
	if option != nil {
		r.record.runAs(option.Grant, r.sender)
	}
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	wire.CopyHeader(r.w.Header(), reply.Header)
	r.w.WriteHeader(reply.Code)
	return relayBody(r.w, reply.Body)
}

// forwardAdmitted forwards a subresource's request, if its parent is the caller's.
func (r *responder) forwardAdmitted(ctx context.Context, request *checked.Request) error {
	option, err := request.Admit(ctx, r.decision.Options)
	if err != nil {
		return err
	}
	request.Release()
	r.record.runAs(option.Grant, r.sender)
	if r.stream != nil {
		r.stream.admit(option)
	}
	return r.forward(ctx, option.Grant, &r.request.url)
}

func (s *sender) checkedRequest(shared *checked.Shared, body []byte) *checked.Request {
	req := s.request
	return &checked.Request{
		Send: s.send, Discover: s.discover, Shared: shared, APIs: &s.backend.localAPIs,
		Caller: s.caller, Request: req.Request,
		Call: wire.Call{
			Method: req.in.Method, Path: req.url.Path, Query: req.url.Query(),
			Accept: req.in.Header.Get("Accept"), ContentType: req.in.Header.Get("Content-Type"), Body: body,
		},
	}
}

func (s *sender) discover(ctx context.Context) (metav1.APIResource, error) {
	return s.backend.cluster.Scopes.Resource(ctx, s.request.APIGroup, s.request.APIVersion, s.request.Resource)
}
