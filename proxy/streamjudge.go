package proxy

import (
	"net/http"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/merge"
)

// deadline is when the caller's credential stops carrying the stream. Clients
// resume a watch by themselves, but not a shell.
func (s *stream) deadline(current *snapshot) time.Time {
	expires := s.caller.Expires
	if expires.IsZero() || s.request.isWatch() {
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
	s.judgedBy.Store(current.Policy)
	s.due = next
	switch {
	case s.closed || next.IsZero():
	case s.timer == nil:
		s.timer = time.AfterFunc(time.Until(next), s.checkGrant)
	default:
		s.timer.Reset(time.Until(next))
	}
}

// isDue reports whether the stream's timer has fired, or is about to.
func (s *stream) isDue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return hasPassed(s.due, time.Now())
}

// checkGrant ends the stream unless it would be admitted now. It never blocks.
func (s *stream) checkGrant() {
	for {
		current, now := s.backend.publisher.snapshot(), time.Now()
		d := s.decide(current, now)
		if ended := s.judge(current, &d, now); ended != nil {
			s.end(ended)
			return
		}
		s.noteApprovals(&d)
		s.schedule(current, d.Until)
		// Of two judgements at once, the one by the older snapshot must not
		// have the last word on the timer.
		if current == s.backend.publisher.snapshot() {
			return
		}
	}
}

// decide leaves out the passthrough grants that would hide the stream's own. A
// watch is ended for a new one, so that its client gets what that may add.
func (s *stream) decide(current *snapshot, now time.Time) authz.Decision {
	skip := inTenants(s.decision.refusedTenants)
	if runsAs := s.runsAs(); runsAs != nil && !s.request.isWatch() {
		skip = func(grant *authz.Grant) bool { return !s.sameAuthority(grant, runsAs) }
	}
	d := current.Policy.DecideWithout(s.caller.Identity, s.request.Request, now, skip)
	if d.Verdict != authz.Allow {
		// The stream ends either way, but its reason must count every grant.
		return current.Policy.Decide(s.caller.Identity, s.request.Request, now)
	}
	return d
}

func (s *stream) judge(current *snapshot, d *authz.Decision, now time.Time) *ending {
	was := s.decision
	deadline, runsAs := s.deadline(current), s.runsAs()
	switch {
	case current.revoked(s.caller.Identity):
		return credentialEnded("revoked", "ask an administrator")
	case s.backend.dropped.Load():
		return &ending{reason: "the cluster has been removed, or has another server or CA", code: http.StatusServiceUnavailable, remedy: runAgain}
	case hasPassed(deadline, now):
		return credentialEnded("credential expired", runAgain)
	case d.Verdict != authz.Allow:
		ended := accessEnded("grant ended: " + d.Reason)
		if len(was.Slices) > 0 {
			ended.cause = merge.ErrSlicesChanged
		}
		return ended
	case s.escapesRecording(d):
		return &ending{reason: "the caller's shells must now be recorded", code: http.StatusForbidden, remedy: runAgain}
	case !merge.SameSlices(was.Slices, d.Slices):
		return grantsChanged()
	case s.shared != current.Policy.SharesWatch(&s.request.Request, d):
		return grantsChanged() // one source cannot resume from what the other has sent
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
		if !s.sameAuthority(d.Slices[i].Grant, s.decision.Slices[i].Grant) {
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
	return sameIdentity(now.Upstream(s.caller.Identity), was.Upstream(s.caller.Identity))
}

// checkCredential ends the stream if its source no longer vouches for the
// caller: a token was taken out of its file, say, or the source was removed.
func (s *stream) checkCredential() {
	caller, failure := s.proxy.publisher.snapshot().verify(s.caller.credentials)
	switch {
	case failure == nil:
		if caller.Source != s.caller.Source || caller.User != s.caller.User || !slices.Equal(caller.Groups, s.caller.Groups) {
			s.end(credentialEnded("credential changed", runAgain))
		}
	case failure.Reason == authn.ReasonUnavailable:
	case failure.Reason == authn.ReasonRevoked:
		s.end(credentialEnded("revoked: "+failure.Message, ""))
	case hasPassed(s.caller.Expires, time.Now()):
		// No source accepts it any more, and deadline says how long it has.
	default:
		s.end(credentialEnded("credential withdrawn: "+failure.Message, ""))
	}
}
