package proxy

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/checked"
)

// stream is an open watch, log, exec, attach, port-forward or proxy. Other
// goroutines judge it, and read only what its handler no longer changes.
type stream struct {
	proxy   *Proxy
	backend *backend
	request *request
	caller  caller
	// decision is the one that opened the stream.
	decision *decision
	// shared says that the watch may read the cluster-wide feed.
	shared bool
	sender *sender
	// client is the server's own writer, for its deadlines.
	client http.ResponseWriter

	ctx    context.Context
	cancel context.CancelCauseFunc
	// parent judges the object that the stream leads into. A watch has none.
	parent    *checked.Request
	following sync.WaitGroup
	// judgedBy is the policy that the timer was set by, or one that is the same for the caller.
	judgedBy atomic.Pointer[authz.Policy]

	mu sync.Mutex
	// grant is what the stream is sent as, and option what last admitted it.
	// They are nil until its object has been judged, and for a narrowed watch.
	grant  *authz.Grant
	option *authz.Option
	// approvals are the IDs of all that the stream has been open under.
	approvals []string
	// ruleGone wakes the goroutine that follows the object, if there is one.
	ruleGone chan struct{}
	timer    *time.Timer
	// due is when the timer fires, or zero.
	due    time.Time
	closed bool
}

// open has the stream judged from now on, and returns the context that ends
// with it. The request was decided by the snapshot, which is as new as the epoch.
func (s *stream) open(ctx context.Context, decidedBy *snapshot, epoch uint64) context.Context {
	if s.decision.Unconditional() {
		s.grant, s.option = s.decision.Grant(), &s.decision.Options[0]
	}
	if !s.request.isWatch() {
		s.parent = s.sender.checkedRequest(&s.proxy.checks, nil)
	}
	s.shared = decidedBy.Policy.SharesWatch(&s.request.Request, &s.decision.Decision)
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.proxy.streams.add(s)
	s.proxy.metrics.streams.WithLabelValues(s.kind()).Inc()
	s.schedule(decidedBy, s.decision.Until)
	// A sweep may have run between the decision and the registration.
	if epoch != s.proxy.streams.epoch.Load() {
		s.checkGrant()
		s.checkCredential()
	}
	return s.ctx
}

// close stops the judging, and returns why Gatehouse ended the stream, if it did.
func (s *stream) close() *ending {
	s.mu.Lock()
	s.closed = true
	if s.timer != nil {
		s.timer.Stop()
	}
	s.mu.Unlock()
	s.cancel(nil)
	s.following.Wait()
	s.proxy.metrics.streams.WithLabelValues(s.kind()).Dec()
	return endingOf(s.ctx)
}

func (s *stream) kind() string {
	if s.request.isWatch() {
		return "watch"
	}
	switch s.request.Subresource {
	case "exec", "attach", "portforward", "log", "proxy":
		return s.request.Subresource
	}
	return "other"
}

// admit notes the option that the object turned out to fit. That option is from
// the request's arrival, so the stream is ended unopened if its rule has gone since.
func (s *stream) admit(option *authz.Option) {
	s.mu.Lock()
	s.grant, s.option = option.Grant, option
	s.mu.Unlock()
	d := s.decide(s.backend.publisher.snapshot(), time.Now())
	if d.Verdict == authz.Allow && !s.isCovered(d.Options) {
		s.end(&ending{reason: "grant ended: the rule that admitted the stream has changed", code: http.StatusForbidden, remedy: runAgain})
	}
	s.checkGrant()
}

func (s *stream) runsAs() *authz.Grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grant
}
