package access

import (
	"cmp"
	"context"
	"errors"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/approvals"
)

const (
	// lapseInterval is how often open cases are looked at. The proxy does not wait
	// for that: it knows each approval's end, the policy and the revocations.
	lapseInterval = 2 * time.Second
	// policyLag is how long another replica may have a policy that this one has yet to load.
	policyLag = 5 * time.Minute
)

// The notes of what Gatehouse ends by itself.
const (
	noteTimeUp     = "its time was up"
	noteRevoked    = "the requester was revoked"
	noteIneligible = "the policy no longer offers this to the requester"
)

// offersOf returns the members that the case could open, or has opened.
func offersOf(policy *authz.Policy, c approvals.Case, now time.Time) []authz.Offer {
	keys := c.Offers
	if c.Answer != nil && c.Answer.Verdict == protocol.AccessApproved {
		keys = c.Answer.Offers
	}
	return policy.Offers(keys, c.Duration, now)
}

// lacksEnd reports whether a record has still to be written if the case lapses.
func (c *known) lacksEnd(now time.Time) bool {
	wasApproved := c.Answer != nil && c.Answer.Verdict == protocol.AccessApproved
	return c.Open(now) || (wasApproved && c.End == nil)
}

// noteLapse makes an end final, so that lifting a revocation or putting a member
// back does not bring an approval back with it.
func (d *Desk) noteLapse(c *known, now time.Time) {
	if c.lapsed != "" || !c.lacksEnd(now) {
		return
	}
	policy, _ := d.Current()
	switch {
	case !c.Open(now):
		c.lapsed = noteTimeUp
	case d.Revoked(c.Requester.Identity()):
		c.lapsed = noteRevoked
	case policy == nil, policy.IsUnconfirmed(c.Tenant):
	case len(offersOf(policy, c.Case, now)) > 0:
		c.wasEligible = true
	case c.wasEligible:
		c.lapsed = noteIneligible
	case c.unknownSince.IsZero():
		c.unknownSince = now
	case now.Sub(c.unknownSince) > policyLag:
		c.lapsed = noteIneligible
	}
}

// closeLapsed stores the ends that this replica notices, until ctx ends.
func (d *Desk) closeLapsed(ctx context.Context) {
	author, failing := audit.ProcessOwner(), false
	for {
		lapsed, anyOpen := d.lapsedCases()
		var err error
		for _, c := range lapsed {
			err = cmp.Or(d.closeLapsedCase(ctx, author, c), err)
		}
		if err != nil && !failing && ctx.Err() == nil {
			d.Logger.Warn("cannot store the end of a request for access; trying again", "error", err)
		}
		failing = err != nil
		// Its own reading wakes the loop, so after a failure only the timer may.
		woken, again := d.woken, time.After(lapseInterval)
		if failing {
			woken = nil
		} else if !anyOpen {
			again = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-woken:
		case <-again:
			d.Recheck()
		}
	}
}

// lapsedCases returns those that have lapsed, or may have been deleted.
func (d *Desk) lapsedCases() (lapsed []known, anyOpen bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	for _, c := range d.cases {
		if !c.lacksEnd(now) {
			continue
		}
		anyOpen = true
		if c.lapsed != "" || c.missed {
			lapsed = append(lapsed, *c)
		}
	}
	return lapsed, anyOpen
}

// closeLapsedCase reads the case first, since another replica may have closed it.
func (d *Desk) closeLapsedCase(ctx context.Context, author audit.Author, c known) error {
	var err error
	c.Case, err = d.get(ctx, c.ID)
	if errors.Is(err, state.ErrNotFound) {
		return nil
	}
	if err != nil || c.lapsed == "" || !c.lacksEnd(time.Now()) {
		return err
	}
	_, err = d.close(ctx, author, approvals.Person{}, c.Case, c.lapsed)
	return err
}
