package merge

import (
	"cmp"
	"context"
	"encoding/json"
	"mime"
	"net/http"
	"strconv"
	"strings"

	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/feed"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// start returns where the client stands in its feed. A client that wants the
// current state is sent it first.
func (w *watcher) start(ctx context.Context, m *Merger) (start feed.Start, err error) {
	start = feed.Start{Origin: feed.OwnList, Current: w.currentVersion, Behind: func() { w.End(feed.ErrBehind) }}
	if w.query.Shared {
		start.Namespaces = make(map[string]struct{}, len(w.Slices))
		for i := range w.Slices {
			start.Namespaces[w.Slices[i].Namespace] = struct{}{}
		}
	}
	var asked uint64
	if text := w.options.ResourceVersion; text != "" {
		asked, err = strconv.ParseUint(text, 10, 64)
		if err != nil {
			return start, wire.Refuse(http.StatusBadRequest, "resourceVersion %q is not a number, so namespaces cannot be merged from it; watch one namespace at a time", text)
		}
	}
	wantsState := asked == 0
	if w.options.SendInitialEvents != nil {
		wantsState = *w.options.SendInitialEvents
	}
	switch {
	case wantsState:
		start.Version, err = w.sendState(ctx, m)
	case asked == 0:
		start.Version, err = w.currentVersion(ctx)
	default:
		start.Version, start.Origin = asked, feed.Anywhere
		err = w.ticket.Resume(ctx, asked, w.resource())
		orderMatters := err == nil && len(w.query.Streams) > 1
		if orderMatters && !w.HasReplicas && m.Book.OnlySender(ctx, asked, w.resource()) {
			start.Origin = feed.ThisProcess
		}
	}
	return start, err
}

// sendState writes the merged list as events, and returns its version. A streaming
// list of each namespace would cost the apiserver the whole cluster's objects each time.
func (w *watcher) sendState(ctx context.Context, m *Merger) (uint64, error) {
	if err := m.Feeds.CanOpen(w.query); err != nil {
		return 0, err
	}
	query := w.selection()
	if w.options.ResourceVersion != "" {
		query.Set("resourceVersion", w.options.ResourceVersion)
	}
	state := &stateWriter{ctx: ctx, out: w.out, bareRows: w.query.BareRows}
	l := m.newLister(w.view, query, asList(w.accepted()), state)
	if err := l.run(ctx); err != nil {
		if namespacesChanged(err) {
			m.reviewAfresh(ctx, w.whole)
		}
		return 0, err
	}
	version, err := parseVersion(l.at.Version)
	if err != nil {
		// An API without versions usually has no watch either, and says that better.
		return 0, cmp.Or(w.try(ctx, &w.Slices[0]), err)
	}
	if w.options.AllowWatchBookmarks {
		bookmark, err := state.codec.Bookmark(l.first.kind, l.at.Version, true)
		if err != nil {
			return 0, err
		}
		state.columns, state.batch = l.first.columns, append(state.batch, bookmark)
	}
	return version, state.flush()
}

// asList turns the forms of a watch into those of the list with the same objects.
func asList(accept string) string {
	clauses := wire.Tokens([]string{accept})
	for i, clause := range clauses {
		mediaType, params, err := mime.ParseMediaType(clause)
		if err != nil {
			continue
		}
		delete(params, "stream")
		if params["as"] == "PartialObjectMetadata" {
			params["as"] += "List"
		}
		clauses[i] = mime.FormatMediaType(mediaType, params)
	}
	return strings.Join(clauses, ",")
}

// stateWriter writes a list's items as ADDED events.
type stateWriter struct {
	ctx      context.Context
	out      *eventStream
	bareRows bool

	codec   events.Codec
	columns json.RawMessage
	batch   []*events.Event
	bytes   int
}

func (s *stateWriter) begin(header http.Header, protobuf bool) error {
	s.codec = events.Codec{Protobuf: protobuf, BareRows: s.bareRows}
	s.out.w.Header()["Warning"] = append(s.out.w.Header()["Warning"], header["Warning"]...)
	return nil
}

// item holds the first events back, as a list does, so that a slice which fails
// early still gets its status.
func (s *stateWriter) item(from *page, item []byte) error {
	e, err := s.codec.Added(from.kind, item)
	if err != nil {
		return wire.Unreadable(err)
	}
	s.columns, s.batch = from.columns, append(s.batch, e)
	s.bytes += len(e.Frame)
	if s.bytes < holdBack {
		return nil
	}
	return s.flush()
}

func (s *stateWriter) flush() error {
	if err := s.out.begin(s.ctx, s.codec); err != nil {
		return err
	}
	err := s.out.send(func() json.RawMessage { return s.columns }, s.batch...)
	s.batch, s.bytes = nil, 0
	return err
}
