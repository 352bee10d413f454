package feed

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// opening is how many streams a feed opens at a time.
	opening = 8
	// A stream is given up when emptyTries of its watches in a row end within
	// shortestStream, with nothing to show.
	shortestStream = 500 * time.Millisecond
	emptyTries     = 3
	// The apiserver sends a bookmark two seconds before a watch's timeout, so one
	// of hurriedTimeout tells within about a second how far its stream is.
	hurriedTimeout = "3"
	hurryEvery     = time.Second
)

// openStream is a stream's present watch.
type openStream struct {
	interrupt func()
	// hurried says that it was interrupted to be opened with hurriedTimeout.
	hurried bool
}

// hurry asks the streams that have not reached a version for a bookmark.
func (f *feed) hurry(version uint64) {
	f.awaited = max(f.awaited, version)
	if !f.isOpen || time.Since(f.hurriedAt) < hurryEvery {
		return
	}
	f.hurriedAt = time.Now()
	for i := range f.streams {
		if f.order.positions[i] < version {
			f.streams[i].hurried = true
			f.streams[i].interrupt()
		}
	}
}

// isAwaitedBeyond keeps a stream hurried, since a short watch can end without its bookmark.
func (f *feed) isAwaitedBeyond(position uint64) bool {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	return position < f.awaited
}

// watchContext returns the context of a stream's next watch, which hurry can end.
func (f *feed) watchContext(ctx context.Context, stream int) (watchCtx context.Context, hurried bool) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	previous := f.streams[stream]
	if previous.interrupt != nil {
		previous.interrupt()
	}
	watchCtx, cancel := context.WithCancel(ctx)
	f.streams[stream] = openStream{interrupt: cancel}
	return watchCtx, previous.hurried
}

// run opens the feed's streams, and follows them until the feed ends.
func (f *feed) run(ctx context.Context, base uint64) {
	var followers sync.WaitGroup
	defer followers.Wait()
	var openers errgroup.Group
	openers.SetLimit(opening)
	for i := range f.query.Streams {
		openers.Go(func() error {
			watchCtx, _ := f.watchContext(ctx, i)
			response, err := f.open(watchCtx, i, base, f.query.FirstTimeout)
			if err != nil {
				f.fail(err)
				return err
			}
			followers.Go(func() { f.fail(f.follow(ctx, i, base, response)) })
			return nil
		})
	}
	if openers.Wait() != nil {
		return
	}
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	if f.ended == nil {
		f.isOpen = true
		close(f.opened)
		f.publishAfter(backlogWindow)
	}
}

func (f *feed) fail(err error) {
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	f.end(err)
}

// open starts one stream after a version.
func (f *feed) open(ctx context.Context, stream int, after uint64, timeout string) (*http.Response, error) {
	if ctx.Err() != nil {
		return nil, ErrEnded
	}
	call := f.query.Streams[stream].Call
	call.Query = maps.Clone(call.Query)
	call.Query.Set("watch", "true")
	call.Query.Set("allowWatchBookmarks", "true") // they tell how far a quiet stream is
	call.Query.Set("resourceVersion", strconv.FormatUint(after, 10))
	if timeout != "" {
		call.Query.Set("timeoutSeconds", timeout)
	}
	response, err := f.query.Send.Open(ctx, call)
	if answer, refused := errors.AsType[*wire.Answer](err); refused {
		return nil, f.refused(answer)
	}
	if err != nil {
		return nil, err
	}
	if err := f.useEncoding(response.Header); err != nil {
		response.Body.Close()
		return nil, err
	}
	return response, nil
}

// useEncoding lets the first stream choose the encoding, and holds the rest to it.
func (f *feed) useEncoding(header http.Header) error {
	codec, err := events.CodecFor(header.Get("Content-Type"))
	if err != nil {
		return err
	}
	codec.BareRows = f.query.BareRows
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	if !f.hasCodec {
		f.codec, f.hasCodec, f.warnings = codec, true, header["Warning"]
	}
	if codec != f.codec {
		return wire.Unreadable(errors.New("slices came in different encodings"))
	}
	return nil
}

// follow reads one stream, and opens it again whenever the apiserver ends it.
func (f *feed) follow(ctx context.Context, stream int, position uint64, response *http.Response) error {
	for empty := 0; ; {
		began := time.Now()
		reached, err := f.read(stream, position, response)
		if err != nil {
			return err
		}
		empty++
		if reached > position || time.Since(began) >= shortestStream {
			empty = 0
		}
		position = reached
		response, err = f.openAgain(ctx, stream, position, empty >= emptyTries) //nolint:bodyclose // read closes it
		if gone, isGone := errors.AsType[*events.Gone](err); isGone {
			return gone
		}
		if err != nil {
			return ErrEnded // each client is told why when it resumes
		}
	}
}

func (f *feed) openAgain(ctx context.Context, stream int, position uint64, stuck bool) (*http.Response, error) {
	for {
		watchCtx, hurried := f.watchContext(ctx, stream)
		timeout := ""
		if stuck && !hurried {
			return nil, f.errStuck()
		}
		if hurried || f.isAwaitedBeyond(position) {
			timeout = hurriedTimeout
		}
		response, err := f.open(watchCtx, stream, position, timeout)
		interrupted := err != nil && watchCtx.Err() != nil && ctx.Err() == nil
		if !interrupted {
			return response, err
		}
	}
}

// errStuck lets the readers of a shared feed list their way past an object that the
// apiserver cannot encode. It may be another tenant's, and ends every watch that meets it.
func (f *feed) errStuck() error {
	if !f.query.Shared {
		return ErrEnded
	}
	return &events.Gone{Reason: events.Stuck, Message: "the apiserver ends every shared watch from that resourceVersion at once"}
}

// read takes in the events of one response, and returns how far they came.
func (f *feed) read(stream int, position uint64, response *http.Response) (uint64, error) {
	defer response.Body.Close()
	body := &meter{ReadCloser: response.Body, feed: f}
	defer body.finishFrame(nil)
	next := f.codec.Frames(body)
	for {
		frame, err := next()
		if err != nil {
			return position, nil // however it ended, it goes on from there
		}
		e, err := f.codec.Parse(frame)
		if err != nil {
			return position, wire.Unreadable(err)
		}
		if err := f.check(e, position); err != nil {
			return position, err
		}
		position = max(position, e.Version)
		body.finishFrame(&arrival{Event: e, stream: stream})
	}
}

// check returns why an event ends the feed, or nil.
func (f *feed) check(e *events.Event, position uint64) error {
	isBookmark := e.Type == watch.Bookmark
	switch {
	case e.Type == watch.Error && e.Code == http.StatusGone:
		return errTooOld()
	case e.Type == watch.Error && f.query.Shared:
		return reworded(e.Code)
	case e.Type == watch.Error:
		return &Failure{Event: e, Codec: f.codec}
	case f.query.Shared && !isBookmark && e.Namespace == "":
		return wire.Unreadable(errors.New("an event of a shared watch has no namespace"))
	case isBookmark && e.Namespace != "":
		return wire.Unreadable(errors.New("a bookmark holds an object"))
	case !isBookmark && e.Version < position:
		return &events.Gone{Reason: events.OutOfOrder, Message: "this API sends the events of one watch out of order"}
	}
	return nil
}

// Failure is the apiserver's own ERROR event, which the feed's readers may see.
type Failure struct {
	Event *events.Event
	Codec events.Codec
}

func (f *Failure) Error() string {
	return "the apiserver ended the watch with " + strconv.Itoa(f.Event.Code)
}

// refused returns what a feed's readers are told of the apiserver's refusal.
func (f *feed) refused(answer *wire.Answer) error {
	switch {
	case answer.Code == http.StatusGone:
		return errTooOld()
	case f.query.Shared:
		return reworded(answer.Code)
	}
	return answer
}

// reworded stands for an error of a shared stream, whose text may name another tenant's object.
func reworded(code int) *wire.Refusal {
	switch {
	case code == http.StatusForbidden:
		return wire.Refuse(http.StatusServiceUnavailable, "the apiserver does not let Gatehouse open its shared watch; an administrator can run gatehouse apply").Retryable()
	case code == http.StatusTooManyRequests:
		return wire.Refuse(code, "the apiserver is too busy to open the watch; try again").Retryable()
	case code < http.StatusBadRequest || code > http.StatusNetworkAuthenticationRequired:
		code = http.StatusBadGateway
	}
	return wire.Refuse(code, "the apiserver answered this watch with %d %s; a list with the same selectors shows why", code, http.StatusText(code))
}

func errTooOld() *events.Gone {
	return &events.Gone{Reason: events.TooOld, Message: "the resourceVersion is too old"}
}
