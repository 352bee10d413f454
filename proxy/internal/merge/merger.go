package merge

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

var errMayHaveMoved = errors.New("an object left the labels of one of the caller's rules, and may have those of another")

// merger writes several slices' events in the order in which they arrive.
type merger struct {
	out            eventWriter
	trail          *trail
	slices         []authz.Slice
	wantsBookmarks bool
	// fromState says that the watch starts from no version, so that each
	// slice's first bookmark may be a closing one.
	fromState bool
	// initial is set until a streaming list has had its closing bookmark.
	initial bool
	// positions are how far each slice has been sent. A slice that begins with
	// the current state has none until its first bookmark, as those events
	// come in no order.
	positions []uint64
	// bookmarks holds each slice's latest, and bookmarked the last one sent.
	bookmarks  []event
	bookmarked uint64
	columns    json.RawMessage
	sentAny    bool
	expired    bool
}

type sliceEvent struct {
	event
	slice int
	err   error
}

func (g *merger) run(ctx context.Context, cancel func(), responses []*http.Response) error {
	events, listed := make(chan sliceEvent), make(chan struct{})
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	if !g.initial {
		close(listed)
	}
	for i, response := range responses {
		readers.Go(func() { readSlice(ctx, cancel, g.out.codec, i, response.Body, events, listed) })
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case e := <-events:
			wasInitial := g.initial
			if err := g.handle(e); err != nil || e.kind == watch.Error {
				return err
			}
			if wasInitial && !g.initial {
				close(listed)
			}
		}
	}
}

// readSlice ends the whole watch when its slice ends. In a streaming list it
// waits after the slice's closing bookmark until all slices have had theirs.
func readSlice(ctx context.Context, cancel func(), codec eventCodec, slice int, body io.ReadCloser, events chan<- sliceEvent, listed <-chan struct{}) {
	defer cancel()
	next := codec.frames(body)
	for {
		frame, err := next()
		if err != nil {
			return
		}
		e := sliceEvent{slice: slice}
		e.event, e.err = codec.parse(frame)
		select {
		case events <- e:
		case <-ctx.Done():
			return
		}
		if e.kind == watch.Bookmark {
			select {
			case <-listed:
			case <-ctx.Done():
				return
			}
		}
	}
}

func (g *merger) handle(e sliceEvent) error {
	if e.err != nil {
		return wire.Unreadable(e.err)
	}
	if g.columns == nil {
		g.columns = e.columns
	}
	if e.kind == watch.Error {
		g.expired = e.expired()
		return g.out.send(e.frame)
	}
	// The other slice may already have reported the object as added.
	if e.kind == watch.Deleted && g.slices[e.slice].Movable {
		g.expired = true
		return errMayHaveMoved
	}
	if e.kind == watch.Bookmark || g.positions[e.slice] != 0 {
		g.positions[e.slice] = max(g.positions[e.slice], e.version)
	}
	moved := step{slice: e.slice, position: g.positions[e.slice]}
	if e.kind != watch.Bookmark {
		// Nobody resumes from the middle of a streaming list.
		if !g.initial {
			moved.handed = e.version
			g.trail.record(moved)
		}
		return g.send(e.event)
	}

	g.bookmarks[e.slice] = e.event
	due := g.dueBookmark()
	moved.handed = due.version
	if g.trail.record(moved); due.frame == nil {
		return nil
	}
	g.bookmarked, g.initial = due.version, false
	return g.send(due)
}

// dueBookmark returns the newest bookmark that every slice has reached, if the
// client has not had it. The first of a streaming list is a closing bookmark,
// because no slice sends another kind before its own.
func (g *merger) dueBookmark() (due event) {
	reached := slices.Min(g.positions)
	for _, b := range g.bookmarks {
		if g.wantsBookmarks && b.version <= reached && b.version > max(due.version, g.bookmarked) {
			due = b
		}
	}
	if due.frame != nil {
		for i := range g.bookmarks {
			if g.fromState && g.bookmarked == 0 || g.bookmarks[i].version <= due.version {
				g.bookmarks[i] = event{} // a second closing bookmark must never be sent
			}
		}
	}
	return due
}

func (g *merger) send(e event) error {
	if !g.sentAny && e.columns == nil && g.columns != nil {
		if err := e.withColumns(g.columns); err != nil {
			return wire.Unreadable(err)
		}
	}
	g.sentAny = true
	return g.out.send(e.frame)
}
