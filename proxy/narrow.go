package proxy

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/merge"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// narrow serves a collection of which the caller may have only some slices.
func (r *responder) narrow(ctx context.Context) error {
	req, merger := r.request, r.sender.backend.merger
	query, err := wire.Canonical(&req.Request, req.in.URL.Query())
	if err != nil {
		return err
	}
	slices := r.decision.Slices
	r.record.Annotate("gatehouse.dev/slices", strconv.Itoa(len(slices)))
	if req.Verb == "deletecollection" {
		return r.sender.checkedRequest(r.checks, r.body).DeleteCollection(ctx, r.w, slices, query)
	}

	read := r.narrowedRead(query)
	switch {
	case req.isWatch():
		r.record.Annotate("gatehouse.dev/source", sourceLabel(read.UsesSharedFeed()))
		err = merger.Watch(ctx, r.w, read)
	case len(slices) == 1:
		call := wire.SliceCall(&req.Request, &slices[0], query, "")
		target := &url.URL{Path: call.Path, RawQuery: call.Query.Encode()}
		err = merger.Forward(ctx, read, func() error { return r.forwardWhileGranted(ctx, target) })
	default:
		err = merger.List(ctx, r.w, read)
	}
	return r.finishRead(ctx, err)
}

// forwardRead serves a list or a watch that needs no narrowing. It may have needed some before.
func (r *responder) forwardRead(ctx context.Context) error {
	read := r.read(r.request.in.URL.Query())
	err := r.sender.backend.merger.Forward(ctx, read, func() error { return r.forwardWhileGranted(ctx, &r.request.url) })
	if r.w.started() {
		return err
	}
	return r.finishRead(ctx, err)
}

// forwardWhileGranted hands out no version from after a change of the caller's
// slices, since a watch from there would pass the barrier. A list gets its version
// only when the apiserver serves it, so one that a change overtakes gets 410.
func (r *responder) forwardWhileGranted(ctx context.Context, target *url.URL) error {
	if err := r.checkSlices(); err != nil {
		return err
	}
	return r.forwardUnless(ctx, r.decision.Grant(), target, r.checkSlices)
}

func (r *responder) checkSlices() error {
	if !r.stillGranted() {
		return merge.ErrSlicesChanged
	}
	return nil
}

// finishRead records a 410, and sends it unless a merged watch has.
func (r *responder) finishRead(ctx context.Context, err error) error {
	if errors.Is(err, merge.ErrAnswered) {
		return nil
	}
	gone, isGone := errors.AsType[*events.Gone](err)
	if !isGone {
		return err
	}
	r.record.Annotate("gatehouse.dev/gone", gone.Reason)
	r.metrics.gone.WithLabelValues(gone.Reason).Inc()
	if !r.request.isWatch() {
		return gone.Refusal()
	}
	if !r.w.started() {
		_ = merge.Expire(ctx, r.w, r.request.in, gone) // a client that has left gets it when it resumes
	}
	return nil
}

func (r *responder) read(query url.Values) *merge.Read {
	req := &r.request.Request
	read := &merge.Read{
		In: r.request.in, Request: req, Query: query, Grant: r.decision.Grant(), Send: r.sender.send,
		ViewKeys: r.settings.Policy.ViewKeys(r.sender.caller, *req, r.record.Received),
	}
	if r.stream != nil {
		read.End = r.stream.endRead
	}
	return read
}

func (r *responder) narrowedRead(query url.Values) *merge.Read {
	read, account, heldBefore := r.read(query), r.account, r.account.held.Load()
	read.Slices, read.StillGranted = r.decision.Slices, r.stillGranted
	read.Shared = r.isShared()
	read.HasReplicas = r.proxy.hasUnknownReplicas(r.settings)
	read.Caller, read.Key = r.sender.caller.String(), r.settings.ContinueKey
	read.Lasting, read.Identity = r.sender.lasting(), r.sender.identityOf
	read.Payer, read.Hold, read.Release = account.payer(), account.holding, func() { account.keepOnly(heldBefore) }
	read.Owner = r.sender.backend.answers.Owner
	read.ChargeFeed, read.LeftOut = account.shared.chargeFeed, r.noteLeftOut
	return read
}

func (r *responder) isShared() bool { return r.stream != nil && r.stream.shared }

// stillGranted reports whether the policy in force gives the request the same slices and source.
func (r *responder) stillGranted() bool {
	policy, now := r.sender.backend.publisher.snapshot().Policy, time.Now()
	if policy == r.settings.Policy && !hasPassed(r.decision.Until, now) {
		return true
	}
	d := policy.DecideWithout(r.sender.caller, r.request.Request, now, inTenants(r.decision.refusedTenants))
	return merge.SameSlices(d.Slices, r.decision.Slices) && policy.SharesWatch(&r.request.Request, &d) == r.isShared()
}

func (r *responder) noteLeftOut(slices []authz.Slice) {
	r.record.Annotate("gatehouse.dev/left-out", strconv.Itoa(len(slices)))
	for _, part := range slicesByTenant(slices) {
		r.metrics.leftOut.WithLabelValues(part.grant.Tenant()).Add(float64(part.slices))
	}
}

func sourceLabel(shared bool) string {
	if shared {
		return "shared"
	}
	return "namespaces"
}
