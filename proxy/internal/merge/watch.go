package merge

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// ErrSlicesChanged, as the cause of a watch's context, ends it with 410.
var ErrSlicesChanged = errors.New("the caller's grants changed")

// Watch serves the slices as one watch, until one of them or ctx ends.
func (m *Memory) Watch(ctx context.Context, w http.ResponseWriter, r *Read) error {
	accept := wire.Accepting(strings.Join(r.Header["Accept"], ","), wire.JSON, wire.Protobuf)
	if accept == "" {
		return notAcceptable()
	}
	from, positions, err := m.start(r)
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok && refusal.Code == http.StatusGone {
		return expire(w, accept, refusal)
	} else if err != nil {
		return err
	}
	upstream, cancel := context.WithCancel(ctx)
	defer cancel()
	responses, err := r.openWatches(upstream, cancel, accept, positions) //nolint:bodyclose // closed below
	defer func() {
		for _, response := range responses {
			if response != nil {
				response.Body.Close()
			}
		}
	}()
	if answer, ok := errors.AsType[*wire.Answer](err); ok && answer.Code == http.StatusGone {
		m.Forget(r)
	}
	if err != nil {
		return err
	}
	out, err := beginWatch(w, responses)
	if err != nil {
		return err
	}

	if len(responses) == 1 {
		m.listed(r, 0)
		err = out.relay(responses[0].Body)
	} else {
		g := &merger{out: out, slices: r.Slices, positions: positions, trail: m.watching(r, from, positions), bookmarks: make([]event, len(positions))}
		g.wantsBookmarks, g.fromState = r.flag("allowWatchBookmarks"), from == 0
		g.initial = g.wantsBookmarks && r.flag("sendInitialEvents")
		err = g.run(upstream, cancel, responses)
		if g.trail.end(); g.expired {
			m.Forget(r)
		}
	}
	if errors.Is(context.Cause(ctx), ErrSlicesChanged) {
		return out.refuse(gone("%v", ErrSlicesChanged))
	}
	if errors.Is(err, errMayHaveMoved) {
		return out.refuse(gone("%v", err))
	}
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return errors.Join(out.refuse(refusal), err)
	}
	return err
}

// flag reads a boolean as the apiserver does.
func (r *Read) flag(name string) (set bool) {
	values := r.Query[name]
	_ = runtime.Convert_Slice_string_To_bool(&values, &set, nil) // it never fails
	return set
}

// start returns the client's resourceVersion and each slice's. They are zero
// for a watch that begins with the current state, or at no particular version.
func (m *Memory) start(r *Read) (uint64, []uint64, error) {
	text := r.Query.Get("resourceVersion")
	if text == "" || text == "0" || r.flag("sendInitialEvents") {
		return 0, make([]uint64, len(r.Slices)), nil
	}
	version, err := strconv.ParseUint(text, 10, 64)
	if err != nil && len(r.Slices) > 1 {
		return 0, nil, wire.Refuse(http.StatusBadRequest, "resourceVersion %q is not a number, so namespaces cannot be merged from it; watch one namespace at a time", text)
	}
	positions, ok := m.resume(r, version)
	if !ok {
		return 0, nil, gone("Gatehouse does not know that every one of the caller's namespaces was sent up to resourceVersion %s", text)
	}
	return version, positions, nil
}

func (r *Read) openWatches(ctx context.Context, cancel func(), accept string, positions []uint64) ([]*http.Response, error) {
	responses := make([]*http.Response, len(r.Slices))
	var group errgroup.Group
	var first sync.Once
	var failure error
	group.SetLimit(fanOut)
	for i := range r.Slices {
		query := maps.Clone(r.Query)
		query.Del("pretty")
		if positions[i] != 0 {
			query.Set("resourceVersion", strconv.FormatUint(positions[i], 10))
		}
		if len(r.Slices) > 1 {
			query.Set("allowWatchBookmarks", "true") // they tell how far a quiet slice is
		}
		group.Go(func() (err error) {
			if responses[i], err = r.Send.Open(ctx, wire.SliceCall(r.Request, &r.Slices[i], query, accept)); err != nil { //nolint:bodyclose // Watch closes it
				first.Do(func() { failure = err; cancel() })
			}
			return nil
		})
	}
	return responses, errors.Join(group.Wait(), failure)
}

// eventWriter is a watch's response.
type eventWriter struct {
	w     http.ResponseWriter
	codec eventCodec
}

func beginWatch(w http.ResponseWriter, responses []*http.Response) (eventWriter, error) {
	contentType := responses[0].Header.Get("Content-Type")
	if slices.ContainsFunc(responses, func(r *http.Response) bool { return r.Header.Get("Content-Type") != contentType }) {
		return eventWriter{}, wire.Unreadable(errors.New("slices came in different encodings"))
	}
	codec, err := codecFor(contentType)
	if err != nil {
		return eventWriter{}, err
	}
	copyWarnings(w.Header(), responses[0].Header)
	out := eventWriter{w, codec}
	return out, out.begin(contentType)
}

// expire answers 410 as the apiserver does, in a watch of one ERROR event.
// Some clients take any failure to open a watch as a reason to repeat it.
func expire(w http.ResponseWriter, accept string, refusal *wire.Refusal) error {
	out, contentType := eventWriter{w: w}, wire.JSON
	if wire.Accepting(accept, wire.JSON) == "" {
		out.codec.protobuf, contentType = true, wire.Protobuf+";stream=watch"
	}
	if err := out.begin(contentType); err != nil {
		return err
	}
	return out.refuse(refusal)
}

func (out eventWriter) begin(contentType string) error {
	out.w.Header().Set("Content-Type", contentType)
	out.w.Header().Set("Cache-Control", "no-cache, private")
	out.w.WriteHeader(http.StatusOK)
	return http.NewResponseController(out.w).Flush()
}

func (out eventWriter) send(frame []byte) error {
	if err := out.codec.write(out.w, frame); err != nil {
		return err
	}
	return http.NewResponseController(out.w).Flush()
}

func (out eventWriter) refuse(refusal *wire.Refusal) error {
	frame, err := out.codec.errorFrame(refusal)
	if err != nil {
		return err
	}
	return out.send(frame)
}

// relay passes one slice on frame by frame, so that it can end between two.
func (out eventWriter) relay(body io.ReadCloser) error {
	next := out.codec.frames(body)
	for {
		frame, err := next()
		if err != nil {
			return nil //nolint:nilerr // a watch just ends, and its client resumes
		}
		if err := out.send(frame); err != nil {
			return err
		}
	}
}
