package proxy

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// A tenant may cause this many discovery lookups a second, and at once.
const lookupRate, lookupBurst = 50, 500

// tenantUsage holds each tenant's load. It outlives reloads, so that what is
// open stays counted.
type tenantUsage struct{ byName sync.Map }

type usage struct {
	tenant            string
	inFlight, streams atomic.Int64
	lookups           *rate.Limiter
	requests          atomic.Pointer[requestRate]
	// creating is held while a namespace is counted and created.
	creating *semaphore.Weighted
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
		stored, _ = t.byName.LoadOrStore(grant.Tenant(), &usage{tenant: grant.Tenant(), lookups: rate.NewLimiter(lookupRate, lookupBurst), creating: semaphore.NewWeighted(1)})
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

// takeRequest counts a request against the tenant's rate.
func (u *usage) takeRequest(limits authz.Limits) error {
	current := u.requests.Load()
	if current == nil || current.perSecond != limits.RequestsPerSecond || current.burst != limits.Burst {
		limiter := rate.NewLimiter(rate.Limit(limits.RequestsPerSecond), limits.Burst)
		u.requests.CompareAndSwap(current, &requestRate{limiter, limits.RequestsPerSecond, limits.Burst})
		current = u.requests.Load()
	}
	if current.Allow() {
		return nil
	}
	return u.refuse("its limit of %d requests a second", limits.RequestsPerSecond, "requestsPerSecond")
}

func (u *usage) checkStreams(open int64, limits authz.Limits) error {
	if open > int64(limits.Streams) {
		return u.refuse("its limit of %d open streams", limits.Streams, "streams")
	}
	return nil
}

func (u *usage) takeLookup() error {
	if u.lookups.Allow() {
		return nil
	}
	return wire.Refuse(http.StatusTooManyRequests, "tenant %q asks for too many resources that the cluster does not have; slow down", u.tenant).Retryable()
}

func (u *usage) refuse(what string, limit int, key string) error {
	return wire.Refuse(http.StatusTooManyRequests, "tenant %q is at "+what+"; slow down, or an administrator can raise its limits.%s", u.tenant, limit, key).Retryable()
}
