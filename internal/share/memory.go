package share

import (
	"math"
	"runtime/debug"
)

// MemoryLimit returns the process's GOMEMLIMIT in bytes, if it has one.
func MemoryLimit() (limit int64, set bool) {
	limit = debug.SetMemoryLimit(-1)
	return limit, limit != math.MaxInt64
}

// FleetBytes is the memory for what is known of workload clusters, and as much
// again for the connections to them: a quarter of the limit, or 1 GiB without one.
func FleetBytes() int64 {
	limit, set := MemoryLimit()
	if !set {
		return 1 << 30
	}
	return limit / 4
}
