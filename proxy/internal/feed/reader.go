package feed

import (
	"context"
	"encoding/json"

	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

const (
	// batchBytes bounds what a reader takes at a time, and so what a stalled one holds.
	batchBytes = 128 << 10
	// joinAttempts is how many failing feeds a reader joins before it opens its own.
	joinAttempts = 2
)

// Origin is what is known about where a client got its resourceVersion.
type Origin int

const (
	// Anywhere means that another process may have sent it as an event.
	Anywhere Origin = iota
	// ThisProcess means that no other process can have.
	ThisProcess
	// OwnList means that the client has just been sent the state at that version.
	OwnList
)

// Start is where a client stands, and what it is given.
type Start struct {
	Version uint64
	Origin  Origin
	// Current reads the resource's current version. It is needed only for a
	// client that is in doubt, which cannot have been sent a later one.
	Current func(context.Context) (uint64, error)
	// Namespaces are those whose events the reader of a shared feed is given.
	Namespaces map[string]struct{}
	// Behind is called, on a goroutine of its own, when the reader is dropped. It
	// is for a client that has stopped reading, and so never calls Next again.
	Behind func()
}

// Reader is one client's place in a feed.
type Reader struct {
	hub   *Hub
	query *Query
	start Start
	woken chan struct{}

	// The hub's lock guards the rest.
	feed *feed
	// next is the number of the entry to read. Events up to from are skipped.
	next int
	from uint64
	// complete is a version up to which the client has every event, and isExact
	// says that it has none beyond.
	complete uint64
	isExact  bool
	doubt
	// joined counts the feeds that others had opened, and is zero on the reader's own.
	joined  int
	dropped bool
}

// Open returns a reader of the events after start, once its feed is open.
func (h *Hub) Open(ctx context.Context, q *Query, start Start) (*Reader, error) {
	r := &Reader{
		hub: h, query: q, start: start, woken: make(chan struct{}, 1),
		complete: start.Version, isExact: true,
	}
	r.proven = len(q.Streams) == 1 || start.Origin == OwnList
	r.boundBacklog(ctx)
	if err := r.attach(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// attach finds or opens a feed, and waits until it is open.
func (r *Reader) attach(ctx context.Context) error {
	for {
		f, err := r.choose()
		if err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-f.opened:
		}
		if f.isOpen {
			return nil
		}
		if r.joined == 0 {
			return f.ended
		}
	}
}

func (r *Reader) choose() (*feed, error) {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	base := r.complete
	if r.inDoubt() {
		base-- // so that an event at that very version shows
	}
	if base == 0 {
		return nil, errTooOld() // to the apiserver, 0 means any version
	}
	f := r.hub.find(r.query, func(f *feed) bool { return f.ring.floor <= base })
	r.joined++
	if f == nil || r.joined > joinAttempts {
		var err error
		f, err = r.hub.start(r.query, base)
		if err != nil {
			return nil, err
		}
		r.joined = 0
	}
	r.moveTo(f)
	return f, nil
}

func (r *Reader) moveTo(f *feed) {
	if r.feed != nil {
		r.feed.leave(r)
	}
	f.readers[r] = struct{}{}
	r.feed, r.next, r.from = f, f.ring.first, r.complete
	r.searched = f.ring.first
	r.mayBeEvent = r.mayBeEvent || f.ring.floor >= r.start.Version
}

// Encoding returns how the feed's events are encoded, and the apiserver's warnings.
func (r *Reader) Encoding() (codec events.Codec, warnings []string) {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	return r.feed.codec, r.feed.warnings
}

// Columns returns a Table's columns, which are known once Next has returned an event.
func (r *Reader) Columns() json.RawMessage {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	return r.feed.columns
}

// Next waits for the client's next events and bookmarks, and appends them to
// batch. They must not be changed.
func (r *Reader) Next(ctx context.Context, batch []*events.Event) ([]*events.Event, error) {
	for {
		r.hub.mu.Lock()
		taken, err := r.take(batch)
		// A feed can fail for its opener's version, which says nothing about this one.
		tryOwnVersion := r.feed.ended != nil && !r.dropped && r.joined > 0 && r.isExact
		r.hub.mu.Unlock()
		switch {
		case len(taken) > 0:
			return taken, nil
		case tryOwnVersion:
			err = r.attach(ctx)
		case err == nil:
			select {
			case <-ctx.Done():
				err = context.Cause(ctx)
			case <-r.woken:
			}
		}
		if err != nil {
			return nil, err
		}
	}
}

// take reads on in the ring. An error ends the watch, once batch has been sent.
func (r *Reader) take(batch []*events.Event) ([]*events.Event, error) {
	if r.dropped {
		return nil, ErrBehind
	}
	r.moveToOlderFeed()
	f := r.feed
	if f.ended != nil {
		return nil, f.ended
	}
	if err := r.examineStart(); err != nil {
		return nil, err
	}
	for size := 0; r.next < f.ring.end() && size < batchBytes; r.next++ {
		e := f.ring.at(r.next)
		if r.mayHaveHad(e) {
			f.hurry(r.start.Version)
			break
		}
		send, err := r.pass(e)
		if err != nil {
			return batch, err
		}
		if send {
			batch = append(batch, e.Event)
			size += len(e.Frame)
		}
	}
	return batch, nil
}

// pass notes one entry, and reports whether the client is sent it.
func (r *Reader) pass(e *entry) (send bool, err error) {
	switch {
	case e.Type == watch.Bookmark:
		// A client resumes from a bookmark without question, so it must hide no doubt.
		if !r.proven || e.Version < r.complete {
			return false, nil
		}
		r.complete, r.isExact = e.Version, true
		return true, nil
	case e.Version <= r.from:
		return false, nil
	case r.query.Shared:
		r.complete = e.Version
		return r.needs(e), nil
	case e.moved:
		return false, &events.Gone{Reason: events.ObjectMoved, Message: "an object left the labels of one of the caller's rules, and may have those of another"}
	}
	r.isExact = false
	r.feed.newestSent = max(r.feed.newestSent, e.Version)
	return true, nil
}

// moveToOlderFeed lets a feed that was opened to catch up come to its end.
func (r *Reader) moveToOlderFeed() {
	if !r.proven || !r.isExact {
		return
	}
	oldest := r.hub.find(r.query, func(f *feed) bool { return f == r.feed || (f.isOpen && f.ring.floor <= r.complete) })
	if oldest != nil && oldest != r.feed {
		r.moveTo(oldest)
		r.joined = 1
	}
}

// needs reports whether the reader may not go on without an entry.
func (r *Reader) needs(e *entry) bool {
	switch {
	case e.Type == watch.Bookmark:
		return false
	case e.Version <= r.from:
		return !r.proven && e.Version == r.start.Version
	case r.query.Shared:
		_, own := r.start.Namespaces[e.Namespace]
		return own
	}
	return true
}

// skipOthers passes over other tenants' events, so that they wake nobody.
func (r *Reader) skipOthers() {
	ring := &r.feed.ring
	for r.query.Shared && r.next < ring.end() {
		e := ring.at(r.next)
		if e.Type == watch.Bookmark || r.needs(e) {
			return
		}
		r.complete = max(r.complete, e.Version)
		r.next++
	}
}

func (r *Reader) wake() {
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

func (r *Reader) drop() {
	r.dropped = true
	r.feed.leave(r)
	r.wake()
	if r.start.Behind != nil {
		go r.start.Behind()
	}
}

// Close leaves the feed, which stays open for a while.
func (r *Reader) Close() {
	r.hub.mu.Lock()
	defer r.hub.mu.Unlock()
	if r.feed != nil {
		r.feed.leave(r)
	}
}
