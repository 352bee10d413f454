package access

import (
	"context"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/internal/state/approvals"
)

// These bound the state, and how much anybody can make the approvers read.
// Replicas that race can each admit that many.
const (
	maxPendingPerCaller = 10
	maxDailyPerCaller   = 100
	dailyPerTenant      = 1000
)

// tenantAllowance is how many requests a tenant may have had in a day, for a caller
// who made some of them to make another. Past dailyPerTenant there are as many
// again, of which a caller can reach more the less it has asked.
func tenantAllowance(own int) int { return dailyPerTenant + dailyPerTenant/(own+1) }

// Caller is who uses the desk.
type Caller struct {
	*authn.Identity
	// Author is the same caller, for the audit log.
	Author audit.Author
}

// Request stores a new request, and tells the approvers.
func (d *Desk) Request(ctx context.Context, caller Caller, ask protocol.AccessAsk) (protocol.AccessRequest, error) {
	ask.Reason = strings.TrimSpace(ask.Reason)
	if err := authn.CheckName(ask.Reason); err != nil {
		return protocol.AccessRequest{}, refusal.New(http.StatusBadRequest, "the reason %v; give one short line", err)
	}
	policy, spec := d.Current()
	offers := policy.OffersTo(caller.Identity, time.Now())
	keys, err := offerKeys(offers, caller, ask)
	if err != nil {
		return protocol.AccessRequest{}, err
	}

	// The state is read before the turn, so that refused calls hold up no other.
	if err := d.Load(ctx); err != nil {
		return protocol.AccessRequest{}, errState(err)
	}
	select {
	case d.asking <- struct{}{}:
		defer func() { <-d.asking }()
	case <-ctx.Done():
		return protocol.AccessRequest{}, errState(ctx.Err())
	}
	if err := d.checkBounds(caller, ask.Tenant); err != nil {
		return protocol.AccessRequest{}, err
	}
	now := time.Now().UTC()
	offer := offers[slices.IndexFunc(offers, func(o authz.Offer) bool { return o.Key == keys[0] })]
	c := approvals.Case{Request: approvals.Request{
		ID: approvals.NewID(), Requester: approvals.PersonOf(caller.Identity), Cluster: offer.Grant.Cluster(), Tenant: ask.Tenant, Profile: ask.Profile,
		Duration: ask.Duration(), Reason: ask.Reason, Offers: keys, Created: now, AnswerBy: now.Add(spec.AccessRequests.ExpireAfter),
	}}
	if err := d.write(ctx, caller.Author, "request", c, c.Request); err != nil {
		return protocol.AccessRequest{}, errState(err)
	}
	return d.announce(c), nil
}

// offerKeys returns the members that give what is asked for. Its refusals speak
// only of the caller's own offers.
func offerKeys(offers []authz.Offer, caller Caller, ask protocol.AccessAsk) ([]string, error) {
	if ask.Seconds <= 0 || ask.Seconds > int64(math.MaxInt64/time.Second) {
		return nil, refusal.New(http.StatusBadRequest, "the duration must be at least 1s, and within the member's maxDuration")
	}
	var keys, others []string
	var longest time.Duration
	for _, o := range offers {
		if o.Grant.Tenant() != ask.Tenant || o.Grant.Profile() != ask.Profile {
			others = append(others, protocol.AccessAsk{Tenant: o.Grant.Tenant(), Profile: o.Grant.Profile()}.Grant())
			continue
		}
		longest = max(longest, o.MaxDuration)
		if ask.Duration() <= o.MaxDuration {
			keys = append(keys, o.Key)
		}
	}
	switch {
	case len(keys) > 0:
		return slices.Compact(slices.Sorted(slices.Values(keys))), nil
	case longest > 0:
		return nil, refusal.New(http.StatusForbidden, "%s can be had for at most %s (its maxDuration); ask for less", ask.Grant(), protocol.ShortDuration(longest))
	case len(others) > 0:
		return nil, refusal.New(http.StatusForbidden, "%s cannot ask for profile %.100q in tenant %.100q; it can ask for %s", caller, ask.Profile, ask.Tenant, strings.Join(slices.Compact(others), ", or "))
	}
	return nil, refusal.New(http.StatusForbidden, "%s cannot ask for any access, since no member with onRequest matches it", caller)
}

func (d *Desk) checkBounds(caller Caller, tenant string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	var pending, ownToday, tenantsToday, ownInTenant int
	for _, c := range d.cases {
		isOwn, isRecent := c.Requester.Is(caller.Identity), now.Sub(c.Created) < 24*time.Hour
		if isOwn && c.Status(now) == protocol.AccessPending {
			pending++
		}
		if isOwn && isRecent {
			ownToday++
		}
		if c.Tenant == tenant && isRecent {
			tenantsToday++
		}
		if c.Tenant == tenant && isRecent && isOwn {
			ownInTenant++
		}
	}
	switch {
	case pending >= maxPendingPerCaller:
		return errBound("%s has %d pending requests, which is the limit; withdraw one with `gatehouse access end ID`", caller, pending)
	case ownToday >= maxDailyPerCaller:
		return errBound("%s has made %d requests in 24 hours, which is the limit; try again later", caller, ownToday)
	case tenantsToday >= tenantAllowance(ownInTenant):
		return errBound("tenant %q has had %d requests in 24 hours, which is the limit for a caller who made %d of them; try again later", tenant, tenantsToday, ownInTenant)
	}
	return nil
}

func errBound(format string, args ...any) error {
	bound := refusal.New(http.StatusTooManyRequests, format, args...)
	bound.RetryAfter = time.Minute
	return bound
}
