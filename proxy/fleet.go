package proxy

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"gatehouse.dev/gatehouse/internal/digest"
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
	// Lost, which may be nil, is closed once the name no longer leads there.
	// Gatehouse then ends the streams, and forgets all that it has learnt of it.
	Lost <-chan struct{}
}

// fleet starts the backends of workload clusters when they are needed, and ends them.
type fleet struct {
	proxy *Proxy
	state State
	// ctx is what the backends run under, and end ends them all.
	ctx     context.Context
	end     context.CancelFunc
	running sync.WaitGroup
	starts  singleflight.Group

	// configuring keeps a backend from starting with settings that are being replaced.
	configuring sync.Mutex
	settings    Settings

	mu       sync.Mutex
	backends map[string]*backend
}

func newFleet(p *Proxy, state State) *fleet {
	f := &fleet{proxy: p, state: state, backends: map[string]*backend{}}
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
	connect := f.proxy.publisher.snapshot().Clusters.Connect
	if connect == nil {
		return errNoClusters
	}
	ctx, stop := context.WithCancel(f.ctx)
	connection, err := connect(ctx, name)
	var b *backend
	if err == nil {
		b, err = f.proxy.newWorkloadBackend(name, connection, stateOfCluster(f.state, name))
	}
	if err == nil {
		err = f.add(b, func() {
			defer stop()
			f.keep(ctx, b, connection.Lost)
		})
	}
	if err != nil {
		stop()
	}
	return err
}

// add puts a backend in use, with the settings and the approvals in force.
func (f *fleet) add(b *backend, keep func()) error {
	f.configuring.Lock()
	defer f.configuring.Unlock()
	if err := f.ctx.Err(); err != nil {
		return err
	}
	b.publisher.setApprovals(f.proxy.publisher.latestApprovals())
	b.publisher.configure(settingsFor(b, f.settings))
	f.mu.Lock()
	defer f.mu.Unlock()
	f.backends[b.name], b.idleSince = b, time.Now()
	f.running.Go(keep)
	return nil
}

// keep runs a backend until it has been idle for long enough, or its cluster is lost.
func (f *fleet) keep(ctx context.Context, b *backend, lost <-chan struct{}) {
	ctx, stop := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()
	tasks.Go(func() { b.run(ctx, f.proxy.streams.grantsChanged) })
	b.logger.Info("connecting to a cluster")
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-lost:
			f.drop(b, func() bool { return true })
			b.logger.Info("a cluster has been removed, or has another server or CA; its streams are ended")
			return
		case <-ticker.C:
		}
		timeout := f.proxy.publisher.snapshot().Clusters.IdleTimeout
		if f.drop(b, func() bool { return b.users == 0 && time.Since(b.idleSince) >= timeout }) {
			b.logger.Info("left an idle cluster")
			return
		}
	}
}

// drop takes a backend out of use, if due says so under the lock.
func (f *fleet) drop(b *backend, due func() bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !due() {
		return false
	}
	delete(f.backends, b.name)
	b.dropped.Store(true)
	if b.users > 0 {
		f.proxy.streams.grantsChanged()
	}
	return true
}

func (f *fleet) configure(settings Settings) {
	f.configuring.Lock()
	defer f.configuring.Unlock()
	f.settings = settings
	for _, b := range f.list() {
		b.publisher.configure(settingsFor(b, settings))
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

// settingsFor gives a cluster its own policy, and a key that fits no other cluster's continue tokens.
func settingsFor(b *backend, settings Settings) Settings {
	settings.Policy = settings.Policy.In(b.name)
	settings.ContinueKey = slices.Concat(settings.ContinueKey, []byte(digest.Of(b.name+" "+b.place).String()))
	return settings
}

// run tidies the state until ctx ends, and then ends the backends.
func (f *fleet) run(ctx context.Context) {
	f.forgetGoneClusters(ctx)
	f.configuring.Lock()
	f.end()
	f.configuring.Unlock()
	f.running.Wait()
}
