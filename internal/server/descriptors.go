package server

const (
	// reservedDescriptors are for the side listeners, the state, the audit file,
	// the configuration and the pooled connections to the apiserver and issuers.
	reservedDescriptors = 512
	sideConnections     = 128
)

// descriptorShares is how many connections each listener can have open without
// the process running out of file descriptors.
type descriptorShares struct {
	limit int
	api   int
	side  int
}

// shareDescriptors reads the limit each time, since it can be changed from outside.
func shareDescriptors() descriptorShares {
	limit := descriptorLimit()
	reserve := min(reservedDescriptors, limit/2)
	return descriptorShares{
		limit: limit,
		// The last quarter is for upgraded connections, each of which has a second to the apiserver.
		api:  (limit - reserve) / 4 * 3,
		side: max(1, min(sideConnections, reserve/4)),
	}
}
