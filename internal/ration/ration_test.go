package ration

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyChargeGoesIntoDebt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := NewLimiter(time.Second, 2)
		for i := range 5 {
			limiter.Charge("charged")
			if allowed := limiter.Allow("asked"); allowed != (i < 2) {
				t.Errorf("attempt %d is allowed: %t", i, allowed)
			}
		}
		for key, want := range map[string]time.Duration{"charged": 4 * time.Second, "asked": time.Second, "new": 0} {
			if got := limiter.Wait(key); got != want {
				t.Errorf("%s waits %s, want %s", key, got, want)
			}
		}
	})
}
