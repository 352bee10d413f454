package proxy

import (
	"net/http"

	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/proxy/internal/checked"
	"gatehouse.dev/gatehouse/proxy/internal/merge"
)

// backend holds all that belongs to one cluster. A request reaches it through
// its sender.
type backend struct {
	// cluster has the roles and the scopes, and makes Gatehouse's own calls.
	cluster *cluster.Cluster
	// transport carries the callers' requests.
	transport impersonatingOnly
	ownUser   ownUser
	localAPIs checked.LocalAPIs
	positions *merge.Memory
}

func newBackend(transport http.RoundTripper) (*backend, error) {
	c, err := cluster.New(transport)
	if err != nil {
		return nil, err
	}
	return &backend{cluster: c, transport: impersonatingOnly{transport}, positions: merge.NewMemory()}, nil
}
