package proxy

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// objectTimeout is how long a stream that has lost its rule stays open while
// its object is read, to see whether another rule admits it.
const objectTimeout = 5 * time.Second

// isCovered reports whether one of the options allows all that the stream's own did.
func (s *stream) isCovered(options []authz.Option) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(options, func(o authz.Option) bool { return o.Covers(s.option) })
}

// followObject keeps judging a stream that only its object can settle: at an
// interval, since the object can change, and at once if its rule has gone.
func (s *stream) followObject(atOnce bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if s.ruleGone == nil {
		s.ruleGone = make(chan struct{}, 1)
		s.following.Go(s.checkObjectUntilClosed)
	}
	if atOnce {
		select {
		case s.ruleGone <- struct{}{}:
		default:
		}
	}
}

func (s *stream) checkObjectUntilClosed() {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.ruleGone:
		case <-ticker.C:
		}
		s.checkObject()
	}
}

// checkObject judges the object as it would for a new request.
func (s *stream) checkObject() {
	d := s.decide(s.backend.publisher.snapshot(), time.Now())
	if d.Verdict != authz.Allow || d.Unconditional() {
		return // checkGrant settles these
	}
	ctx, cancel := context.WithTimeout(s.ctx, objectTimeout)
	defer cancel()
	option, err := s.parent.Admit(ctx, d.Options)
	s.parent.Release()
	refusal, _ := errors.AsType[*wire.Refusal](err)
	switch {
	case err == nil:
		s.mu.Lock()
		s.option = option
		s.mu.Unlock()
	case refusal != nil && refusal.Code == http.StatusForbidden:
		s.end(accessEnded("grant ended: " + refusal.Message))
	case refusal != nil && refusal.Denied:
		s.end(accessEnded("grant ended: no rule of the caller's covers the object any more"))
	case !s.isCovered(d.Options):
		// Only a stream that still has its rule outlasts an outage, or its object.
		s.end(accessEnded("grant ended: the rule that admitted the stream is gone, and its object could not be read for another"))
	}
}
