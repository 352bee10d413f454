package enroll

import (
	"context"
	"errors"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// shortestSafeLifetime leaves time, in the half that remains after a renewal,
// for the kubelet to refresh a Secret's volume and for client-go, which looks
// at certificate files every five minutes, to notice.
const shortestSafeLifetime = 15 * time.Minute

// Keep enrolls or resumes, and then renews the credential until ctx ends. It
// outlasts outages and refusals, and fails only once the credential has expired.
func Keep(ctx context.Context, options Options) error {
	m, err := open(ctx, options)
	if err != nil {
		return err
	}
	if err := m.start(ctx); err != nil {
		return err
	}
	m.Logger.Info("enrolled", "user", m.current.User, "expires", m.current.Expires, "store", m.Store.String())
	// The two ends of the lifetime come from two clocks, a request apart.
	if m.current.lifetime().Round(time.Minute) < shortestSafeLifetime {
		m.Logger.Warn("the credential may expire before client-go reloads it; raise credentials.enrollmentLifetime to 15m or more",
			"lifetime", m.current.lifetime().Round(time.Second).String())
	}
	for m.awaitRenewal(ctx) {
		if err := m.renewPatiently(ctx); err != nil {
			return err
		}
	}
	return nil
}

// awaitRenewal follows rotations until the credential is due, or one of them
// asks for a new credential. It reports whether ctx is still live.
func (m *machine) awaitRenewal(ctx context.Context) bool {
	// Jitter keeps machines that enrolled together from renewing together.
	renewAfter := wait.Jitter(m.current.lifetime()*2/5, 0.25)
	pause := min(followEvery, max(time.Second, m.current.lifetime()/20))
	for {
		renew, err := m.follow(ctx)
		if err != nil && ctx.Err() == nil {
			m.Logger.Warn("cannot follow a rotation of the server's CA; trying again", "error", err)
		}
		next := time.Now().Add(wait.Jitter(pause*3/4, 1.0/3))
		due := m.current.Issued.Add(renewAfter)
		if renew {
			// Replicas may disagree for a moment, which must not cause a tight loop.
			due = m.current.Issued.Add(time.Second)
		}
		if due.Before(next) {
			return sleepUntil(ctx, due)
		}
		if !sleepUntil(ctx, next) {
			return false
		}
	}
}

// start prefers a new join token, but a stale one that was left in a
// Deployment must not stop the renewal of a good credential.
func (m *machine) start(ctx context.Context) error {
	if !m.hasNewJoinToken() {
		return m.resume(ctx)
	}
	stored := m.current
	err := m.join(ctx)
	canFallBack := stored != nil && m.current == stored
	if err == nil || !canFallBack {
		return err
	}
	if resumeErr := m.resume(ctx); resumeErr != nil {
		return err
	}
	m.Logger.Warn("the join token did not work; resuming the stored enrollment", "error", err)
	return nil
}

func (m *machine) renewPatiently(ctx context.Context) error {
	if m.adoptStored(ctx) {
		return nil
	}
	longest := min(time.Minute, max(time.Second, m.current.lifetime()/20))
	backoff := wait.Backoff{Duration: longest / 16, Factor: 2, Jitter: 0.25, Cap: longest, Steps: math.MaxInt}
	renewed := false
	for {
		var err error
		if !renewed {
			err = m.renew(ctx)
			renewed = err == nil
		}
		// If only the store is failing, keep the chain of renewals alive in memory.
		if renewed {
			err = m.save(ctx)
			if err == nil {
				m.Logger.Info("renewed", "user", m.current.User, "expires", m.current.Expires)
			}
			renewed = time.Until(m.current.Expires) > m.current.lifetime()/2
		}
		switch {
		case m.current.expired() && err == nil:
			return errors.New("the new credential has already expired by this machine's clock; correct the clock")
		case err == nil, m.adoptStored(ctx):
			return nil
		case m.current.expired():
			return errors.Join(err, m.expiredError())
		}
		if ctx.Err() == nil {
			m.Logger.Warn("renewal failed; trying again", "error", err, "expires", m.current.Expires)
		}
		if !sleepUntil(ctx, time.Now().Add(backoff.Step())) {
			return nil
		}
	}
}

// adoptStored takes over a newer credential that another replica, or a new
// enrollment by hand, has stored, so that it is not overwritten.
func (m *machine) adoptStored(ctx context.Context) bool {
	stored, err := m.Store.load(ctx)
	if err != nil || stored == nil || stored.Server != m.server.URL || !stored.Issued.After(m.current.Issued) {
		return false
	}
	return m.use(stored) == nil
}

// sleepUntil goes by the wall clock, which timers lose track of while a
// machine is suspended. It reports whether ctx is still live.
func sleepUntil(ctx context.Context, deadline time.Time) bool {
	deadline = deadline.Round(0)
	for ctx.Err() == nil && time.Now().Before(deadline) {
		select {
		case <-ctx.Done():
		case <-time.After(min(time.Until(deadline), time.Minute)):
		}
	}
	return ctx.Err() == nil
}
