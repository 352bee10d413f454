package barrier

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// patience is how long a request waits for the records, or for a barrier.
	patience = 5 * time.Second
	// maxLeftOut bounds the kinds of read that go without a namespace at one time.
	maxLeftOut = 2000
)

// Store is the part of the state that the replicas' records need.
type Store interface {
	Put(ctx context.Context, key string, value []byte) error
	Delete(ctx context.Context, key string) error
	List(ctx context.Context, prefix string) (map[string][]byte, error)
	Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error))
}

// Views returns the policy's digests at a time, and when they next change by themselves.
type Views func(now time.Time) (digests map[string]uint64, until time.Time)

// Options are what a Book needs.
type Options struct {
	// Store may be nil. Nothing is then known of other processes.
	Store Store
	// Place, if set, tells the cluster from others whose records were kept in this
	// Store. All views then differ from theirs, so none of their versions resumes.
	Place string
	// Room bounds what is remembered of the cluster's resources and of their reads.
	Room share.Room
	// Revision reads the cluster's current resourceVersion.
	Revision Clock
	// EndStreams returns once no open watch is served by an earlier policy.
	EndStreams func()
	Logger     *slog.Logger
}

// Book is one replica's record, and what it knows of the others'.
type Book struct {
	Options
	key   string
	woken chan struct{}
	// listing lets one request at a time read the records afresh. It guards aloneAt,
	// which is when the last read began that found no other record.
	listing chan struct{}
	aloneAt time.Time
	clocks  clocks

	mu  sync.Mutex
	own record
	// changed is closed and replaced whenever a waiting request could go on.
	changed chan struct{}
	views   Views
	until   time.Time
	peers   map[string]*peer
	// loaded says that the peers have been read, and registered that they can read this record.
	loaded, registered bool
	// unsaved says that the state lacks something of own.
	unsaved bool
	// seenAsked is own.Asked as the state last showed it, and seenAskedAt since when.
	seenAsked   uint64
	seenAskedAt time.Time
	// due holds the buckets that need a barrier, with the newest version handed out under each.
	due map[bucket]uint64
	// raising holds those whose barrier is being read from the cluster.
	raising map[bucket]uint64
	// newestSent holds that version for the tickets that have been closed.
	newestSent map[bucket]uint64
	tickets    map[*Ticket]struct{}
}

// New returns a Book that admits no resume until Run and SetViews have been called.
func New(options Options) *Book {
	return &Book{
		Options: options, key: prefix + rand.Text(), woken: make(chan struct{}, 1), listing: make(chan struct{}, 1),
		own:     record{LeftOut: map[uint64]uint64{}, Barriers: map[bucket]barrier{}},
		changed: make(chan struct{}), peers: map[string]*peer{}, unsaved: true,
		due: map[bucket]uint64{}, newestSent: map[bucket]uint64{}, tickets: map[*Ticket]struct{}{},
	}
}

// SetViews must be called before a policy serves its first request.
func (b *Book) SetViews(views Views) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readViews(views)
}

func (b *Book) readViews(views Views) {
	digests, until := views(time.Now())
	next := bucketed(digests, b.Place)
	if b.views != nil {
		for _, changed := range differing(b.own.Views, next) {
			b.markDue(changed, 0)
		}
	}
	b.views, b.own.Views, b.until = views, next, until
	b.wake()
}

// followExpiry reads the views again once a membership has ended.
func (b *Book) followExpiry() {
	if !b.until.IsZero() && !time.Now().Before(b.until) {
		b.readViews(b.views)
	}
}

// SetLeftOut notes which namespaces one kind of read now goes without, and ends
// the reads that went without others. A digest of zero means none.
func (b *Book) SetLeftOut(key, digest uint64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	was := b.own.LeftOut[key]
	switch {
	case digest == was:
		return nil
	case digest == 0:
		delete(b.own.LeftOut, key)
	case was == 0 && len(b.own.LeftOut) >= maxLeftOut:
		return wire.Refuse(http.StatusServiceUnavailable, "the apiserver refuses too many of the tenants' namespaces for Gatehouse to leave them out; an administrator can run gatehouse apply")
	default:
		b.own.LeftOut[key] = digest
	}
	for t := range b.tickets {
		if t.leftOut.Key == key && t.leftOut.Digest != digest {
			t.void(errNamespacesChanged())
		}
	}
	b.markBindingDue(key)
	return nil
}

// markDue asks for a barrier that covers at least a version.
func (b *Book) markDue(changed bucket, version uint64) {
	b.due[changed] = max(b.due[changed], version)
	b.unsaved = true
	b.wake()
}

// markBindingDue is called once the reads that the change affects have been voided.
func (b *Book) markBindingDue(key uint64) {
	sent := map[bucket]uint64{bindingBucket(key): 0}
	b.collectNewestSent(sent)
	b.markDue(bindingBucket(key), sent[bindingBucket(key)])
}

// collectNewestSent raises each bucket's version to the newest that was handed out under it.
func (b *Book) collectNewestSent(buckets map[bucket]uint64) {
	for key, version := range buckets {
		buckets[key] = max(version, b.newestSent[key])
		delete(b.newestSent, key)
	}
	for t := range b.tickets {
		for _, key := range t.buckets {
			if version, wanted := buckets[key]; wanted {
				buckets[key] = max(version, t.newestSent.Load())
			}
		}
	}
}

// barrierOf returns the latest barrier that any record has for the buckets.
func (b *Book) barrierOf(buckets ...bucket) (latest barrier) {
	for _, key := range buckets {
		latest = later(latest, b.own.Barriers[key])
		for _, p := range b.peers {
			latest = later(latest, p.Barriers[key])
		}
	}
	return latest
}

// await returns with the lock held once ready holds, or without it and with an error.
func (b *Book) await(ctx context.Context, ready func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		b.mu.Lock()
		b.followExpiry()
		if ready() {
			return nil
		}
		changed := b.changed
		b.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return wire.Refuse(http.StatusServiceUnavailable,
				"Gatehouse cannot tell yet whether this watch would miss events, since it cannot reach its state or the apiserver; try again").Retryable()
		}
	}
}

func (b *Book) announce() {
	close(b.changed)
	b.changed = make(chan struct{})
}

func (b *Book) wake() {
	select {
	case b.woken <- struct{}{}:
	default:
	}
}

func errGrantsChanged() *events.Gone {
	return &events.Gone{Reason: events.GrantsChanged, Message: "the caller's grants or namespaces have changed since that resourceVersion"}
}

func errNamespacesChanged() *events.Gone {
	return &events.Gone{Reason: events.NamespacesChanged, Message: "one of the caller's namespaces has been bound or removed"}
}

func errReplicasDisagree() *events.Gone {
	return &events.Gone{Reason: events.ReplicasDisagree, Message: "the caller's grants or namespaces are changing, and not every replica of Gatehouse has followed yet"}
}
