// Package defaults holds the default values that more than one package needs:
// the configuration fills them in, and so do the public packages for an
// embedder, or a command's flags. A default with one user stays with that user.
package defaults

import "time"

// The defaults of the Gateway's keys.
const (
	Listen   = "127.0.0.1:8443"
	StateDir = "state"

	Instance          = "gatehouse"
	UpstreamUser      = "gatehouse"
	ConcurrencyShares = 100

	// WorkloadNamespace holds Gatehouse's ServiceAccount in a workload cluster.
	WorkloadNamespace  = "gatehouse-system"
	ClusterIdleTimeout = 10 * time.Minute

	BodyBytes             = 3 << 20
	BodyTimeout           = time.Minute
	AuthFailuresPerMinute = 600

	UsernameClaim = "sub"
	GroupsClaim   = "groups"
	KeyRefresh    = 5 * time.Minute
)
