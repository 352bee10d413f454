package proxy

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"

	"gatehouse.dev/gatehouse/internal/kube/cluster"
)

// snapshot is everything that one request is judged by: the settings, with a
// policy that knows the cluster's ClusterRoles, and the lookups for the facts
// that are too many to copy (Revoked, and scopes).
type snapshot struct {
	Settings
	// complete says that the policy knows the cluster's ClusterRoles.
	complete bool
	scopes   *cluster.Scopes
}

// publisher joins the compiled policy with the facts that change by themselves.
// It alone makes snapshots.
type publisher struct {
	cluster *cluster.Cluster
	current atomic.Pointer[snapshot]
	// mu keeps a snapshot made from older inputs from replacing a newer one.
	mu sync.Mutex
}

// snapshot returns nil until configure has been called.
func (p *publisher) snapshot() *snapshot { return p.current.Load() }

// configure publishes new settings, joined with the facts that are known.
func (p *publisher) configure(settings Settings) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.current.Store(p.join(settings))
}

// run follows the cluster's facts until ctx ends. It calls published after each
// snapshot that they cause.
func (p *publisher) run(ctx context.Context, logger *slog.Logger, published func()) {
	p.cluster.Run(ctx, logger, func() {
		if p.refresh() {
			published()
		}
	})
}

// refresh joins the settings in force with the newest facts, and reports
// whether that changed anything that a request depends on.
func (p *publisher) refresh() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.current.Load()
	if previous == nil {
		return false
	}
	next := p.join(previous.Settings)
	if previous.complete && next.Policy == previous.Policy {
		return false
	}
	p.current.Store(next)
	return true
}

func (p *publisher) join(settings Settings) *snapshot {
	next := &snapshot{Settings: settings, scopes: p.cluster.Scopes}
	if roles := p.cluster.Roles(); roles != nil {
		next.Policy = settings.Policy.WithRoles(roles)
		next.complete = true
	}
	return next
}
