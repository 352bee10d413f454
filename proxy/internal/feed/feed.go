package feed

import (
	"encoding/json"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

const (
	// window is how long an event waits for earlier ones of other slices.
	window = 10 * time.Millisecond
	// Most of a feed's cost is one write for each reader that it wakes. So a busy
	// one pauses between batches, for at least window and longer with many readers.
	pausePerReader = 250 * time.Microsecond
	longestPause   = 50 * time.Millisecond
	// backlogWindow is that wait for the events that arrive as a feed opens.
	backlogWindow = 50 * time.Millisecond
	// linger is how long a feed outlives its last reader, who often comes back.
	linger = 3 * time.Second
	// longestLinger outlasts the minute between the apiserver's bookmarks.
	longestLinger = 75 * time.Second
)

var (
	// ErrEnded means that a feed is over, and that its client may resume.
	ErrEnded = errors.New("the feed has ended")
	// ErrBehind means that the ring no longer holds a reader's next event.
	ErrBehind = errors.New("the client read too slowly, and fell behind its feed")
)

// feed is one query's upstream watches and their recent events. The hub's lock guards it.
type feed struct {
	hub     *Hub
	scope   *scope
	query   *Query
	cancel  func()
	release func()

	// opened is closed once every stream is open, or the feed has ended.
	opened   chan struct{}
	isOpen   bool
	codec    events.Codec
	hasCodec bool
	warnings []string
	columns  json.RawMessage

	streams   []openStream
	hurriedAt time.Time
	// awaited is the newest version that a reader has waited for every stream to reach.
	awaited uint64

	order order
	ring  ring
	// reading is the size of the large frames that are on their way in, and
	// borrowed what the feed has taken of the hub's loans.
	reading, borrowed int64
	// newestSent is the newest event that a reader has taken.
	newestSent uint64

	readers     map[*Reader]struct{}
	unreadSince time.Time
	// published is when the last batch was, and pause how long the next should wait.
	published time.Time
	pause     time.Duration
	// Each timer is nil unless it is running.
	publishTimer, tidyTimer *time.Timer
	// ended is why the feed is over, or nil.
	ended error
}

// arrive takes in an event of one stream.
func (f *feed) arrive(a arrival) {
	if f.ended != nil {
		return
	}
	if a.Columns != nil {
		f.columns = a.Columns
	}
	f.order.add(a)
	wasQuiet := f.query.Shared && f.pauseLeft() <= 0
	if wasQuiet || f.order.full() {
		f.publish(f.order.takeAll())
		return
	}
	f.publishAfter(max(window, f.pauseLeft()))
}

func (f *feed) pauseLeft() time.Duration { return f.pause - time.Since(f.published) }

// publishAfter publishes what has arrived so far after a wait, together with
// whatever arrives meanwhile and belongs before it.
func (f *feed) publishAfter(wait time.Duration) {
	if !f.isOpen || f.publishTimer != nil || f.order.empty() {
		return
	}
	ripe := f.order.newestWaiting()
	f.publishTimer = f.after(wait, func() {
		f.publishTimer = nil
		if f.query.Shared {
			ripe = f.order.newestWaiting()
		}
		f.publish(f.order.take(ripe))
		f.publishAfter(f.pause)
	})
}

// after runs a step under the lock, unless the feed has ended by then.
func (f *feed) after(wait time.Duration, step func()) *time.Timer {
	return time.AfterFunc(wait, func() {
		f.hub.mu.Lock()
		defer f.hub.mu.Unlock()
		if f.ended == nil {
			step()
			f.borrow()
		}
	})
}

// publish adds a sorted batch to the ring, and wakes the readers whom it concerns.
func (f *feed) publish(batch []arrival) {
	f.published = time.Now()
	var firstLate uint64
	for _, a := range batch {
		late := f.order.advance(a)
		if late && firstLate == 0 {
			firstLate = a.Version
		}
		if a.Type != watch.Bookmark {
			moved := a.Type == watch.Deleted && f.query.Streams[a.stream].Movable
			f.ring.add(entry{Event: a.Event, moved: moved, added: f.published})
		}
	}
	if bookmark := f.order.dueBookmark(); bookmark != nil {
		f.ring.add(entry{Event: bookmark, added: f.published})
	}
	f.scope.highest = max(f.scope.highest, f.order.highest)
	if firstLate != 0 {
		f.suspectFrom(firstLate)
	}
	f.trim()
	hasOlder := f.hub.find(f.query, func(*feed) bool { return true }) != f
	f.pause = 0
	for r := range f.readers {
		r.skipOthers()
		if r.next < f.ring.end() || hasOlder {
			r.wake()
			f.pause += pausePerReader
		}
	}
	f.pause = min(max(f.pause, window), longestPause)
}

// suspectFrom notes that a client who holds one of the events from version on
// may lack an earlier one. That covers every feed of the scope, since the client
// may have resumed at another already.
func (f *feed) suspectFrom(version uint64) {
	if f.query.Shared {
		return
	}
	f.hub.suspects.add(f.query, span{version, f.scope.highest})
	for _, other := range f.scope.feeds {
		for r := range other.readers {
			r.wake()
		}
	}
}

// settled reports whether no event can still arrive that belongs before one
// that was handed out.
func (f *feed) settled() bool { return f.order.progress >= f.newestSent }

func (f *feed) leave(r *Reader) {
	delete(f.readers, r)
	if len(f.readers) == 0 && f.ended == nil {
		f.unreadSince = time.Now()
		f.tidySoon()
	}
}

// tidySoon frees what nobody needs: the feed itself, or events past its budget.
func (f *feed) tidySoon() {
	if f.tidyTimer != nil {
		return
	}
	f.tidyTimer = f.after(time.Second, func() {
		f.tidyTimer = nil
		f.trim()
		if len(f.readers) > 0 {
			return
		}
		wait := longestLinger
		if f.settled() {
			wait = linger
		}
		if time.Since(f.unreadSince) >= wait {
			f.end(ErrEnded)
			return
		}
		f.tidySoon()
	})
}

// end closes the feed's watches and empties its ring. Its readers resume elsewhere.
func (f *feed) end(why error) {
	if f.ended != nil {
		return
	}
	f.ended = why
	f.cancel()
	f.release()
	f.ring.entries, f.ring.bytes, f.order.waiting = nil, 0, nil
	f.pay()
	f.borrow()
	for _, timer := range []*time.Timer{f.publishTimer, f.tidyTimer} {
		if timer != nil {
			timer.Stop()
		}
	}
	if !f.isOpen {
		close(f.opened)
	}
	if !f.settled() {
		f.suspectFrom(f.order.progress + 1)
	}
	for r := range f.readers {
		r.wake()
	}
	f.scope.feeds = slices.DeleteFunc(f.scope.feeds, func(other *feed) bool { return other == f })
	if len(f.scope.feeds) == 0 {
		delete(f.hub.scopes, f.query.Scope)
	}
}
