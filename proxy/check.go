package proxy

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/proxy/internal/checked"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// check serves a request that only the object itself can settle.
func (x *exchange) check() error {
	request := x.checkedRequest()
	defer request.Release()
	var err error
	if checked.Handles(&x.request) {
		err = x.serveChecked(request)
	} else {
		err = x.forwardAdmitted(request)
	}
	if err != nil {
		x.fail(err) // here, so that an error stays counted while a slow client reads it
	}
	return nil
}

func (x *exchange) serveChecked(request *checked.Request) error {
	reply, option, err := request.Serve(x.ctx, x.decision.Options)
	if option != nil {
		x.runAs(option.Grant)
	}
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	wire.CopyHeader(x.Header(), reply.Header)
	x.WriteHeader(reply.Code)
	return x.relayBody(reply.Body)
}

// forwardAdmitted forwards a subresource's request, if its parent is the caller's.
func (x *exchange) forwardAdmitted(request *checked.Request) error {
	option, err := request.Admit(x.ctx, x.decision.Options)
	if err != nil {
		return err
	}
	request.Release()
	x.runAs(option.Grant)
	if x.stream != nil {
		x.stream.admit(option)
	}
	return x.forward()
}

func (x *exchange) checkedRequest() *checked.Request {
	return &checked.Request{
		Send: x.send, Shared: &x.proxy.checks, Caller: x.caller, Request: x.request, Discover: x.discover,
		Call: wire.Call{
			Method: x.in.Method, Path: x.url.Path, Query: x.url.Query(),
			Accept: x.in.Header.Get("Accept"), ContentType: x.in.Header.Get("Content-Type"), Body: x.body,
		},
	}
}

func (x *exchange) discover(ctx context.Context) (metav1.APIResource, error) {
	return x.snapshot.scopes.Resource(ctx, x.request.APIGroup, x.request.APIVersion, x.request.Resource)
}
