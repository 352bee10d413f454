package feed

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// maxSharedFeeds bounds those that one tenant opens for one resource, since each
// may read the events of all tenants.
const maxSharedFeeds = 64

// Query is what a feed watches. A feed keeps the Query that opened it, so its
// functions must outlive their request.
type Query struct {
	// Resource is the group and the resource, whose versions can be compared.
	Resource string
	// Scope names the events: the resource, the slices and the selectors.
	Scope string
	// Form names the rest: the API version, the encoding and the identities.
	// Readers share a feed only if both names are equal.
	Form string
	// Shared says that the one stream is cluster-wide, and is read by several tenants.
	Shared  bool
	Streams []Stream
	Send    wire.Sender
	// BareRows drops the objects from a Table's rows.
	BareRows bool
	// FirstTimeout is the timeoutSeconds of each stream's first watch, or "". The
	// apiserver sends a bookmark just before it, as the opening client expects.
	FirstTimeout string
	// Payer is whose share of memory the ring takes.
	Payer share.Holder
	// Charge counts the feed's watches against the limits of Tenants, who open it.
	Tenants []string
	Charge  func() (release func(), err error)
}

// Stream is one upstream watch of a feed.
type Stream struct {
	Call wire.Call
	// Movable says that an object which leaves this stream may enter another.
	Movable bool
}

// Hub is the feeds of one cluster.
type Hub struct {
	running sync.WaitGroup
	// memory is for the rings, and loans for what feeds hold besides.
	memory, loans *share.Pool

	// mu guards every scope, feed and reader. Nothing waits while it is held.
	mu       sync.Mutex
	scopes   map[string]*scope
	suspects *suspects
	// sharedFeeds counts those that are open.
	sharedFeeds map[opener]int
	closed      bool
}

type opener struct{ tenant, resource string }

// scope is the feeds that carry the same events, oldest first.
type scope struct {
	feeds []*feed
	// highest is the newest event that any of them has published.
	highest uint64
}

// NewHub returns a hub without feeds.
func NewHub() *Hub { return newHub(&share.Pool{}, &share.Pool{}, nil) }

// Sibling returns a hub for another cluster, which draws on the same memory.
func (h *Hub) Sibling(room share.Room) *Hub { return newHub(h.memory, h.loans, room) }

func newHub(memory, loans *share.Pool, room share.Room) *Hub {
	return &Hub{memory: memory, loans: loans, scopes: map[string]*scope{}, suspects: newSuspects(room), sharedFeeds: map[opener]int{}}
}

// Close ends every feed, and waits for their watches.
func (h *Hub) Close() {
	h.mu.Lock()
	h.closed = true
	for _, f := range h.all() {
		f.end(ErrEnded)
	}
	h.mu.Unlock()
	h.running.Wait()
}

// CloseUnread ends the feeds that a tenant opened and that nobody reads any
// more, so that they no longer count against it.
func (h *Hub) CloseUnread(tenant string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closeUnread(tenant)
}

func (h *Hub) closeUnread(tenant string) {
	for _, f := range h.all() {
		if len(f.readers) == 0 && slices.Contains(f.query.Tenants, tenant) {
			f.end(ErrEnded)
		}
	}
}

// Count returns how many feeds of one source are open, and their upstream watches.
func (h *Hub) Count(shared bool) (feeds, watches int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, f := range h.all() {
		if f.query.Shared == shared {
			feeds++
			watches += len(f.query.Streams)
		}
	}
	return feeds, watches
}

func (h *Hub) all() (feeds []*feed) {
	for _, s := range h.scopes {
		feeds = append(feeds, s.feeds...)
	}
	return feeds
}

// CanOpen returns the refusal that Open would most likely get from the limits,
// so that a client learns of it before it is sent a whole list.
func (h *Hub) CanOpen(q *Query) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.find(q, func(*feed) bool { return true }) != nil {
		return nil
	}
	release, err := h.charge(q)
	if err != nil {
		return err
	}
	release()
	return nil
}

// find returns the oldest feed of a query that fits, or nil.
func (h *Hub) find(q *Query, fits func(*feed) bool) *feed {
	s := h.scopes[q.Scope]
	if s == nil {
		return nil
	}
	i := slices.IndexFunc(s.feeds, func(f *feed) bool { return f.query.Form == q.Form && fits(f) })
	if i < 0 {
		return nil
	}
	return s.feeds[i]
}

func (h *Hub) charge(q *Query) (release func(), err error) {
	release, err = h.tryToCharge(q)
	if err == nil {
		return release, nil
	}
	for _, tenant := range q.Tenants {
		h.closeUnread(tenant)
	}
	return h.tryToCharge(q)
}

func (h *Hub) tryToCharge(q *Query) (release func(), err error) {
	if !q.Shared {
		return q.Charge()
	}
	by := opener{q.Tenants[0], q.Resource}
	if h.sharedFeeds[by] >= maxSharedFeeds {
		return nil, wire.Refuse(http.StatusTooManyRequests,
			"tenant %q has %d different watches of this resource across namespaces; close some, or watch one namespace at a time", by.tenant, maxSharedFeeds).Retryable()
	}
	releaseCharge, err := q.Charge()
	if err != nil {
		return nil, err
	}
	h.sharedFeeds[by]++
	return func() {
		releaseCharge()
		h.sharedFeeds[by]--
		if h.sharedFeeds[by] == 0 {
			delete(h.sharedFeeds, by)
		}
	}, nil
}

// start opens a feed of the events after base.
func (h *Hub) start(q *Query, base uint64) (*feed, error) {
	if h.closed {
		return nil, wire.Refuse(http.StatusServiceUnavailable, "Gatehouse is shutting down; try again").Retryable()
	}
	release, err := h.charge(q)
	if err != nil {
		return nil, err
	}
	if h.scopes[q.Scope] == nil {
		h.scopes[q.Scope] = &scope{}
	}
	ctx, cancel := context.WithCancel(context.Background())
	f := &feed{
		hub: h, scope: h.scopes[q.Scope], query: q, cancel: cancel, release: release, opened: make(chan struct{}),
		readers: map[*Reader]struct{}{}, ring: ring{floor: base}, order: newOrder(len(q.Streams), base),
		streams: make([]openStream, len(q.Streams)),
	}
	f.scope.feeds = append(f.scope.feeds, f)
	h.running.Go(func() { f.run(ctx, base) })
	return f, nil
}
