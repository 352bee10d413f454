package proxy

import (
	"context"
	"net/http"
	"sync/atomic"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// recordBytesPerRequest is how much of the audit log one request pays for.
const recordBytesPerRequest = 4 << 10

// resources are what the requests of one process share, and are charged for.
type resources struct {
	tenants tenantUsage
	// bodies is the memory for request bodies, and answers that for the answers
	// that no tenant is charged for.
	bodies, answers share.Pool
	pressure        *pressure
	// backends returns those that run, for their feeds.
	backends func() []*backend
}

// account is what one request has taken of the resources, until release.
type account struct {
	shared  *resources
	request *request
	// caller is nil until it has been verified.
	caller *authn.Identity
	// client is the server's own writer. connection is nil behind an embedder's listener.
	client     http.ResponseWriter
	connection *share.Connection

	// charges is empty until a tenant's rate has admitted the request.
	// firstCharge saves most requests an allocation.
	charges     []charge
	firstCharge [1]charge

	// held is the memory that holder has taken for bodies, from a pool of poolBytes.
	holder    share.Holder
	held      atomic.Int64
	poolBytes int64
	// answerBytes is what answerHolder has taken for an answer that is no tenant's.
	answerHolder share.Holder
	answerBytes  int64

	// weighedAs is the caller's name, once pressure knows the request. Pressure
	// reads writing, sets cut, and calls cancelStream if that is set.
	weighedAs    string
	writing, cut atomic.Bool
	cancelStream context.CancelCauseFunc
}

// charge is what a request holds of one tenant's streams, or of its requests in flight.
type charge struct {
	usage  *usage
	amount int64
}

// charged reports whether the request counts against a tenant.
func (a *account) charged() bool { return len(a.charges) > 0 }

// claimConnection counts the connection against the first caller that uses it.
func (a *account) claimConnection(responseHeader http.Header) error {
	if a.connection == nil || a.connection.Claimed() || a.connection.Claim(a.caller.String()) {
		return nil
	}
	responseHeader.Set("Connection", "close")
	return wire.Refuse(http.StatusTooManyRequests,
		"%s has its share of Gatehouse's connections open; close some, or an administrator can raise limits.connections and the memory limit", a.caller).Retryable()
}

// charge counts the request against its tenant, and a narrowed read against
// every tenant that it has a slice of. With a refusal it returns the grant
// whose tenant has no room.
func (a *account) charge(d *decision, maxBodyBytes int64) (full *authz.Grant, err error) {
	a.charges = a.firstCharge[:0]
	// One body of the largest size must fit a caller's share, whatever that size is.
	a.poolBytes = max(heldBytes, 4*maxBodyBytes)
	a.holder.Group = d.Grant().Tenant()

	parts := []tenantSlices{{d.Grant(), 1}}
	if len(d.Slices) > 0 {
		parts = slicesByTenant(d.Slices)
	}
	if len(parts) > 1 {
		a.holder.Group = a.caller.String()
	}
	for _, part := range parts {
		if err := a.chargeTenant(part.grant); err != nil {
			return part.grant, err
		}
	}
	return nil, nil
}

// payer names whose share of memory the request takes: its tenant's or, if it
// spans several, the caller's own, so that no one tenant pays for all of them.
func (a *account) payer() string { return a.holder.Group }

// tenantSlices is how many slices of a read are one tenant's.
type tenantSlices struct {
	grant  *authz.Grant
	slices int64
}

func slicesByTenant(all []authz.Slice) (parts []tenantSlices) {
	positions := map[string]int{}
	for i := range all {
		grant := all[i].Grant
		position, seen := positions[grant.Tenant()]
		if !seen {
			position = len(parts)
			positions[grant.Tenant()] = position
			parts = append(parts, tenantSlices{grant: grant})
		}
		parts[position].slices++
	}
	return parts
}

func (a *account) chargeTenant(grant *authz.Grant) error {
	u, limits := a.shared.tenants.of(grant), grant.Limits()
	if err := a.shared.pressure.admit(u, a.caller); err != nil {
		return err
	}
	if err := u.takeRequest(limits); err != nil {
		return err
	}
	if !a.request.streaming() {
		a.charges = append(a.charges, charge{u, 1})
		inFlight := u.inFlight.Add(1)
		if inFlight > int64(limits.InFlight) {
			return u.refuse("its limit of %d requests in flight", limits.InFlight, "inFlight")
		}
		return nil
	}
	a.charges = append(a.charges, charge{u, 1})
	open := u.streams.Add(1)
	if open <= int64(limits.Streams) {
		return nil
	}
	for _, b := range a.shared.backends() {
		if b.name == grant.Cluster() {
			b.merger.Feeds.CloseUnread(u.tenant)
		}
	}
	return u.checkStreams(u.streams.Load(), limits)
}

// chargeFeed counts a feed's upstream watches against the tenants that open it.
// The client that opens it has paid for one in each already.
func (r *resources) chargeFeed(slices []authz.Slice, shared bool) (release func(), err error) {
	var charges []charge
	release = func() {
		for _, c := range charges {
			c.usage.streams.Add(-c.amount)
		}
	}
	for i, part := range slicesByTenant(slices) {
		c := charge{r.tenants.of(part.grant), part.slices - 1}
		if shared {
			c.amount = 0
		}
		if i == 0 {
			c.amount = max(c.amount, 1) // a feed outlives its client, so none is free
		}
		charges = append(charges, c)
		open := c.usage.streams.Add(c.amount)
		if err := c.usage.checkStreams(open, part.grant.Limits()); err != nil {
			release()
			return nil, err
		}
	}
	return release, nil
}

// chargeLongRecord counts a request with a long URL as several, so that a
// tenant's request rate also bounds what it writes to the audit log.
func (a *account) chargeLongRecord(size int) {
	extra := size / recordBytesPerRequest
	if extra == 0 || !a.charged() {
		return
	}
	requests := a.charges[0].usage.requests.Load()
	for range extra {
		requests.Reserve() // singly, since the burst may be smaller than extra
	}
}

func (a *account) release() {
	a.unweigh()
	a.keepOnly(0)
	if a.answerBytes > 0 {
		a.shared.answers.Give(a.answerHolder, a.answerBytes)
	}
	for _, c := range a.charges {
		if a.request.streaming() {
			c.usage.streams.Add(-c.amount)
		} else {
			c.usage.inFlight.Add(-c.amount)
		}
	}
}
