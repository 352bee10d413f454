package share

// Room is asked by whoever keeps something of a workload cluster in memory. The
// nil Room has no bound, and is the management cluster's.
type Room func(part string, bytes int64) bool

// Keep reports whether one part of what is known of the cluster may take that
// many bytes from now on, in place of what it took before.
func (r Room) Keep(part string, bytes int64) bool { return r == nil || r(part, bytes) }
