package merge

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/internal/kube/meter"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/feed"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// A watch without a timeout gets one of this to twice this, as at the apiserver.
	// Its client then comes back, and RBAC is asked again.
	defaultTimeout = 30 * time.Minute
	// An informer's watch of several streams ends at a bookmark if one comes in its
	// last minute and a half. Any replica resumes from there, unlike from an event.
	informersTimeout = 5 * time.Minute
	lastBookmarks    = 90 * time.Second
)

var errTimedOut = errors.New("the watch has reached its timeout")

// Watch serves the slices as one watch, until ctx or its timeout ends. A 410 has
// been sent by the time that it is returned, as a *events.Gone.
func (m *Merger) Watch(ctx context.Context, w http.ResponseWriter, r *Read) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	out := &eventStream{w: w, in: r.In, cancel: cancel}
	defer out.close()

	var err error
	switch {
	case r.accepted() == "":
		return events.NotAcceptable()
	case !r.StillGranted():
		err = ErrSlicesChanged
	case len(r.Slices) == 1 && !r.UsesSharedFeed():
		err = m.Forward(ctx, r, func() error { return relay(ctx, out, r) })
	default:
		err = m.watchFeed(ctx, out, r)
	}
	return finishWatch(ctx, out, err)
}

// Expire answers a watch that is not merged with 410.
func Expire(ctx context.Context, w http.ResponseWriter, in *http.Request, gone *events.Gone) error {
	out := &eventStream{w: w, in: in, cancel: func(error) {}}
	defer out.close()
	return out.refuse(ctx, gone.Refusal())
}

// finishWatch tells the client what ended its watch, where that is more than an end.
func finishWatch(ctx context.Context, out *eventStream, err error) error {
	gone, isGone := errors.AsType[*events.Gone](errors.Join(context.Cause(ctx), err))
	if isGone {
		_ = out.refuse(ctx, gone.Refusal()) // a client that has left gets it when it resumes
		return gone
	}
	if failure, ok := errors.AsType[*feed.Failure](err); ok && ctx.Err() == nil {
		if err := out.begin(ctx, failure.Codec); err != nil {
			return err
		}
		return out.send(nil, failure.Event)
	}
	if !out.begun {
		if errors.Is(err, feed.ErrEnded) {
			return wire.Refuse(http.StatusServiceUnavailable, "the apiserver ended the watch as it opened; try again").Retryable()
		}
		return err
	}
	justEnds := errors.Is(err, errTimedOut) || errors.Is(err, feed.ErrEnded) || errors.Is(err, feed.ErrBehind)
	if justEnds || ctx.Err() != nil {
		return nil //nolint:nilerr // the client resumes, or has left
	}
	if answer, ok := errors.AsType[*wire.Answer](err); ok {
		return out.refuse(ctx, refusalOf(answer))
	}
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return errors.Join(out.refuse(ctx, refusal), err)
	}
	return err
}

// maxRefusalCost is the memory that decoding the apiserver's refusal may take.
const maxRefusalCost = 1 << 20

// refusalOf returns the apiserver's refusal in a form that an event can carry.
func refusalOf(answer *wire.Answer) *wire.Refusal {
	status := metav1.Status{Message: answer.Error()}
	_ = wire.DecodeWithin(maxRefusalCost, answer.Header.Get("Content-Type"), answer.Body, &status) // the code says enough
	return wire.Refuse(answer.Code, "%s", status.Message)
}

// relay passes one slice on frame by frame, so that it can end between two.
func relay(ctx context.Context, out *eventStream, r *Read) error {
	call := wire.SliceCall(r.Request, &r.Slices[0], r.Query, r.accepted())
	call.Query.Set("pretty", "false")
	response, err := r.Send.Open(ctx, call)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	codec, err := events.CodecFor(response.Header.Get("Content-Type"))
	if err != nil {
		return err
	}
	out.w.Header()["Warning"] = response.Header["Warning"]
	if err := out.begin(ctx, codec); err != nil {
		return err
	}
	next := codec.Frames(response.Body)
	for {
		frame, err := next()
		if err != nil {
			return feed.ErrEnded
		}
		if err := out.send(nil, &events.Event{Frame: frame}); err != nil {
			return err
		}
		meter.NextFrame(response.Body)
	}
}

// watcher is one client of a feed.
type watcher struct {
	*view
	options internalversion.ListOptions
	out     *eventStream
	query   *feed.Query
	// lastBookmarksFrom is when a bookmark ends the watch, or zero.
	lastBookmarksFrom time.Time
}

func (m *Merger) watchFeed(ctx context.Context, out *eventStream, r *Read) error {
	w := &watcher{out: out}
	if err := w.readOptions(r); err != nil {
		return err
	}
	var err error
	w.view, err = m.bindings.open(ctx, r, reviewsForWatch)
	if err != nil {
		return err
	}
	defer w.close()
	w.warn(out.w.Header())
	err = w.ticket.Follow(func(gone *events.Gone) {
		out.cancel(gone)
		r.endSoon(gone)
	})
	if err != nil {
		return err
	}
	w.query = w.feedQuery(w.options.TimeoutSeconds)
	timeout := w.timeout()
	if len(w.query.Streams) > 1 {
		if err := m.Book.Registered(ctx); err != nil {
			return err
		}
		if timeout >= informersTimeout {
			w.lastBookmarksFrom = time.Now().Add(timeout - lastBookmarks)
		}
	}
	deadline := time.Now().Add(timeout)

	start, err := w.start(ctx, m)
	if err != nil {
		return err
	}
	reader, err := m.Feeds.Open(ctx, w.query, start)
	if err != nil {
		if namespacesChanged(err) {
			m.reviewAfresh(ctx, r)
		}
		return err
	}
	defer reader.Close()
	codec, warnings := reader.Encoding()
	if !out.begun {
		out.w.Header()["Warning"] = append(out.w.Header()["Warning"], warnings...)
	}
	if err := out.begin(ctx, codec); err != nil {
		return err
	}
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errTimedOut)
	defer cancel()
	return w.follow(ctx, reader)
}

// readOptions judges the query as the apiserver would, since a feed is opened with its own.
func (w *watcher) readOptions(r *Read) error {
	if err := scheme.ParameterCodec.DecodeParameters(r.Query, metav1.SchemeGroupVersion, &w.options); err != nil {
		return wire.Refuse(http.StatusBadRequest, "%v", err)
	}
	problems := validation.ValidateListOptions(&w.options, true)
	if len(problems) == 0 {
		return nil
	}
	status := apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", problems).ErrStatus
	refusal := wire.Refuse(int(status.Code), "%s", status.Message)
	refusal.Details = status.Details
	return refusal
}

func (w *watcher) timeout() time.Duration {
	const longest = int64(365 * 24 * time.Hour / time.Second)
	if seconds := w.options.TimeoutSeconds; seconds != nil && *seconds > 0 {
		return time.Duration(min(*seconds, longest)) * time.Second
	}
	return defaultTimeout + rand.N(defaultTimeout) //nolint:gosec // it only spreads the clients' return
}

func (w *watcher) follow(ctx context.Context, reader *feed.Reader) error {
	var batch []*events.Event
	for {
		var err error
		batch, err = reader.Next(ctx, batch[:0])
		if err != nil {
			return err
		}
		wanted := batch[:0]
		for _, e := range batch {
			if e.Type != watch.Bookmark || w.options.AllowWatchBookmarks {
				wanted = append(wanted, e)
				w.ticket.NoteSent(e.Version)
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := w.out.send(reader.Columns, wanted...); err != nil {
			return err
		}
		if w.isGoodEnd(wanted) {
			return errTimedOut
		}
		clear(batch)
	}
}

func (w *watcher) isGoodEnd(sent []*events.Event) bool {
	if len(sent) == 0 || w.lastBookmarksFrom.IsZero() {
		return false
	}
	return sent[len(sent)-1].Type == watch.Bookmark && time.Now().After(w.lastBookmarksFrom)
}
