package barrier

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

// stateLag is how long a change of the state takes to reach the replicas.
const stateLag = 100 * time.Millisecond

// rig is a cluster at version 100 and a state, in a synctest bubble.
type rig struct {
	*testing.T
	revision atomic.Uint64

	mu      sync.Mutex
	records map[string][]byte
	writes  int
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, records: map[string][]byte{}}
		r.revision.Store(100)
		test(r)
	})
}

func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) writeCount() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.writes
}

func (r *rig) clock(context.Context) (uint64, error) { return r.revision.Load(), nil }

// replica is a running Book, and its way to the state.
type replica struct {
	*Book
	rig  *rig
	stop func()
	// crashed drops its writes, and hung makes its lists wait.
	crashed, hung atomic.Bool
}

// start runs a replica whose policy gives the key "team" a digest.
func (r *rig) start(digest uint64) *replica {
	p := &replica{rig: r}
	p.Book = New(Options{Store: p, Revision: r.clock, EndStreams: func() {}, Logger: slog.New(slog.DiscardHandler)})
	p.SetViews(viewsOf(digest))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { p.Run(ctx) })
	p.stop = func() {
		cancel()
		running.Wait()
	}
	r.Cleanup(p.stop)
	r.pass(time.Second)
	return p
}

func viewsOf(digest uint64) Views {
	return func(time.Time) (map[string]uint64, time.Time) {
		return map[string]uint64{"team": digest, "neighbour": 1}, time.Time{}
	}
}

func (p *replica) crash() {
	p.crashed.Store(true)
	p.stop()
}

func (p *replica) Put(_ context.Context, key string, value []byte) error {
	p.rig.mu.Lock()
	defer p.rig.mu.Unlock()
	if !p.crashed.Load() {
		p.rig.records[key] = value
		p.rig.writes++
	}
	return nil
}

func (p *replica) Delete(_ context.Context, key string) error {
	p.rig.mu.Lock()
	defer p.rig.mu.Unlock()
	delete(p.rig.records, key)
	return nil
}

func (p *replica) List(ctx context.Context, _ string) (map[string][]byte, error) {
	if p.hung.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	p.rig.mu.Lock()
	defer p.rig.mu.Unlock()
	return maps.Clone(p.rig.records), nil
}

func (p *replica) Watch(ctx context.Context, _ string, changed func(map[string][]byte, error)) {
	for {
		p.rig.mu.Lock()
		records := maps.Clone(p.rig.records)
		p.rig.mu.Unlock()
		changed(records, nil)
		select {
		case <-ctx.Done():
			return
		case <-time.After(stateLag):
		}
	}
}

func (p *replica) pods() Resource { return Resource{Name: "/pods", Clock: p.rig.clock} }

// hand serves a read that hands out a version, and ends.
func (p *replica) hand(leftOut LeftOut, version uint64) {
	ticket := p.Open([]string{"team"}, leftOut)
	ticket.NoteSent(version)
	ticket.Close()
}

// resume is a watch's first attempt to go on from a version.
type resume struct {
	key      string
	leftOut  LeftOut
	version  uint64
	resource Resource
}

// want takes the reason of a 410, or "" for a watch that goes on.
func (p *replica) want(reason string, from resume) {
	p.rig.Helper()
	if from.key == "" {
		from.key = "team"
	}
	if from.resource.Clock == nil {
		from.resource = p.pods()
	}
	ticket := p.Open([]string{from.key}, from.leftOut)
	defer ticket.Close()
	err := ticket.Follow(func(*events.Gone) {})
	if err == nil {
		err = ticket.Resume(p.rig.Context(), from.version, from.resource)
	}
	if got := reasonOf(err); got != reason {
		p.rig.Errorf("a resume of %s from %d got %q, want %q", from.key, from.version, got, reason)
	}
}

func reasonOf(err error) string {
	if gone, ok := errors.AsType[*events.Gone](err); ok {
		return gone.Reason
	}
	if err != nil {
		return err.Error()
	}
	return ""
}
