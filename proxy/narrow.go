package proxy

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"gatehouse.dev/gatehouse/proxy/internal/merge"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// narrow serves a collection of which the caller may have only some slices.
func (r *responder) narrow(ctx context.Context) error {
	read, err := narrowedRead(r.sender, r.decision, r.account, r.settings.ContinueKey)
	if err != nil {
		return err
	}
	r.record.Annotate("gatehouse.dev/slices", strconv.Itoa(len(read.Slices)))
	watch := r.request.isWatch()
	switch {
	case r.request.Verb == "deletecollection":
		return r.sender.checkedRequest(r.checks, r.body).DeleteCollection(ctx, r.w, read.Slices, read.Query)
	case watch && r.request.upgrade == "":
		return r.sender.backend.positions.Watch(ctx, r.w, read)
	case len(read.Slices) == 1:
		call, err := r.sender.backend.positions.Single(read)
		if err != nil {
			return err
		}
		return r.forward(ctx, r.decision.Grant(), &url.URL{Path: call.Path, RawQuery: call.Query.Encode()})
	case watch:
		return wire.Refuse(http.StatusBadRequest, "a watch across several namespaces or names cannot be merged over WebSocket; watch over HTTP, or one namespace at a time")
	}
	return r.sender.backend.positions.List(ctx, r.w, read)
}

func narrowedRead(sender *sender, d *decision, account *account, continueKey []byte) (*merge.Read, error) {
	req := sender.request
	query, err := wire.Canonical(&req.Request, req.in.URL.Query())
	heldBefore := account.held.Load()
	read := &merge.Read{
		Send: sender.send, Request: &req.Request, Slices: d.Slices, Query: query, Header: req.in.Header,
		Caller: sender.caller.String(), Key: continueKey,
		Payer: account.payer(), Hold: account.holding, Release: func() { account.keepOnly(heldBefore) },
	}
	if len(sender.addresses) > 0 {
		read.Address = sender.addresses[0]
	}
	return read, err
}
