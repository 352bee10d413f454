package proxy

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"gatehouse.dev/gatehouse/authz"
)

const (
	// sweepInterval bounds how long a stream outlives a deleted ServiceAccount.
	sweepInterval = 30 * time.Second
	// sweepWidth keeps one slow verifier from delaying every other stream's check.
	sweepWidth = 16
	// drainSpread is how long ending the watches takes at most, so that their
	// clients do not all reconnect to the other replicas at once.
	drainSpread = 5 * time.Second
	// drainStep is the least time between two watches, or batches of them.
	drainStep = 10 * time.Millisecond
)

// streamSet is the open streams.
type streamSet struct {
	mu   sync.Mutex
	open map[*stream]struct{}

	// epoch counts changes. The channels wake the sweeps.
	epoch               atomic.Uint64
	grants, credentials chan struct{}
}

func newStreamSet() *streamSet {
	return &streamSet{open: map[*stream]struct{}{}, grants: make(chan struct{}, 1), credentials: make(chan struct{}, 1)}
}

func (set *streamSet) add(s *stream) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.open[s] = struct{}{}
}

func (set *streamSet) remove(s *stream) {
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(set.open, s)
}

func (set *streamSet) list() []*stream {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.open))
}

func (set *streamSet) grantsChanged()      { set.wake(set.grants) }
func (set *streamSet) credentialsChanged() { set.wake(set.credentials) }

func (set *streamSet) wake(sweep chan struct{}) {
	set.epoch.Add(1)
	wake(sweep)
}

// sweep checks the affected streams each time that it is woken, and every stream
// at an interval for the changes that nobody announces, until ctx ends.
func (set *streamSet) sweep(ctx context.Context, woken <-chan struct{}, affected func() []*stream, check func(*stream)) {
	ticker := time.NewTicker(sweepInterval)
	defer ticker.Stop()
	for {
		var due []*stream
		select {
		case <-ctx.Done():
			return
		case <-woken:
			due = affected()
		case <-ticker.C:
			due = set.list()
		}
		var checks errgroup.Group
		checks.SetLimit(sweepWidth)
		for _, s := range due {
			checks.Go(func() error { check(s); return nil })
		}
		_ = checks.Wait() // no check returns an error
	}
}

// affectedStreams returns the streams that the snapshot in force may judge
// differently than before. It leaves out only watches, which are the many and
// depend on no object: those that have reached no expiry, and whose caller is
// neither revoked nor, before or after, in a tenant that has changed.
func (p *Proxy) affectedStreams() []*stream { return affected(p.streams.list()) }

func affected(streams []*stream) []*stream {
	// A stream may have opened under a policy that no sweep saw, so each is
	// compared with the one that last judged it.
	changesSince := map[[2]*authz.Policy]authz.Changes{}
	return slices.DeleteFunc(streams, func(s *stream) bool {
		current, judgedBy := s.backend.publisher.snapshot(), s.judgedBy.Load()
		if judgedBy == nil || !s.request.isWatch() || s.isDue() || s.backend.dropped.Load() || current.revoked(s.caller.Identity) {
			return false
		}
		pair := [2]*authz.Policy{judgedBy, current.Policy}
		changes, known := changesSince[pair]
		if !known {
			changes = current.Policy.ChangesSince(judgedBy)
			changesSince[pair] = changes
		}
		if changes.Affect(s.caller.Identity) {
			return false
		}
		return s.judgedBy.CompareAndSwap(judgedBy, current.Policy)
	})
}

// Drain ends the watches, spread over a few seconds, and waits for the other
// streams to end by themselves. When ctx ends it ends those too. It returns
// once none is left. http.Server.Shutdown would wait for watches for ever, and
// does not wait for upgraded connections at all.
func (p *Proxy) Drain(ctx context.Context) {
	spread := drainSpread
	if deadline, ok := ctx.Deadline(); ok {
		spread = min(spread, time.Until(deadline)/2)
	}
	steps := max(int(spread/drainStep), 1)
	batch := len(p.streams.list())/steps + 1

	ticker := time.NewTicker(drainStep)
	defer ticker.Stop()
	why := &ending{reason: "shutting down", remedy: runAgain}
	for open := p.streams.list(); len(open) > 0; open = p.streams.list() {
		ended := 0
		for _, s := range open {
			inBatch := s.request.isWatch() && ended < batch
			due := inBatch || ctx.Err() != nil
			if due && s.ctx.Err() == nil {
				s.end(why)
				ended++
			}
		}
		<-ticker.C
	}
}
