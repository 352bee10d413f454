package proxy

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/proxy/internal/checked"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// maxWarningBytes keeps a message that quotes the object from filling the headers.
	maxWarningBytes = 512
	// maxRehearsal bounds how long a request waits for checks that cannot refuse it.
	maxRehearsal = 5 * time.Second
)

// warn tells the caller, the audit log and the metrics of each guard in warn
// mode that would refuse the request. Nothing that happens here can refuse it.
func (r *responder) warn(ctx context.Context) {
	if r.decision.standIn != nil {
		return
	}
	trial := r.settings.Policy.Try(&r.decision.Decision, r.request.Request)
	warnings := trial.Warnings
	if trial.Checked.Verdict == authz.Allow {
		warnings = append(warnings, r.rehearse(ctx, &trial)...)
	}
	var guards, texts []string
	for _, w := range warnings {
		if slices.Contains(guards, w.Guard) {
			continue
		}
		text := "guard " + w.Guard + " would refuse this: " + w.Message
		text = printable.Line(strings.ToValidUTF8(text[:min(len(text), maxWarningBytes)], ""))
		guards, texts = append(guards, w.Guard), append(texts, text)
		if header, err := utilnet.NewWarningHeader(299, "-", text); err == nil {
			r.w.warnings = append(r.w.warnings, header)
		}
		r.metrics.guardWarnings.WithLabelValues(w.Guard, r.decision.Grant().Tenant()).Inc()
	}
	if len(guards) > 0 {
		r.record.Annotate("gatehouse.dev/guard-warnings", truncate(strings.Join(texts, "; ")))
	}
}

// rehearse checks the request as it would be if those guards held, and stores nothing.
func (r *responder) rehearse(ctx context.Context, trial *authz.Trial) (warnings []authz.GuardWarning) {
	ctx, cancel := context.WithTimeout(ctx, r.rehearsalTime())
	defer cancel()
	request := r.sender.checkedRequest(r.checks, r.body)
	request.Rehearse = func(w authz.GuardWarning) { warnings = append(warnings, w) }
	defer request.Release()
	var err error
	switch d := &trial.Checked; {
	case d.Unconditional():
	case r.decision.aboutNamespace():
		return r.namespaceWarnings(ctx, d)
	case len(d.Slices) > 0:
		query, queryErr := wire.Canonical(&r.request.Request, r.request.in.URL.Query())
		if queryErr == nil {
			err = request.DeleteCollection(ctx, discardingWriter{}, d.Slices, query)
		}
	case checked.Handles(&r.request.Request):
		var reply *checked.Reply
		reply, _, err = request.Serve(ctx, d.Options)
		if err == nil {
			reply.Body.Close()
		}
	default:
		_, err = request.Admit(ctx, d.Options)
	}
	// That the request cannot be checked is the guards' doing, unless it would be checked anyway.
	refusal, refused := errors.AsType[*wire.Refusal](err)
	uncheckable := refused && !slices.Contains([]int{http.StatusNotFound, http.StatusConflict}, refusal.Code) && refusal.Code < http.StatusInternalServerError
	var why string
	switch {
	case err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded):
		why = "or it might not, since the request could not be checked in time"
	case uncheckable && r.decision.Unconditional():
		why = refusal.Message
	default:
		return warnings
	}
	for _, guard := range trial.Guards {
		warnings = append(warnings, authz.GuardWarning{Guard: guard, Message: why})
	}
	return warnings
}

// rehearsalTime leaves most of the caller's own timeout to the request itself.
func (r *responder) rehearsalTime() time.Duration {
	timeout, _ := time.ParseDuration(r.request.url.Query().Get("timeout")) // the apiserver refuses a bad one
	if timeout <= 0 {
		return maxRehearsal
	}
	return min(timeout/3, maxRehearsal)
}

// namespaceWarnings judges a new self-service namespace as the caller wrote it.
func (r *responder) namespaceWarnings(ctx context.Context, d *authz.Decision) (warnings []authz.GuardWarning) {
	var wanted corev1.Namespace
	if wire.DecodeRequest(r.request.in.Header.Get("Content-Type"), r.body, &wanted) != nil {
		return nil
	}
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(&wanted) // a Namespace always converts
	_ = d.Options[0].Admit(ctx, authz.Write{                                  // only its warnings count
		Caller: r.sender.caller, Request: r.request.Request, Object: &unstructured.Unstructured{Object: fields},
		Warn: func(w authz.GuardWarning) { warnings = append(warnings, w) },
	})
	return warnings
}

type discardingWriter struct{}

func (discardingWriter) Header() http.Header            { return http.Header{} }
func (discardingWriter) Write(data []byte) (int, error) { return len(data), nil }
func (discardingWriter) WriteHeader(int)                {}
