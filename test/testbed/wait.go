package testbed

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Patience bounds every wait. It is long because a loaded machine is slow, and
// a passing test never spends it.
const Patience = 90 * time.Second

// Await polls condition until it returns nil, and after [Patience] returns its last error.
func Await(condition func() error) error {
	return awaitUnless(nil, condition)
}

// Eventually is [Await] for tests.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	Check(t, Await(condition))
}

// Check stops the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Receive returns the next value from c, or stops the test after [Patience].
func Receive[T any](t testing.TB, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(Patience):
		t.Fatalf("received nothing in %s", Patience)
	}
	return value
}

// Repeat calls step in the background, with a pause between calls, until stop is
// called or the test ends. An error fails the test and ends the calls.
func Repeat(t testing.TB, pause time.Duration, step func() error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			err := step()
			if err != nil && t.Context().Err() == nil {
				t.Errorf("a repeated step failed: %v", err)
				cancel()
			}
		}, pause)
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// awaitUnless gives up early once ended is closed.
func awaitUnless(ended <-chan struct{}, condition func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := condition()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", Patience, err)
		}
		select {
		case <-ended:
			if err := condition(); err != nil {
				return fmt.Errorf("ended early: %w", err)
			}
			return nil
		case <-time.After(pause):
		}
	}
}
