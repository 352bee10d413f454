package merge

import (
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/kube/meter"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// itemWriter is where a lister's items go.
type itemWriter interface {
	// begin is given the first page's header, and item the page that it is on.
	begin(header http.Header, protobuf bool) error
	item(from *page, item []byte) error
}

// lister walks the slices in order, at one resourceVersion.
type lister struct {
	*view
	query  url.Values
	accept string
	out    itemWriter
	ahead  lookAhead

	at             cursor
	limit, written int64
	// pinned says that at.Version is settled. It stays empty for an API
	// without resourceVersions.
	pinned bool
	// first is the first page, and contentType its encoding.
	first       *page
	contentType string
	// small says that the last page would have fitted the look-ahead.
	small bool
}

func (m *Merger) newLister(v *view, query url.Values, accept string, out itemWriter) *lister {
	ahead := lookAhead{budget: m.ahead, payer: v.Payer, pending: map[int]chan *http.Response{}}
	return &lister{view: v, query: query, accept: accept, out: out, ahead: ahead}
}

// run writes the items up to the limit. The cursor then says where the rest begins.
func (l *lister) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer l.ahead.close()
	defer cancel()
	if err := l.start(); err != nil {
		return err
	}
	for l.hasMore() && !l.isFull() {
		if err := l.readPage(ctx); err != nil {
			return err
		}
	}
	return l.handOut()
}

func (l *lister) hasMore() bool { return l.at.Slice < len(l.Slices) }
func (l *lister) isFull() bool  { return l.limit > 0 && l.written >= l.limit }

func (l *lister) start() (err error) {
	if text := l.query.Get("limit"); text != "" {
		l.limit, err = strconv.ParseInt(text, 10, 64)
		if err != nil {
			return wire.Refuse(http.StatusBadRequest, "limit %q is not a whole number", text)
		}
		l.limit = min(max(l.limit, 0), math.MaxInt32)
	}
	token := l.query.Get("continue")
	if token == "" {
		return nil
	}
	if l.askedVersion() != "" || l.query.Get("resourceVersionMatch") != "" {
		return wire.Refuse(http.StatusBadRequest, "continue cannot be combined with resourceVersion or resourceVersionMatch")
	}
	l.at, err = l.cursor(token)
	l.pinned = true
	return err
}

// askedVersion returns the query's resourceVersion, unless it means any.
func (l *lister) askedVersion() string {
	if version := l.query.Get("resourceVersion"); version != "0" {
		return version
	}
	return ""
}

// handOut makes sure that the list's version stands for the caller's present slices.
func (l *lister) handOut() error {
	version, _ := strconv.ParseUint(l.at.Version, 10, 64) // no watch can follow any other
	l.ticket.NoteSent(version)
	if !l.StillGranted() {
		return ErrSlicesChanged
	}
	return l.ticket.Err()
}

func (l *lister) readPage(ctx context.Context) error {
	response, err := l.nextPage(ctx) //nolint:bodyclose // it misses the defer, since a closure has the response too
	if answer, ok := errors.AsType[*wire.Answer](err); ok && answer.Code == http.StatusGone {
		// The apiserver's own answer offers a token for the one slice.
		return &events.Gone{Reason: events.TooOld, Message: "the list's resourceVersion is too old"}
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	p := &page{}
	read, err := l.readerFor(p, response.Header)
	if err != nil {
		return err
	}

	var seen, consumed int64
	var writeErr error
	body := &io.LimitedReader{R: response.Body, N: math.MaxInt64}
	err = read(body, func(item []byte) error {
		seen++
		meter.NextItem(response.Body)
		if l.pinned && l.isFull() {
			return nil
		}
		consumed = seen
		if seen <= l.at.Skip {
			return nil
		}
		l.written++
		writeErr = l.out.item(p, item)
		return writeErr
	})
	if writeErr != nil {
		return writeErr
	}
	if err != nil {
		return wire.Unreadable(err)
	}
	l.small = math.MaxInt64-body.N <= aheadBytes
	if err := l.pin(p.meta.ResourceVersion); err != nil {
		return err
	}

	switch {
	case consumed < seen:
		l.at.Skip = consumed
	case p.meta.Continue != "":
		l.at.Continue, l.at.Skip = p.meta.Continue, max(l.at.Skip-seen, 0)
	default:
		l.at = cursor{Version: l.at.Version, Slice: l.at.Slice + 1}
	}
	return nil
}

// pin takes the list's version from its first page, and holds the others to it.
func (l *lister) pin(version string) error {
	if l.pinned {
		if l.at.Version != "" && version != l.at.Version {
			return wire.Refuse(http.StatusBadGateway, "this API does not list at an exact resourceVersion, so its namespaces cannot be merged; list one namespace at a time")
		}
		return nil
	}
	l.pinned, l.at.Version = true, version
	if version == "" {
		l.limit = 0 // without a version to return to there is no second page
	}
	current, err := strconv.ParseUint(version, 10, 64)
	if asked, _ := strconv.ParseUint(l.askedVersion(), 10, 64); err == nil && asked > current {
		refusal := wire.Refuse(http.StatusGatewayTimeout, "Too large resource version: %d, current: %d", asked, current).Retryable()
		refusal.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}}
		return refusal
	}
	return nil
}

func (l *lister) nextPage(ctx context.Context) (*http.Response, error) {
	if response := l.ahead.take(l.at.Slice); response != nil {
		l.fetchAhead(ctx)
		return response, nil
	}
	l.fetchAhead(ctx)
	return l.Send.Open(ctx, l.call(l.at))
}

// fetchAhead begins after the first page, which often fills the answer, and settles the version.
func (l *lister) fetchAhead(ctx context.Context) {
	for i := l.at.Slice + 1; l.small && i < min(l.at.Slice+fanOut, len(l.Slices)); i++ {
		if l.ahead.pending[i] == nil {
			l.ahead.fetch(ctx, i, l.Send, l.call(cursor{Version: l.at.Version, Slice: i}))
		}
	}
}

func (l *lister) call(at cursor) wire.Call {
	query := maps.Clone(l.query)
	query.Del("pretty")
	query.Del("continue")
	query.Del("limit")
	if l.limit > 0 {
		query.Set("limit", strconv.FormatInt(at.Skip+l.limit-l.written, 10))
	}
	if l.pinned || l.takesCurrentVersion() {
		query.Del("resourceVersion")
		query.Del("resourceVersionMatch")
	}
	if at.Continue != "" {
		query.Set("continue", at.Continue)
	} else if at.Version != "" {
		query.Set("resourceVersion", at.Version)
		query.Set("resourceVersionMatch", string(metav1.ResourceVersionMatchExact))
	}
	return wire.SliceCall(l.Request, &l.Slices[at.Slice], query, l.accept)
}

// takesCurrentVersion reports whether the current version will do. It is then
// asked for, since a cache's may be too old to read the other slices at.
func (l *lister) takesCurrentVersion() bool {
	text := l.query.Get("resourceVersion")
	asked, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return false // there is none, or the apiserver is to judge it
	}
	switch metav1.ResourceVersionMatch(l.query.Get("resourceVersionMatch")) {
	case metav1.ResourceVersionMatchNotOlderThan:
		return true
	case "":
		return asked == 0 || l.limit == 0 // with a limit, it means that very version
	default:
		return false
	}
}

// readerFor lets the first page choose the encoding, and holds the rest to it.
func (l *lister) readerFor(p *page, header http.Header) (func(io.Reader, itemFunc) error, error) {
	contentType := header.Get("Content-Type")
	if l.first != nil && contentType != l.contentType {
		return nil, wire.Unreadable(errors.New("slices came in different encodings"))
	}
	codec, err := events.CodecFor(contentType)
	if err != nil {
		return nil, err
	}
	if l.first == nil {
		l.first, l.contentType = p, contentType
		if err := l.out.begin(header, codec.Protobuf); err != nil {
			return nil, err
		}
	}
	if codec.Protobuf {
		return p.readProtobuf, nil
	}
	return p.readJSON, nil
}
