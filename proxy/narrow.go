package proxy

import (
	"net/http"
	"net/url"
	"strconv"

	"gatehouse.dev/gatehouse/proxy/internal/merge"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// narrow serves a collection of which the caller may have only some slices.
func (x *exchange) narrow() error {
	read, err := x.narrowedRead()
	if err != nil {
		return err
	}
	x.record.Annotate("gatehouse.dev/slices", strconv.Itoa(len(read.Slices)))
	watch := x.request.Verb == "watch"
	switch {
	case x.request.Verb == "deletecollection":
		return x.checkedRequest().DeleteCollection(x.ctx, x, read.Slices, read.Query)
	case watch && x.upgrade == "":
		return x.proxy.positions.Watch(x.ctx, x, read)
	case len(read.Slices) == 1:
		call, err := x.proxy.positions.Single(read)
		if err != nil {
			return err
		}
		x.url = url.URL{Path: call.Path, RawQuery: call.Query.Encode()}
		return x.forward()
	case watch:
		return wire.Refuse(http.StatusBadRequest, "a watch across several namespaces or names cannot be merged over WebSocket; watch over HTTP, or one namespace at a time")
	}
	return x.proxy.positions.List(x.ctx, x, read)
}

func (x *exchange) narrowedRead() (*merge.Read, error) {
	query, err := wire.Canonical(&x.request, x.in.URL.Query())
	heldBefore := x.held.Load()
	return &merge.Read{
		Send: x.send, Request: &x.request, Slices: x.decision.Slices, Query: query, Header: x.in.Header,
		Caller: x.caller.String(), Address: x.record.ClientAddr(), Key: x.snapshot.ContinueKey,
		Payer: x.payer(), Hold: x.holding, Release: func() { x.keepOnly(heldBefore) },
	}, err
}

// payer names whose share a narrowed read takes: its tenant's or, if it spans
// several, the caller's own, so that no one tenant pays for all of them.
func (x *exchange) payer() string {
	if len(slicesByTenant(x.decision.Slices)) > 1 {
		return x.caller.String()
	}
	return x.decision.Grant().Tenant()
}
