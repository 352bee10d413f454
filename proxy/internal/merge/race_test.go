//go:build race

package merge

import (
	"runtime"
	"testing"
)

// The race detector makes a history ten times as slow, so `make test` runs all of them without it.
const histories = allHistories / 10

// In Go 1.26 a bubble's timers share one context in the race detector, which can
// crash if two threads run them at once. It finds races on one thread too.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1)
	m.Run()
}
