package merge

import (
	"context"
	"errors"
	"io"
	"maps"
	"math"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Protobuf states a list's length before its items, so it cannot be streamed.
// A client that also accepts JSON gets that once a list outgrows the first
// bound, and one that does not is refused at the second.
const (
	preferredProtobufBytes = 4 << 20
	requiredProtobufBytes  = 32 << 20
)

// listCodec reads pages and writes their items as one list.
type listCodec interface {
	// read passes each of a page's items to keep, and writes those it keeps.
	read(page io.Reader, keep func() bool) (metav1.ListMeta, error)
	finish(metav1.ListMeta) error
}

// Single returns the call for a read of one slice, whose answer needs no merging.
func (m *Memory) Single(r *Read) (wire.Call, error) {
	if token := r.Query.Get("continue"); strings.HasPrefix(token, tokenPrefix) || token != "" && m.changed(r) {
		return wire.Call{}, errForeignToken()
	}
	if r.Request.Verb == "watch" {
		if _, _, err := m.start(r); err != nil {
			return wire.Call{}, err
		}
	}
	m.listed(r, 0)
	return wire.SliceCall(r.Request, &r.Slices[0], r.Query, ""), nil
}

// List writes the slices as one list. If it fails after it has begun to write,
// the caller must break the connection.
func (m *Memory) List(ctx context.Context, w http.ResponseWriter, r *Read) error {
	accept := wire.Accepting(strings.Join(r.Header["Accept"], ","), wire.JSON, wire.Protobuf)
	asJSON := wire.Accepting(accept, wire.JSON)
	if accept == "" {
		return notAcceptable()
	}
	err := m.list(ctx, w, r, accept, asJSON != "")
	if asJSON != "" && (errors.Is(err, errTooLarge) || errors.Is(err, errNoRoom)) {
		r.Release()
		return m.list(ctx, w, r, asJSON, true)
	}
	if errors.Is(err, errTooLarge) {
		return wire.Refuse(http.StatusNotAcceptable, "a merged list in protobuf can be at most %d MiB; page with limit, or accept JSON too", requiredProtobufBytes>>20)
	}
	return err
}

func (m *Memory) list(ctx context.Context, w http.ResponseWriter, r *Read, accept string, acceptsJSON bool) error {
	ctx, cancel := context.WithCancel(ctx)
	l := &lister{Read: r, accept: accept, acceptsJSON: acceptsJSON, out: newOutput(w, r.Header), ahead: map[int]chan page{}}
	defer func() {
		cancel()
		for _, pending := range l.ahead {
			if p := <-pending; p.err == nil {
				p.response.Body.Close()
			}
		}
	}()
	if err := l.start(); err != nil {
		return err
	}
	for l.at.Slice < len(r.Slices) && (l.limit == 0 || l.written < l.limit) {
		if err := l.readPage(ctx); err != nil {
			return err
		}
	}

	meta := metav1.ListMeta{ResourceVersion: l.at.Version}
	if l.at.Slice < len(r.Slices) {
		meta.Continue = r.token(l.at)
	}
	version, _ := strconv.ParseUint(meta.ResourceVersion, 10, 64)
	m.listed(r, version)
	if err := l.codec.finish(meta); err != nil {
		return err
	}
	return l.out.Close()
}

// lister walks the slices in order. Later slices are requested ahead, but only
// their headers are waited for, so flow control holds their items upstream.
type lister struct {
	*Read
	accept      string
	acceptsJSON bool
	out         *output
	codec       listCodec

	at             cursor
	limit, written int64
	// pinned says that at.Version is settled. It stays empty for an API
	// without resourceVersions.
	pinned bool
	ahead  map[int]chan page
}

type page struct {
	response *http.Response
	err      error
}

func (l *lister) start() (err error) {
	if text := l.Query.Get("limit"); text != "" {
		if l.limit, err = strconv.ParseInt(text, 10, 64); err != nil {
			return wire.Refuse(http.StatusBadRequest, "limit %q is not a whole number", text)
		}
		l.limit = min(max(l.limit, 0), math.MaxInt32)
	}
	token := l.Query.Get("continue")
	if token == "" {
		return nil
	}
	if version := l.Query.Get("resourceVersion"); version != "" && version != "0" || l.Query.Get("resourceVersionMatch") != "" {
		return wire.Refuse(http.StatusBadRequest, "continue cannot be combined with resourceVersion or resourceVersionMatch")
	}
	l.at, err = l.cursor(token)
	l.pinned = true
	return err
}

func (l *lister) readPage(ctx context.Context) error {
	response, err := l.nextPage(ctx)
	if answer, ok := errors.AsType[*wire.Answer](err); ok && answer.Code == http.StatusGone {
		// The apiserver's own answer offers a token for the one slice.
		return gone("the list's resourceVersion is too old")
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if err := l.useCodec(response.Header); err != nil {
		return err
	}

	var seen, consumed int64
	meta, err := l.codec.read(response.Body, func() bool {
		if seen++; l.pinned && l.limit > 0 && l.written >= l.limit {
			return false
		}
		if consumed = seen; seen <= l.at.Skip {
			return false
		}
		l.written++
		return true
	})
	switch {
	case err != nil:
		return err
	case !l.pinned:
		l.pinned, l.at.Version = true, meta.ResourceVersion
		if meta.ResourceVersion == "" {
			l.limit = 0 // without a version to return to there is no second page
		}
	case l.at.Version != "" && meta.ResourceVersion != l.at.Version:
		return wire.Refuse(http.StatusBadGateway, "this API does not list at an exact resourceVersion, so its namespaces cannot be merged; list one namespace at a time")
	}

	switch {
	case consumed < seen:
		l.at.Skip = consumed
	case meta.Continue != "":
		l.at.Continue, l.at.Skip = meta.Continue, max(l.at.Skip-seen, 0)
	default:
		l.at = cursor{Version: l.at.Version, Slice: l.at.Slice + 1}
	}
	return nil
}

func (l *lister) nextPage(ctx context.Context) (*http.Response, error) {
	// The first page of an answer often fills it, and settles the version.
	if l.codec != nil {
		for i := l.at.Slice + 1; i < min(l.at.Slice+fanOut, len(l.Slices)); i++ {
			if l.ahead[i] == nil {
				call, done := l.call(cursor{Version: l.at.Version, Slice: i}), make(chan page, 1)
				l.ahead[i] = done
				go func() {
					response, err := l.Send.Open(ctx, call) //nolint:bodyclose // whoever takes it from the channel closes it
					done <- page{response, err}
				}()
			}
		}
	}
	if pending := l.ahead[l.at.Slice]; pending != nil {
		delete(l.ahead, l.at.Slice)
		p := <-pending
		return p.response, p.err
	}
	return l.Send.Open(ctx, l.call(l.at))
}

func (l *lister) call(at cursor) wire.Call {
	query := maps.Clone(l.Query)
	query.Del("pretty")
	query.Del("continue")
	query.Del("limit")
	if l.limit > 0 {
		query.Set("limit", strconv.FormatInt(at.Skip+l.limit-l.written, 10))
	}
	// A cache may answer "0" with a version too old to read the others at.
	if l.pinned || query.Get("resourceVersion") == "0" && query.Get("resourceVersionMatch") != string(metav1.ResourceVersionMatchExact) {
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

// useCodec lets the first page choose the encoding, and holds the rest to it.
func (l *lister) useCodec(header http.Header) error {
	contentType := header.Get("Content-Type")
	if l.codec != nil {
		if contentType != l.out.header.Get("Content-Type") {
			return wire.Unreadable(errors.New("slices came in different encodings"))
		}
		return nil
	}
	switch wire.MediaType(contentType) {
	case wire.JSON:
		l.codec = &jsonList{out: l.out}
	case wire.Protobuf:
		codec := &protobufList{out: l.out, room: requiredProtobufBytes, hold: l.Hold}
		if l.codec = codec; l.acceptsJSON {
			codec.room = preferredProtobufBytes
		}
	default:
		return notAcceptable()
	}
	l.out.header.Set("Content-Type", contentType)
	copyWarnings(l.out.header, header)
	return nil
}
