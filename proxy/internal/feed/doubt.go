package feed

import (
	"context"
	"fmt"
	"math"

	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

// doubt is what a reader knows about the version that its client resumed from.
type doubt struct {
	// proven says that the client did have every event up to that version, and none beyond.
	proven bool
	// mayBeEvent says that the version is an event, or that the feed starts too late to tell.
	mayBeEvent bool
	// searched is the number of the first entry that has not been looked at for it.
	searched int
	// backlog is the newest version that the client may have been sent before.
	backlog uint64
}

// inDoubt reports whether the client's version, if it is an event, may have been
// sent out of order.
func (r *Reader) inDoubt() bool {
	if r.proven {
		return false
	}
	return r.start.Origin == Anywhere || r.hub.suspects.contain(r.query, r.start.Version)
}

func (r *Reader) boundBacklog(ctx context.Context) {
	r.hub.mu.Lock()
	inDoubt := r.inDoubt()
	r.hub.mu.Unlock()
	if !inDoubt {
		return
	}
	current, err := r.start.Current(ctx)
	if err != nil {
		current = math.MaxUint64
	}
	r.backlog = current
}

// examineStart refuses a client that may lack events from before its version, and
// notes when it is certain that it lacks none.
func (r *Reader) examineStart() error {
	if r.proven {
		return nil
	}
	f, version := r.feed, r.start.Version
	for r.searched = max(r.searched, f.ring.first); r.searched < f.ring.end(); r.searched++ {
		e := f.ring.at(r.searched)
		if e.Version == version && e.Type != watch.Bookmark {
			r.mayBeEvent = true
		}
	}
	if r.mayBeEvent && r.inDoubt() {
		return r.errOutOfOrder()
	}
	// Another feed may have sent that event, and yet find an earlier one.
	for _, other := range f.scope.feeds {
		mayKnowMore := other == f || other.newestSent >= version
		if mayKnowMore && other.order.progress < version {
			return nil
		}
	}
	r.proven = true
	return nil
}

// mayHaveHad reports whether an event must wait. Sent twice, it could move its
// object backwards before the client is told to list again.
func (r *Reader) mayHaveHad(e *entry) bool {
	inBacklog := e.Type != watch.Bookmark && e.Version > r.from && e.Version <= r.backlog
	return inBacklog && !r.proven && r.feed.order.progress < r.start.Version
}

func (r *Reader) errOutOfOrder() *events.Gone {
	if r.start.Origin == Anywhere {
		return &events.Gone{Reason: events.OrderUnknown, Message: fmt.Sprintf(
			"resourceVersion %d is an event that another Gatehouse process may have sent out of order with those of the caller's other namespaces", r.start.Version)}
	}
	return &events.Gone{Reason: events.OutOfOrder, Message: fmt.Sprintf(
		"resourceVersion %d may have been sent out of order with the events of the caller's other namespaces", r.start.Version)}
}
