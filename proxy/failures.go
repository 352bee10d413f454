package proxy

import (
	"net/netip"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/share"
)

// maxFailingAddresses bounds the addresses whose failures are counted.
const maxFailingAddresses = 10000

// failureLimiter counts failed authentications by address. It never turns a
// good credential away, so a neighbour behind the same address loses nothing.
type failureLimiter struct {
	mu        sync.Mutex
	byAddress *simplelru.LRU[netip.Prefix, *rate.Limiter]
}

func newFailureLimiter() *failureLimiter {
	byAddress, _ := simplelru.NewLRU[netip.Prefix, *rate.Limiter](maxFailingAddresses, nil) // fails only for a size below one
	return &failureLimiter{byAddress: byAddress}
}

func (f *failureLimiter) allow(addr netip.Addr, perMinute int) bool {
	key := share.Network(addr)
	f.mu.Lock()
	defer f.mu.Unlock()
	limiter, ok := f.byAddress.Get(key)
	if !ok || limiter.Burst() != perMinute {
		limiter = rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)
		f.byAddress.Add(key, limiter)
	}
	return limiter.Allow()
}
