package server

import (
	"context"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
)

const (
	// heapFloor is how large the heap may grow before any collection. A proxy
	// keeps little and allocates fast, so with Go's floor of 4 MiB it would
	// collect hundreds of times a second.
	heapFloor = 32 << 20
	// Go's own floor grows with GOGC, so this percentage gives heapFloor.
	maxGCPercent = 100 * heapFloor / (4 << 20)
	// minGCPercent holds once much is live, which is mostly idle watches.
	minGCPercent = 50
)

// keepHeapFloor sets the collector's percentage after each collection, until
// ctx ends. The runtime still honours GOMEMLIMIT, and GOGC turns this off.
func keepHeapFloor(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	collected := make(chan struct{}, 1)
	sizes := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}, {Name: "/gc/scan/globals:bytes"}}
	for current := 0; ; {
		runtimemetrics.Read(sizes)
		live := sizes[0].Value.Uint64() + sizes[1].Value.Uint64() + sizes[2].Value.Uint64()
		if percent := gcPercent(live); percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
		runtime.AddCleanup(new([64]byte), func(signal chan struct{}) { signal <- struct{}{} }, collected)
		select {
		case <-ctx.Done():
			return
		case <-collected:
		}
	}
}

// gcPercent lets heapFloor be allocated between two collections. It moves in
// steps, since each change briefly stops the program.
func gcPercent(live uint64) int {
	const step = 10
	exact := 100 * heapFloor / float64(max(live, 1))
	percent := math.Ceil(exact/step) * step
	return int(min(max(percent, minGCPercent), maxGCPercent))
}
