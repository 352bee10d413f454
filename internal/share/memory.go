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
