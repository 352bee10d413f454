package cluster

import (
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/kube"
)

// Cluster is the way to one apiserver, and the facts that are known about it.
type Cluster struct {
	// Client makes Gatehouse's own calls.
	Client *kube.Client
	Scopes *Scopes

	roles      atomic.Pointer[Roles]
	namespaces atomic.Pointer[Namespaces]
	// namespacesStale says that they have not been read for kube.StaleAfter.
	namespacesStale atomic.Bool
	failing         atomic.Bool
	// named is set for an untrusted cluster.
	named *namedRoles
}

// New returns the cluster behind a transport. It makes no request.
func New(transport http.RoundTripper) (*Cluster, error) {
	client, err := kube.ForTransport(transport)
	if err != nil {
		return nil, err
	}
	return &Cluster{Client: client, Scopes: NewScopes(client)}, nil
}

// Roles returns the ClusterRoles as last read, or nil before Run has read them.
// The map must not be modified.
func (c *Cluster) Roles() Roles {
	if roles := c.roles.Load(); roles != nil {
		return *roles
	}
	return nil
}

// Run follows the ClusterRoles until ctx ends, and calls changed when Roles may
// have a new answer.
func (c *Cluster) Run(ctx context.Context, logger *slog.Logger, changed func()) {
	if c.named != nil {
		c.named.run(ctx, logger, changed)
		return
	}
	WatchRoles(ctx, c.Client, logger, func(roles Roles) {
		c.roles.Store(&roles)
		changed()
	})
}

// Up reports whether Run is following the ClusterRoles of an untrusted cluster.
func (c *Cluster) Up() bool { return c.Roles() != nil && !c.failing.Load() }

// Revision returns the current resourceVersion of the apiserver's main store.
func (c *Cluster) Revision(ctx context.Context) (uint64, error) {
	none := url.Values{"fieldSelector": {"metadata.name=gatehouse:none"}}
	list, err := kube.Get[metav1.PartialObjectMetadataList](ctx, c.Client, "/apis/rbac.authorization.k8s.io/v1/clusterroles", none)
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(list.ResourceVersion, 10, 64)
}
