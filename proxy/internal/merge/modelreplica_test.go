package merge

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/barrier"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// replica is a Merger with the little of the proxy that it needs: a policy that
// can be reloaded, and watches that end when their slices change.
type replica struct {
	*Merger
	send   wire.Sender
	state  *stateHandle
	policy atomic.Pointer[authz.Policy]

	stopRunning func()
	running     sync.WaitGroup
	serving     sync.WaitGroup

	mu      sync.Mutex
	watches map[*Read]context.CancelCauseFunc
}

func startReplica(cluster *modelCluster, number int, state *modelState, policy *authz.Policy) *replica {
	r := &replica{send: cluster.sender(number), state: &stateHandle{modelState: state}, watches: map[*Read]context.CancelCauseFunc{}}
	r.Merger = New(barrier.New(barrier.Options{
		Store: r.state, Revision: cluster.currentRevision, EndStreams: r.endOutdated, Logger: slog.New(slog.DiscardHandler),
	}))
	r.reload(policy)
	ctx, cancel := context.WithCancel(context.Background())
	r.stopRunning = cancel
	r.running.Go(func() { r.Run(ctx) })
	r.running.Go(func() { r.Book.Run(ctx) })
	return r
}

func (r *replica) reload(policy *authz.Policy) {
	r.mu.Lock()
	r.Book.SetViews(policy.Views)
	r.policy.Store(policy)
	r.mu.Unlock()
	r.endOutdated()
}

func (r *replica) endOutdated() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for read, end := range r.watches {
		if !read.StillGranted() {
			end(ErrSlicesChanged)
		}
	}
}

func (r *replica) stop(crash bool) {
	_ = r.state.change(func() { r.state.crashed = crash })
	r.mu.Lock()
	for _, end := range r.watches {
		end(context.Canceled)
	}
	r.mu.Unlock()
	r.serving.Wait()
	r.stopRunning()
	r.running.Wait()
}

func (r *replica) read(verb, query string) *Read {
	read, policy := newRead(verb, query), r.policy.Load()
	d := policy.Decide(alice, *read.Request, time.Now())
	read.Slices, read.Grant, read.Send, read.Lasting = d.Slices, d.Grant(), r.send, r.send
	read.ViewKeys, read.Shared = policy.ViewKeys(alice, *read.Request, time.Now()), policy.SharesWatch(read.Request, &d)
	read.StillGranted = func() bool {
		current := r.policy.Load()
		now := current.Decide(alice, *read.Request, time.Now())
		return SameSlices(d.Slices, now.Slices) && current.SharesWatch(read.Request, &now) == read.Shared
	}
	return read
}

// list serves a list as the proxy does: one slice is passed on unread.
func (r *replica) list(w http.ResponseWriter) (*Read, error) {
	read, ctx := r.read("list", ""), context.Background()
	if len(read.Slices) > 1 {
		return read, r.List(ctx, w, read)
	}
	return read, r.Forward(ctx, read, func() error {
		response, err := r.send.Open(ctx, wire.SliceCall(read.Request, &read.Slices[0], read.Query, ""))
		if err != nil {
			return err
		}
		_, err = io.Copy(w, response.Body)
		return err
	})
}

// connection is a watch whose events are on their way to a client.
type connection struct {
	read *Read
	cut  context.CancelCauseFunc

	mu     sync.Mutex
	header http.Header
	unread bytes.Buffer
	// stalled makes writes wait until it is closed.
	stalled chan struct{}
	ended   bool
	err     error
}

func (r *replica) watch(query string, changes ...func(*Read, *connection)) *connection {
	ctx, cancel := context.WithCancelCause(context.Background())
	c := &connection{read: r.read("watch", "watch=true&"+query), cut: cancel, header: http.Header{}}
	c.read.End = func(why error) { cancel(why) }
	for _, change := range changes {
		change(c.read, c)
	}
	r.mu.Lock()
	r.watches[c.read] = cancel
	r.mu.Unlock()
	r.serving.Go(func() {
		err := r.Watch(ctx, c, c.read)
		r.mu.Lock()
		delete(r.watches, c.read)
		r.mu.Unlock()
		c.mu.Lock()
		c.ended, c.err = true, err
		c.mu.Unlock()
	})
	return c
}

func (c *connection) Header() http.Header { return c.header }
func (c *connection) WriteHeader(int)     {}
func (c *connection) Flush()              {}

func (c *connection) Write(data []byte) (int, error) {
	if c.stalled != nil {
		<-c.stalled
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unread.Write(data)
}

// next returns the next event that has arrived, or nil and whether the watch is over.
func (c *connection) next() (event []byte, ended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unread.Len() == 0 {
		return nil, c.ended
	}
	event, _ = c.unread.ReadBytes('\n')
	return event, false
}
