// Package ration keeps one caller from spending what is meant for all.
//
// It trusts the keys that it is given to tell callers apart, and guarantees that
// its memory is bounded however many there are.
package ration

import (
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/share"
)

const size = 16384

// Limiter is a token bucket for each of the most recently charged keys.
type Limiter struct {
	every time.Duration
	burst int

	mu      sync.Mutex
	buckets *digest.Cache[*rate.Limiter]
}

// NewLimiter returns a Limiter that allows each key a burst, and then one charge at an interval.
func NewLimiter(every time.Duration, burst int) *Limiter {
	return &Limiter{every: every, burst: burst, buckets: digest.NewCache[*rate.Limiter](size)}
}

// Wait returns how long it is until key may be charged again.
func (l *Limiter) Wait(key string) time.Duration {
	bucket, ok := l.buckets.Get(digest.Of(key))
	if !ok {
		return 0
	}
	return max(0, time.Duration((1-bucket.Tokens())*float64(l.every)))
}

// Charge takes a token for key, into debt if need be.
func (l *Limiter) Charge(key string) { l.bucket(key).Reserve() }

// Allow takes a token for key if it has one, and reports whether it did.
func (l *Limiter) Allow(key string) bool { return l.bucket(key).Allow() }

func (l *Limiter) bucket(key string) *rate.Limiter {
	l.mu.Lock()
	defer l.mu.Unlock()
	sum := digest.Of(key)
	bucket, ok := l.buckets.Get(sum)
	if !ok {
		bucket = rate.NewLimiter(rate.Every(l.every), l.burst)
		l.buckets.Add(sum, bucket)
	}
	return bucket
}

// NetworkOf returns a key for an address, to which a user can be appended.
func NetworkOf(address netip.Addr) string {
	return share.Network(address).String() + " "
}
