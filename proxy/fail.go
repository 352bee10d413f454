package proxy

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/kube/rbacname"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// fail answers with an error: the apiserver's own, or Gatehouse's refusal.
func (w *response) fail(ctx context.Context, err error) {
	if w.started() {
		w.failLate(ctx, err)
		return
	}
	refusal, refused := errors.AsType[*wire.Refusal](err)
	callersFault := refused && refusal.Code < http.StatusInternalServerError
	if ctx.Err() != nil && !callersFault {
		// The error only follows from the client leaving or the stream ending.
		ended := endingOf(ctx)
		if ended == nil {
			w.incomplete = true
			return
		}
		w.refuse(wire.Refuse(http.StatusServiceUnavailable, "the stream was ended as it opened: %s", ended.reason))
		return
	}
	if answer, ok := errors.AsType[*wire.Answer](err); ok {
		w.explainForbidden(answer)
		answer.Write(w)
		return
	}
	if !refused {
		refusal = wire.Refuse(http.StatusInternalServerError, "Gatehouse failed; its log has the cause under this Audit-ID: %s", w.record.ID).Because(err)
	}
	w.refuse(refusal)
}

// failLate ends a response whose status has been sent.
func (w *response) failLate(ctx context.Context, err error) {
	if ctx.Err() != nil {
		// A watch that Gatehouse ended just ends, and its client resumes.
		w.incomplete = endingOf(ctx) == nil || !w.request.isWatch()
		return
	}
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		w.log.add(w.record.ID, refusal)
	}
	w.incomplete = true
	w.record.cutShort(truncate(err.Error()))
}

func (w *response) refuse(refusal *wire.Refusal) {
	w.log.add(w.record.ID, refusal)
	if refusal.Code == http.StatusForbidden || refusal.Denied {
		w.record.Allowed = false
	}
	refusal = w.record.limitRefusal(refusal.WithHelp(w.helpURL))
	w.record.Refusal = truncate(refusal.Message)
	refusal.Write(w)
}

// explainForbidden adds the remedy when the apiserver's RBAC refuses what
// Gatehouse allowed, which means that the two have drifted apart.
func (w *response) explainForbidden(answer *wire.Answer) {
	ranAsTenant := w.record.Tenant != ""
	if answer.Code != http.StatusForbidden || !ranAsTenant || w.request.proxies() {
		return
	}
	text := bytes.ReplaceAll(answer.Body, []byte(`\"`), []byte(`"`))
	if bytes.Contains(text, []byte(`" cannot impersonate `)) || bytes.Contains(text, []byte(`User "`+rbacname.TenantPrefix)) {
		answer.Header.Add("Warning", w.pointToHelp(`299 - "Gatehouse allows this, but the apiserver's RBAC does not; an administrator can run gatehouse apply"`))
	}
}

// refusalLog tells the operator the causes of refusals, at a rate that keeps
// callers from flooding the log.
type refusalLog struct {
	logger *slog.Logger
	limit  *rate.Limiter
}

func (l *refusalLog) add(auditID string, refusal *wire.Refusal) {
	if refusal.Cause != nil && l.limit.Allow() {
		l.logger.Warn("request refused", "audit_id", auditID, "code", refusal.Code, "reason", truncate(refusal.Message), "cause", truncate(refusal.Cause.Error()))
	}
}
