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
