package proxy

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Clusters are the workload clusters that the policy's tenants may name.
type Clusters struct {
	// Connect is called when a caller with a grant first uses a cluster. It must
	// not wait for that cluster. What it starts ends with ctx. Without it, a path
	// that starts with /clusters/ is the management cluster's like any other.
	Connect func(ctx context.Context, name string) (*ClusterConnection, error)
	// IdleTimeout is how long a cluster that nobody uses is kept: 10 minutes by default.
	IdleTimeout time.Duration
}

// ClusterConnection is the way to one workload cluster.
type ClusterConnection struct {
	// Transport is like that of Options.
	Transport http.RoundTripper
	// Place tells this cluster from another that has had its name, on every replica alike.
	Place string
	// Owner is whoever can choose what this cluster answers, if they can have
	// several. Their clusters share one part of Gatehouse's memory.
	Owner string
	// Lost, which may be nil, is closed once the name no longer leads there.
	// Gatehouse then ends the streams, and forgets all that it has learnt of it.
	Lost <-chan struct{}
}

// fleet starts the backends of workload clusters when they are needed, and ends them.
type fleet struct {
	proxy *Proxy
	state *fleetState
	// ctx is what the backends run under, and end ends them all.
	ctx     context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	starts  singleflight.Group
	// answers is the memory for what is being read from the clusters, and kept for what is known of them.
	answers, kept share.Pool

	// configuring keeps a backend from starting with settings that are being replaced.
	configuring sync.Mutex

	mu       sync.Mutex
	backends map[string]*backend
}

func newFleet(p *Proxy, state State) *fleet {
	f := &fleet{proxy: p, state: newFleetState(state), backends: map[string]*backend{}}
	f.ctx, f.end = context.WithCancel(context.Background())
	return f
}

func (f *fleet) list() []*backend {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.backends))
}

// acquire returns a cluster's backend, which stays until release unless the cluster is lost.
func (f *fleet) acquire(name string) (*backend, error) {
	for {
		if b := f.use(name); b != nil {
			return b, nil
		}
		_, err, _ := f.starts.Do(name, func() (any, error) { return nil, f.start(name) })
		if _, refused := errors.AsType[*wire.Refusal](err); refused {
			return nil, err
		}
		if err != nil {
			return nil, wire.Refuse(http.StatusServiceUnavailable,
				"Gatehouse has no usable credential for the cluster %q; try again if it is new, or an administrator can see why with `gatehouse cluster list`", name).Because(err).Retryable()
		}
	}
}

func (f *fleet) use(name string) *backend {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := f.backends[name]
	if b != nil {
		b.users++
	}
	return b
}

func (f *fleet) release(b *backend) {
	f.mu.Lock()
	defer f.mu.Unlock()
	b.users--
	if b.users == 0 {
		b.idleSince = time.Now()
	}
}

func (f *fleet) start(name string) error {
	if b := f.use(name); b != nil {
		f.release(b)
		return nil
	}
	ctx, stop := context.WithCancel(f.ctx)
	err := f.connect(ctx, stop, name)
	if err != nil {
		stop()
	}
	return err
}

func (f *fleet) connect(ctx context.Context, stop context.CancelFunc, name string) error {
	connect := f.proxy.publisher.snapshot().Clusters.Connect
	if connect == nil {
		return errNoClusters
	}
	connection, err := connect(ctx, name)
	if err != nil {
		return err
	}
	b, err := f.newBackend(name, connection)
	if err != nil {
		return err
	}
	b.stop = stop
	return f.add(ctx, b, connection.Lost)
}

// add puts a backend in use, with the settings and the approvals in force.
func (f *fleet) add(ctx context.Context, b *backend, lost <-chan struct{}) error {
	f.configuring.Lock()
	defer f.configuring.Unlock()
	if err := f.ctx.Err(); err != nil {
		return err
	}
	b.publisher.setApprovals(f.proxy.publisher.latestApprovals())
	f.configureBackend(b)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.backends[b.name], b.idleSince = b, time.Now()
	f.running.Go(func() { b.run(ctx, f.proxy.streams.grantsChanged) })
	f.running.Go(func() { f.keep(ctx, b, lost) })
	b.logger.Info("connecting to a cluster")
	return nil
}

// keep drops a backend once it has been idle for long enough, or its cluster is lost.
func (f *fleet) keep(ctx context.Context, b *backend, lost <-chan struct{}) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		isLost := false
		select {
		case <-ctx.Done():
			return
		case <-lost:
			isLost = true
			b.logger.Info("a cluster has been removed, or has another server or CA; its streams are ended")
		case <-ticker.C:
		}
		f.mu.Lock()
		isIdle := b.users == 0 && time.Since(b.idleSince) >= f.proxy.publisher.snapshot().Clusters.IdleTimeout
		if isLost || isIdle {
			f.drop(b)
		}
		f.mu.Unlock()
		if b.dropped.Load() {
			return
		}
	}
}

// drop takes a backend out of use and ends it. The caller holds the lock.
func (f *fleet) drop(b *backend) {
	if b.dropped.Swap(true) {
		return
	}
	delete(f.backends, b.name)
	b.stop()
	b.room.release()
	if b.users > 0 {
		f.proxy.streams.grantsChanged()
	}
}

// followSettings gives the running backends the settings that are in force.
func (f *fleet) followSettings() {
	f.configuring.Lock()
	defer f.configuring.Unlock()
	for _, b := range f.list() {
		f.configureBackend(b)
	}
}

// followApprovals reports whether they changed anything that a request depends on.
func (f *fleet) followApprovals() (changed bool) {
	f.configuring.Lock()
	defer f.configuring.Unlock()
	for _, b := range f.list() {
		changed = b.publisher.setApprovals(f.proxy.publisher.latestApprovals()) || changed
	}
	return changed
}

// configureBackend gives a cluster its own policy, and a key that fits no other cluster's continue tokens.
func (f *fleet) configureBackend(b *backend) {
	settings := f.proxy.publisher.snapshot().Settings
	settings.Policy = settings.Policy.In(b.name)
	settings.ContinueKey = slices.Concat(settings.ContinueKey, []byte(digest.Of(b.name+" "+b.place).String()))
	b.publisher.configure(settings)
}

// run follows and tidies the state until ctx ends, and then ends the backends.
func (f *fleet) run(ctx context.Context) {
	f.running.Go(func() { f.state.follow(f.ctx) })
	f.state.forgetGone(ctx, func() ([]string, bool) {
		current := f.proxy.publisher.snapshot()
		if !current.complete || current.Clusters.Connect == nil {
			return nil, false
		}
		return current.Policy.Clusters(), true
	})
	f.configuring.Lock()
	f.end()
	f.configuring.Unlock()
	f.running.Wait()
}
