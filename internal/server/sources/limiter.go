package sources

import (
	"sync"
	"time"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/digest"
)

const limiterSize = 16384

// limiter is a token bucket for each of the most recently charged keys.
type limiter struct {
	every time.Duration
	burst int

	mu      sync.Mutex
	buckets *digest.Cache[*rate.Limiter]
}

func newLimiter(every time.Duration, burst int) *limiter {
	return &limiter{every: every, burst: burst, buckets: digest.NewCache[*rate.Limiter](limiterSize)}
}

// wait returns how long it is until key may be charged again.
func (l *limiter) wait(key string) time.Duration {
	bucket, ok := l.buckets.Get(digest.Of(key))
	if !ok {
		return 0
	}
	return max(0, time.Duration((1-bucket.Tokens())*float64(l.every)))
}

// charge takes a token for key, into debt if need be.
func (l *limiter) charge(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sum := digest.Of(key)
	bucket, ok := l.buckets.Get(sum)
	if !ok {
		bucket = rate.NewLimiter(rate.Every(l.every), l.burst)
		l.buckets.Add(sum, bucket)
	}
	bucket.Reserve()
}
