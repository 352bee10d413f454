package server

import (
	"context"
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"testing"
)

func TestTheHeapFloorYieldsToTheMemoryLimit(t *testing.T) {
	t.Setenv("GOGC", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	// headroom returns how much may be allocated before the next collection.
	headroom := func() int64 {
		runtime.GC()
		once, cancel := context.WithCancel(t.Context())
		cancel()
		keepHeapFloor(once)
		sizes := []runtimemetrics.Sample{{Name: "/gc/heap/goal:bytes"}, {Name: "/gc/heap/live:bytes"}}
		runtimemetrics.Read(sizes)
		return int64(sizes[0].Value.Uint64() - sizes[1].Value.Uint64())
	}
	if got := headroom(); got < heapFloor/2 {
		t.Fatalf("without a limit the heap may grow by only %d bytes", got)
	}
	debug.SetMemoryLimit(heapFloor / 4)
	if got := headroom(); got > heapFloor/4 {
		t.Errorf("under a limit of %d bytes the heap may grow by %d", heapFloor/4, got)
	}
}

func TestTheHeapMayGrowByItsFloorOrByHalf(t *testing.T) {
	for live := uint64(4 << 20); live < 200<<20; live += 1 << 20 {
		headroom, promised := live*uint64(gcPercent(live))/100, max(heapFloor, live/2)
		if headroom < promised || headroom > promised+live/10 {
			t.Errorf("with %d MiB live, it may grow by %d MiB", live>>20, headroom>>20)
		}
	}
}
