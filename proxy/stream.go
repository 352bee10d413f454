package proxy

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/checked"
	"gatehouse.dev/gatehouse/proxy/internal/merge"
)

// farewellTimeout is how long an ended stream may take to write its last bytes.
const farewellTimeout = time.Second

// runAgain is the remedy for a stream whose caller may well still have access.
const runAgain = "run the command again"

// ending is why Gatehouse ended a stream. It goes into the audit record.
type ending struct {
	reason string
	// code and remedy are for a person, and may be unset.
	code   int
	remedy string
	// cause is merge.ErrSlicesChanged if the client has to list again.
	cause error
}

func (e *ending) Error() string { return e.reason }
func (e *ending) Unwrap() error { return e.cause }

func accessEnded(reason string) *ending { return &ending{reason: reason, code: http.StatusForbidden} }

func credentialEnded(reason, remedy string) *ending {
	return &ending{reason: reason, code: http.StatusUnauthorized, remedy: remedy}
}

func grantsChanged() *ending {
	return &ending{reason: "grants changed", code: http.StatusGone, remedy: runAgain, cause: merge.ErrSlicesChanged}
}

// stream is an open watch, log, exec, attach, port-forward or proxy. Other
// goroutines judge it, and read only what its exchange no longer changes.
type stream struct {
	x      *exchange
	cancel context.CancelCauseFunc
	// parent judges the object that the stream leads into. A watch has none.
	parent    *checked.Request
	following sync.WaitGroup

	mu sync.Mutex
	// grant is what the stream runs as upstream, and option what last admitted it.
	// They are nil until its object has been judged, and for a narrowed watch.
	grant  *authz.Grant
	option *authz.Option
	// ruleGone wakes the goroutine that follows the object, if there is one.
	ruleGone chan struct{}
	timer    *time.Timer
	closed   bool
}

func (x *exchange) openStream() {
	s := &stream{x: x}
	if x.decision.Unconditional() {
		s.grant, s.option = x.decision.Grant(), &x.decision.Options[0]
	}
	if !s.isWatch() {
		s.parent = x.checkedRequest()
	}
	x.ctx, s.cancel = context.WithCancelCause(x.ctx)
	x.stream = s
	x.proxy.streams.add(s)
	x.proxy.metrics.streams.WithLabelValues(s.kind()).Inc()
	s.schedule(x.snapshot, x.decision.Until)
	// A sweep may have run between the decision and the registration.
	if x.epoch != x.proxy.streams.epoch.Load() {
		s.checkGrant()
		s.checkCredential()
	}
}

func (x *exchange) closeStream() {
	s := x.stream
	if s == nil {
		return
	}
	s.mu.Lock()
	s.closed = true
	if s.timer != nil {
		s.timer.Stop()
	}
	s.mu.Unlock()
	if ended, ok := errors.AsType[*ending](context.Cause(x.ctx)); ok {
		x.record.Annotate("gatehouse.dev/stream-ended", truncate(ended.reason))
		x.tellWhy(ended)
	}
	s.cancel(nil)
	s.following.Wait()
	x.proxy.metrics.streams.WithLabelValues(s.kind()).Dec()
}

func (s *stream) isWatch() bool { return s.x.request.Verb == "watch" }

func (s *stream) kind() string {
	switch subresource := s.x.request.Subresource; {
	case s.isWatch():
		return "watch"
	case subresource == "exec", subresource == "attach", subresource == "portforward", subresource == "log", subresource == "proxy":
		return subresource
	}
	return "other"
}

// admit notes the option that the object turned out to fit.
func (s *stream) admit(option *authz.Option) {
	s.mu.Lock()
	s.grant, s.option = option.Grant, option
	s.mu.Unlock()
	s.checkGrant()
}

func (s *stream) runsAs() *authz.Grant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grant
}

// deadline is when the caller's credential stops carrying the stream. Clients
// resume a watch by themselves, but not a shell.
func (s *stream) deadline(current *snapshot) time.Time {
	expires := s.x.caller.Expires
	if expires.IsZero() || s.isWatch() {
		return expires
	}
	return expires.Add(current.StreamGrace)
}

// schedule judges the stream again when its credential or a membership ends.
func (s *stream) schedule(current *snapshot, until time.Time) {
	next := s.deadline(current)
	if next.IsZero() || (!until.IsZero() && until.Before(next)) {
		next = until
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed || next.IsZero():
	case s.timer == nil:
		s.timer = time.AfterFunc(time.Until(next), s.checkGrant)
	default:
		s.timer.Reset(time.Until(next))
	}
}

// checkGrant ends the stream unless it would be admitted now. It never blocks.
func (s *stream) checkGrant() {
	x := s.x
	for {
		current, now := x.proxy.publisher.snapshot(), time.Now()
		d := s.decide(current, now)
		if ended := s.judge(current, &d, now); ended != nil {
			s.end(ended)
			return
		}
		s.schedule(current, d.Until)
		// Of two judgements at once, the one by the older snapshot must not
		// have the last word on the timer.
		if current == x.proxy.publisher.snapshot() {
			return
		}
	}
}

// decide leaves out the passthrough grants that would hide the stream's own. A
// watch is ended for a new one, so that its client gets what that may add.
func (s *stream) decide(current *snapshot, now time.Time) authz.Decision {
	x := s.x
	skip := inTenants(x.refusedTenants)
	if runsAs := s.runsAs(); runsAs != nil && !s.isWatch() {
		skip = func(grant *authz.Grant) bool { return !s.sameAuthority(grant, runsAs) }
	}
	d := current.Policy.DecideWithout(x.caller, x.request, now, skip)
	if d.Verdict != authz.Allow {
		// The stream ends either way, but its reason must count every grant.
		return current.Policy.Decide(x.caller, x.request, now)
	}
	return d
}

func (s *stream) judge(current *snapshot, d *authz.Decision, now time.Time) *ending {
	was := &s.x.decision
	deadline, runsAs := s.deadline(current), s.runsAs()
	switch {
	case current.revoked(s.x.caller):
		return credentialEnded("revoked", "ask an administrator")
	case !deadline.IsZero() && !now.Before(deadline):
		return credentialEnded("credential expired", runAgain)
	case d.Verdict != authz.Allow:
		ended := accessEnded("grant ended: " + d.Reason)
		if len(was.Slices) > 0 {
			ended.cause = merge.ErrSlicesChanged
		}
		return ended
	case !merge.SameSlices(was.Slices, d.Slices):
		return grantsChanged()
	case len(d.Slices) > 0:
		return s.judgeSlices(d)
	case runsAs == nil:
		return nil // admit is still to come, and judges again
	case !s.sameAuthority(d.Grant(), runsAs):
		return &ending{reason: "grant ended: another grant now serves the request", code: http.StatusForbidden, remedy: runAgain}
	}
	if !d.Unconditional() {
		s.followObject(!s.isCovered(d.Options))
	}
	return nil
}

func (s *stream) judgeSlices(d *authz.Decision) *ending {
	for i := range d.Slices {
		if !s.sameAuthority(d.Slices[i].Grant, s.x.decision.Slices[i].Grant) {
			return grantsChanged()
		}
	}
	return nil
}

// sameAuthority reports whether a grant can vouch for a stream that another
// opened. A passthrough grant says only that the apiserver decides, so it
// vouches for nothing but what the apiserver allowed to that very identity.
func (s *stream) sameAuthority(now, was *authz.Grant) bool {
	if !now.Passthrough() {
		return true
	}
	a, b := now.Upstream(s.x.caller), was.Upstream(s.x.caller)
	return a.User == b.User && slices.Equal(a.Groups, b.Groups)
}

// checkCredential ends the stream if its source no longer vouches for the
// caller: a token was taken out of its file, say, or the source was removed.
func (s *stream) checkCredential() {
	x := s.x
	caller, failure := x.proxy.publisher.snapshot().verify(x.credentials)
	switch {
	case failure == nil:
		if caller.Source != x.caller.Source || caller.User != x.caller.User || !slices.Equal(caller.Groups, x.caller.Groups) {
			s.end(credentialEnded("credential changed", runAgain))
		}
	case failure.Reason == authn.ReasonUnavailable:
	case failure.Reason == authn.ReasonRevoked:
		s.end(credentialEnded("revoked: "+failure.Message, ""))
	case !x.caller.Expires.IsZero() && !time.Now().Before(x.caller.Expires):
		// No source accepts it any more, and deadline says how long it has.
	default:
		s.end(credentialEnded("credential withdrawn: "+failure.Message, ""))
	}
}

func (s *stream) end(why *ending) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.x.ctx.Err() != nil {
		return
	}
	// The client may be gone before it can be told, or be on a stream that
	// cannot tell it, and must not resume with the objects that it has.
	if errors.Is(why, merge.ErrSlicesChanged) {
		if read, err := s.x.narrowedRead(); err == nil {
			s.x.proxy.positions.Forget(read)
		}
	}
	s.cancel(why)
	// A client that has stopped reading must not keep the handler waiting.
	_ = s.x.controller().SetWriteDeadline(time.Now().Add(farewellTimeout))
	// Nor must one that has stopped sending: a transport waits for its read.
	if s.x.uploads() {
		_ = s.x.controller().SetReadDeadline(time.Now())
	}
}
