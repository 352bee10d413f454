package proxy

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// A tenant may cause this many discovery lookups a second, and at once.
	lookupRate, lookupBurst = 50, 500
	// recordBytesPerRequest is how much of the audit log one request pays for.
	recordBytesPerRequest = 4 << 10
)

// charge is what a request holds of one tenant's streams, or of its requests in flight.
type charge struct {
	usage  *usage
	amount int64
}

// limit charges the request until release. A narrowed read counts in every
// tenant that it has a slice of.
func (x *exchange) limit() error {
	x.charges = x.firstCharge[:0]
	if len(x.decision.Slices) == 0 {
		if err := x.chargeTenant(x.grant, 1); err != nil {
			return err
		}
	}
	for _, part := range slicesByTenant(x.decision.Slices) {
		if err := x.chargeTenant(part.grant, part.slices); err != nil {
			x.runAs(part.grant) // so that the record and the metric name the tenant at its limit
			return err
		}
	}
	if x.streaming() {
		x.openStream()
		x.weigh()
	}
	return nil
}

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

func (x *exchange) chargeTenant(grant *authz.Grant, sliceCount int64) error {
	u, limits := x.proxy.tenants.of(grant), grant.Limits()
	if u.shed.Load() {
		return errShed(u.tenant)
	}
	if err := x.refuseShedCaller(); err != nil {
		return err
	}
	if !u.allowRequest(limits) {
		return u.refuse("its limit of %d requests a second", limits.RequestsPerSecond, "requestsPerSecond")
	}
	if !x.streaming() {
		x.charges = append(x.charges, charge{u, 1})
		if u.inFlight.Add(1) > int64(limits.InFlight) {
			return u.refuse("its limit of %d requests in flight", limits.InFlight, "inFlight")
		}
		return nil
	}
	// A merged watch holds a stream upstream for each slice.
	x.charges = append(x.charges, charge{u, sliceCount})
	if u.streams.Add(sliceCount) > int64(limits.Streams) {
		return u.refuse("its limit of %d open streams", limits.Streams, "streams")
	}
	return nil
}

// chargeLongRecord counts a request with a long URL as several, so that a
// tenant's request rate also bounds what it writes to the audit log.
func (x *exchange) chargeLongRecord() {
	extra := x.record.Size() / recordBytesPerRequest
	if extra == 0 || len(x.charges) == 0 {
		return
	}
	requests := x.charges[0].usage.requests.Load()
	for range extra {
		requests.Reserve() // singly, since the burst may be smaller than extra
	}
}

func (x *exchange) release() {
	x.unweigh()
	x.keepOnly(0)
	x.releaseAnswer()
	for _, c := range x.charges {
		if x.streaming() {
			c.usage.streams.Add(-c.amount)
		} else {
			c.usage.inFlight.Add(-c.amount)
		}
	}
}

// tenantUsage holds each tenant's load. It outlives reloads, so that what is
// open stays counted.
type tenantUsage struct{ byName sync.Map }

type usage struct {
	tenant            string
	inFlight, streams atomic.Int64
	lookups           *rate.Limiter
	requests          atomic.Pointer[requestRate]
	// shed is set while memory is short and the tenant is among the heaviest.
	shed atomic.Bool
}

type requestRate struct {
	*rate.Limiter
	perSecond, burst int
}

func (t *tenantUsage) of(grant *authz.Grant) *usage {
	stored, ok := t.byName.Load(grant.Tenant())
	if !ok {
		stored, _ = t.byName.LoadOrStore(grant.Tenant(), &usage{tenant: grant.Tenant(), lookups: rate.NewLimiter(lookupRate, lookupBurst)})
	}
	u, _ := stored.(*usage)
	return u
}

func (t *tenantUsage) all(yield func(*usage) bool) {
	for _, stored := range t.byName.Range {
		u, _ := stored.(*usage)
		if !yield(u) {
			return
		}
	}
}

// shed turns away the named tenants' new requests, and no other's.
func (t *tenantUsage) shed(names []string) {
	for u := range t.all {
		u.shed.Store(slices.Contains(names, u.tenant))
	}
}

// keepOnly forgets the tenants that are not among the sorted names, and returns them.
func (t *tenantUsage) keepOnly(names []string) (removed []string) {
	for key := range t.byName.Range {
		name, _ := key.(string)
		if _, kept := slices.BinarySearch(names, name); !kept {
			t.byName.Delete(key)
			removed = append(removed, name)
		}
	}
	return removed
}

func (u *usage) allowRequest(limits authz.Limits) bool {
	current := u.requests.Load()
	if current == nil || current.perSecond != limits.RequestsPerSecond || current.burst != limits.Burst {
		u.requests.CompareAndSwap(current, &requestRate{rate.NewLimiter(rate.Limit(limits.RequestsPerSecond), limits.Burst), limits.RequestsPerSecond, limits.Burst})
		current = u.requests.Load()
	}
	return current.Allow()
}

func (u *usage) allowLookup(now time.Time) error {
	if u.lookups.AllowN(now, 1) {
		return nil
	}
	return wire.Refuse(http.StatusTooManyRequests, "tenant %q asks for too many resources that the cluster does not have; slow down", u.tenant).Retryable()
}

func (u *usage) refuse(what string, limit int, key string) error {
	return wire.Refuse(http.StatusTooManyRequests, "tenant %q is at "+what+"; slow down, or an administrator can raise its limits.%s", u.tenant, limit, key).Retryable()
}
