package proxy

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/ration"
	"gatehouse.dev/gatehouse/proxy/internal/barrier"
)

// snapshot is everything that one request is judged by: the settings, with a
// policy that knows the cluster's ClusterRoles and Namespaces.
type snapshot struct {
	Settings
	// failures counts failed authentications by address.
	failures *ration.Limiter
	// configured says that the settings are Configure's, and complete that their
	// policy also knows what it needs of the cluster.
	configured, complete bool
}

// publisher joins the compiled policy with the facts that change by themselves.
// It alone makes snapshots.
type publisher struct {
	cluster *cluster.Cluster
	book    *barrier.Book
	current atomic.Pointer[snapshot]
	// mu keeps a snapshot made from older inputs from replacing a newer one.
	mu sync.Mutex
	// approvals are the latest that SetApprovals was given.
	approvals []authz.Approval
	// needsNamespaces is closed by the first policy that does.
	needsNamespaces chan struct{}
	needNamespaces  func()
	// completed is closed by the first snapshot that is complete.
	completed chan struct{}
	complete  func()
}

// newPublisher starts with a snapshot that admits nobody.
func newPublisher(cluster *cluster.Cluster, book *barrier.Book) *publisher {
	p := &publisher{cluster: cluster, book: book, needsNamespaces: make(chan struct{}), completed: make(chan struct{})}
	p.complete = sync.OnceFunc(func() { close(p.completed) })
	p.needNamespaces = sync.OnceFunc(func() { close(p.needsNamespaces) })
	p.current.Store(&snapshot{Settings: Settings{Authenticator: authn.Chain{}, BodyTimeout: defaults.BodyTimeout}})
	return p
}

func (p *publisher) snapshot() *snapshot { return p.current.Load() }

// configure publishes new settings, joined with the facts that are known.
func (p *publisher) configure(settings Settings) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cluster.NeedRoles(settings.Policy.ClusterRoles())
	p.publish(p.join(settings))
}

// run follows the cluster's facts until ctx ends. It calls published after each
// snapshot that they cause.
func (p *publisher) run(ctx context.Context, logger *slog.Logger, published func()) {
	changed := func() {
		if p.refresh() {
			published()
		}
	}
	var followers sync.WaitGroup
	defer followers.Wait()
	followers.Go(func() { p.cluster.Run(ctx, logger, changed) })
	select {
	case <-ctx.Done():
	case <-p.needsNamespaces:
		p.cluster.FollowNamespaces(ctx, logger, changed)
	}
}

// refresh joins the settings in force with the newest facts, and reports
// whether that changed anything that a request depends on.
func (p *publisher) refresh() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	previous := p.current.Load()
	if !previous.configured {
		return false
	}
	next := p.join(previous.Settings)
	if previous.complete && next.Policy == previous.Policy {
		return false
	}
	p.publish(next)
	return true
}

// publish tells the barriers first, so that no watch resumes under the new policy unchecked.
func (p *publisher) publish(next *snapshot) {
	if next.complete {
		p.book.SetViews(next.Policy.Views)
	}
	p.current.Store(next)
	if next.complete {
		p.complete()
	}
}

// awaitPublished returns once a snapshot that is being published is in force.
func (p *publisher) awaitPublished() {
	p.mu.Lock()
	defer p.mu.Unlock()
}

func (p *publisher) join(settings Settings) *snapshot {
	previous := p.current.Load()
	next := &snapshot{Settings: settings, failures: previous.failures, configured: true}
	if perMinute := settings.AuthFailuresPerMinute; perMinute != previous.AuthFailuresPerMinute {
		next.failures = ration.NewLimiter(time.Minute/time.Duration(max(perMinute, 1)), perMinute)
	}
	// Read first, so that stale Namespaces never pass for the ones that follow them.
	stale := p.cluster.NamespacesStale()
	roles, namespaces := p.cluster.Roles(), p.cluster.Namespaces()
	lacksNamespaces := settings.Policy.NeedsNamespaces() && namespaces == nil
	if lacksNamespaces {
		p.needNamespaces()
	}
	// After a reload, tenants keep their listed namespaces while the others are read.
	if roles != nil && (!lacksNamespaces || previous.complete) {
		next.Policy = settings.Policy.WithNamespaces(namespaces).WithStaleNamespaces(stale)
		next.Policy = next.Policy.WithRoles(roles).WithApprovals(p.approvals)
		next.complete = true
	}
	return next
}
