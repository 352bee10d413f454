package barrier

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

// Unseen stands for a version that Gatehouse passes on without reading it.
const Unseen = math.MaxUint64

// secondLook is for how long a resume is judged again when records arrive.
const secondLook = time.Minute

// LeftOut names a kind of read, and the namespaces that it goes without. It is
// zero for a read that leaves none out, whatever the apiserver says.
type LeftOut struct{ Key, Digest uint64 }

// Ticket is one list or watch, for as long as it hands out versions.
type Ticket struct {
	book       *Book
	buckets    []bucket
	leftOut    LeftOut
	newestSent atomic.Uint64

	// The book's lock guards the rest.
	end  func(*events.Gone)
	gone *events.Gone
	// resumed is the barrier that a resume was judged by, at resumedAt and from version.
	resumed   barrier
	resumedAt time.Time
	version   uint64
}

// Open registers a read under the keys that decide what it covers.
func (b *Book) Open(keys []string, leftOut LeftOut) *Ticket {
	t := &Ticket{book: b, leftOut: leftOut, buckets: make([]bucket, 0, len(keys)+1)}
	for _, key := range keys {
		t.buckets = append(t.buckets, viewBucket(key))
	}
	if leftOut.Key != 0 {
		t.buckets = append(t.buckets, bindingBucket(leftOut.Key))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tickets[t] = struct{}{}
	if b.own.LeftOut[leftOut.Key] != leftOut.Digest {
		t.void(errNamespacesChanged())
	}
	return t
}

// Close ends the read.
func (t *Ticket) Close() {
	b := t.book
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.tickets, t)
	for _, key := range t.buckets {
		b.newestSent[key] = max(b.newestSent[key], t.newestSent.Load())
	}
}

// NoteSent notes a version that the client is about to be sent. The read must
// afterwards make sure that it has not been ended.
func (t *Ticket) NoteSent(version uint64) {
	if version > t.newestSent.Load() {
		t.newestSent.Store(version)
	}
}

// Err returns why the read must end, or nil.
func (t *Ticket) Err() error {
	t.book.mu.Lock()
	defer t.book.mu.Unlock()
	if t.gone != nil {
		return t.gone
	}
	return nil
}

// Follow makes the read a watch, which is ended when it turns out to be void.
// End is called with the book's lock held, and must not block.
func (t *Ticket) Follow(end func(*events.Gone)) error {
	t.book.mu.Lock()
	t.end = end
	t.judgeAgain()
	t.book.mu.Unlock()
	return t.Err()
}

// Resume returns nil if the client, holding version, was sent what it would be sent now.
func (t *Ticket) Resume(ctx context.Context, version uint64, resource Resource) error {
	b := t.book
	if err := b.await(ctx, func() bool { return b.loaded && !t.awaitsBarrier() }); err != nil {
		return err
	}
	disputed, latest := t.disputed(), b.barrierOf(t.buckets...)
	t.resumed, t.resumedAt, t.version = latest, time.Now(), version
	b.mu.Unlock()
	if disputed {
		return errReplicasDisagree()
	}
	if b.isBehind(ctx, version, latest, resource) {
		return errGrantsChanged()
	}
	t.NoteSent(version)
	return nil
}

// AwaitBarriers gives those that are being raised a moment, so that a list which
// begins now is not behind them.
func (t *Ticket) AwaitBarriers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if t.book.await(ctx, func() bool { return !t.awaitsBarrier() }) == nil {
		t.book.mu.Unlock()
	}
}

func (t *Ticket) awaitsBarrier() bool {
	return slices.ContainsFunc(t.buckets, func(key bucket) bool {
		_, due := t.book.due[key]
		_, raising := t.book.raising[key]
		return due || raising
	})
}

// disputed reports whether another replica serves other views under the ticket's keys.
func (t *Ticket) disputed() bool {
	for _, p := range t.book.peers {
		for _, key := range t.buckets {
			if p.Views[key] != t.book.own.Views[key] {
				return true
			}
		}
	}
	return false
}

// judgeAgain ends a watch that the peers' records now speak against.
func (t *Ticket) judgeAgain() {
	if t.end == nil || t.gone != nil {
		return
	}
	b := t.book
	for _, p := range b.peers {
		if digest, known := p.LeftOut[t.leftOut.Key]; known && digest != t.leftOut.Digest {
			t.void(errReplicasDisagree())
			return
		}
	}
	if len(b.peers) == 0 || time.Since(t.resumedAt) > secondLook {
		return
	}
	latest := b.barrierOf(t.buckets...)
	switch {
	case t.disputed():
		t.void(errReplicasDisagree())
	case latest != t.resumed && t.version <= latest.Version:
		t.void(errGrantsChanged())
	}
}

func (t *Ticket) void(why *events.Gone) {
	if t.gone != nil {
		return
	}
	t.gone = why
	if t.end != nil {
		t.end(why)
	}
}

// OnlySender reports whether no other process can have sent the event at version.
func (b *Book) OnlySender(ctx context.Context, version uint64, resource Resource) bool {
	if !b.foundAlone(ctx) {
		return false
	}
	b.mu.Lock()
	_, due := b.due[othersBucket]
	_, raising := b.raising[othersBucket]
	since, known := b.own.Barriers[othersBucket]
	alone := len(b.peers) == 0 && known && !due && !raising
	b.mu.Unlock()
	return alone && !b.isBehind(ctx, version, since, resource)
}

// Registered returns once the other replicas can know of this one, which must
// come before it sends any event out of order.
func (b *Book) Registered(ctx context.Context) error {
	if err := b.await(ctx, func() bool { return b.registered }); err != nil {
		return err
	}
	b.mu.Unlock()
	return nil
}
