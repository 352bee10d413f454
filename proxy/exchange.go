package proxy

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// statusClientLeft is recorded when the client went before any answer.
	statusClientLeft = 499
	// stallTimeout ends an ordinary response that its client has stopped
	// reading. Streams are exempt: a pager may sit on a log for hours.
	stallTimeout = 2 * time.Minute
	// unblockedBytes is how much net/http takes without waiting for the client.
	unblockedBytes = 4 << 10

	panicked = "the handler panicked"
)

// exchange is one request on its way through the pipeline, and its response.
type exchange struct {
	http.ResponseWriter
	proxy    *Proxy
	snapshot *snapshot
	// epoch tells whether anything changed between deciding and opening a stream.
	epoch uint64
	in    *http.Request
	ctx   context.Context

	// url is what goes upstream, without the public path prefix.
	url     url.URL
	request authz.Request
	upgrade string
	body    []byte

	// credentials is the request as the Authenticator sees it.
	credentials *http.Request
	caller      *authn.Identity
	// as is whom a passthrough member asked to impersonate.
	as       *authz.Upstream
	decision authz.Decision
	// refusedTenants are the passthrough tenants that the decision leaves out.
	refusedTenants []string
	grant          *authz.Grant

	// connection is nil behind an embedder's listener.
	connection *share.Connection
	// charges is empty until a tenant's rate has admitted the request.
	// firstCharge saves most requests an allocation.
	charges     []charge
	firstCharge [1]charge
	// held is the memory that holder has taken for the request.
	holder share.Holder
	held   atomic.Int64
	// answerWeight is what an answer that no tenant is charged for has taken, and
	// dropped says that there was no room for it.
	answerWeight int64
	dropped      bool
	// weighedAs is the caller's name, once pressure knows the request. Pressure
	// reads writing, and sets cut.
	weighedAs    string
	writing, cut atomic.Bool

	stream *stream
	record audit.Record
	// answerQuota pays for the record of an answer that is no tenant's.
	answerQuota *audit.Quota
	written     int
	// stallSet is when the write deadline was last moved.
	stallSet time.Time
	// abort says that the response is incomplete, and must not look whole.
	abort bool
	// returned is false when finish runs because of a panic.
	returned bool
}

func (p *Proxy) begin(w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{ResponseWriter: w, proxy: p, in: r, ctx: r.Context(), epoch: p.streams.epoch.Load()}
	x.snapshot = p.publisher.snapshot()
	x.connection = share.ConnectionOf(x.ctx)
	if x.connection != nil {
		x.connection.Serving()
	}
	p.audit.Begin(&x.record)
	x.record.UserAgent = truncate(r.Header.Get("User-Agent"))
	x.record.Addresses = x.addresses()
	x.boundBody()
	return x
}

// runAs chooses the grant that the request goes upstream as.
func (x *exchange) runAs(grant *authz.Grant) {
	up := x.upstream(grant)
	x.grant = grant
	x.record.Tenant, x.record.Profile = grant.Tenant(), grant.Profile()
	x.record.AsUser, x.record.AsGroups = up.User, up.Groups
}

// upstream returns the identity for a grant.
func (x *exchange) upstream(grant *authz.Grant) authz.Upstream {
	if x.as != nil {
		return *x.as
	}
	return grant.Upstream(x.caller)
}

// fail answers with an error: the apiserver's own, or Gatehouse's refusal.
func (x *exchange) fail(err error) {
	started := x.record.Code != 0
	if refusal, ok := errors.AsType[*wire.Refusal](err); x.ctx.Err() != nil && (started || !ok || refusal.Code >= http.StatusInternalServerError) {
		// The error is only the echo of the client leaving or the stream ending.
		ended, ours := errors.AsType[*ending](context.Cause(x.ctx))
		if !ours || started {
			// A watch that Gatehouse ended just ends, and its client resumes.
			x.abort = !ours || x.request.Verb != "watch"
			return
		}
		err = wire.Refuse(http.StatusServiceUnavailable, "the stream was ended as it opened: %s", ended.reason)
	}
	if answer, ok := errors.AsType[*wire.Answer](err); ok && !started {
		x.explainForbidden(answer)
		answer.Write(x)
		return
	}

	refusal, ok := errors.AsType[*wire.Refusal](err)
	if !ok {
		refusal = wire.Refuse(http.StatusInternalServerError, "Gatehouse failed; its log has the cause under this Audit-ID: %s", x.record.ID).Because(err)
	}
	if refusal.Cause != nil && (ok || !started) && x.proxy.logLimit.Allow() {
		x.proxy.logger.Warn("request refused", "audit_id", x.record.ID, "code", refusal.Code, "reason", truncate(refusal.Message), "cause", truncate(refusal.Cause.Error()))
	}
	if started {
		x.abort = true
		x.record.Annotate("gatehouse.dev/cut-short", truncate(err.Error()))
		return
	}
	if refusal.Code == http.StatusForbidden || refusal.Denied {
		x.record.Allowed = false
	}
	refusal = x.limitRefusal(refusal)
	x.record.Refusal = truncate(refusal.Message)
	refusal.Write(x)
}

func (x *exchange) finish() {
	x.closeStream()
	x.release()
	switch {
	case !x.returned && x.record.Code == 0:
		x.record.Code, x.record.Refusal = http.StatusInternalServerError, panicked
	case !x.returned:
		x.record.Annotate("gatehouse.dev/cut-short", panicked)
	case x.record.Code == 0:
		x.record.Code = statusClientLeft
	}
	x.finishRecord()
	x.proxy.metrics.finished(&x.record)
	if x.stream != nil {
		x.proxy.streams.remove(x.stream) // last, so that Drain returns with every record queued
	}
	if x.abort {
		panic(http.ErrAbortHandler)
	}
}

// WriteHeader records the status.
func (x *exchange) WriteHeader(code int) {
	if x.record.Code != 0 {
		return
	}
	x.started(code)
	if x.caller == nil {
		// A stranger does not get to keep a connection. Over HTTP/2 this is a
		// graceful GOAWAY, so others' streams through a gateway go on.
		x.Header().Set("Connection", "close")
	}
	x.holdAnswer()
	x.ResponseWriter.WriteHeader(code)
}

func (x *exchange) started(code int) {
	x.record.Code = code
	if x.stream != nil && code < http.StatusMultipleChoices {
		x.record.Started()
	}
	if header := x.Header(); len(header["Audit-Id"]) != 1 || header["Audit-Id"][0] != x.record.ID {
		header["Audit-Id"] = []string{x.record.ID}
	}
}

func (x *exchange) Write(data []byte) (written int, err error) {
	x.WriteHeader(http.StatusOK)
	if x.dropped {
		return 0, errTooManyUnread
	}
	x.written += len(data)
	if x.stream == nil && x.written > unblockedBytes && time.Since(x.stallSet) > stallTimeout/4 {
		x.stallSet = time.Now()
		_ = x.controller().SetWriteDeadline(x.stallSet.Add(stallTimeout)) // an embedder's writer may have no deadlines
		x.weigh()
	}
	err = x.whileWriting(func() error {
		written, err = x.ResponseWriter.Write(data)
		return err
	})
	return written, err
}

// FlushError is what http.ResponseController calls to flush.
func (x *exchange) FlushError() error {
	return x.whileWriting(http.NewResponseController(x.ResponseWriter).Flush)
}

// Unwrap lets http.ResponseController reach the server's own writer.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

func (x *exchange) controller() *http.ResponseController {
	return http.NewResponseController(x)
}
