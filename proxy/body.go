package proxy

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// heldBytes bounds the bodies that all requests hold in memory together.
	heldBytes = 128 << 20
	// unchargedBytes is what each request may hold besides, so that a caller's
	// large requests never keep out its small ones, such as a Lease's renewal.
	unchargedBytes = 16 << 10
	// headerFieldBytes is what net/http needs for a header besides its text.
	headerFieldBytes = 100
)

// boundBody gives a request's body its time to arrive. A refused request needs
// that too: net/http reads what is left of a body before it lets a client go.
func (x *exchange) boundBody() {
	if x.in.ContentLength == 0 {
		return
	}
	timeout := defaultBodyTimeout
	if x.snapshot != nil {
		timeout = x.snapshot.BodyTimeout
	}
	_ = x.controller().SetReadDeadline(time.Now().Add(timeout)) // an embedder's writer may have no deadlines
}

func (x *exchange) unboundBody() { _ = x.controller().SetReadDeadline(time.Time{}) }

// readBody takes in an ordinary request's body before anything goes upstream.
// A stalled client then holds nothing there, a body that is too large is
// refused whole, and a request that was not processed can be sent again.
func (x *exchange) readBody() error {
	if x.in.ContentLength == 0 || x.proxies() {
		return nil
	}
	most := x.snapshot.BodyBytes
	if x.stream != nil {
		most = 0 // streams are too many, and last too long, to hold one each
	}
	var err error
	if x.in.ContentLength <= most {
		x.body, err = x.receiveBody(most)
		if err == nil {
			x.unboundBody()
		}
	}
	tooLarge := x.in.ContentLength > most || int64(len(x.body)) > most
	refusal, noRoom := errors.AsType[*wire.Refusal](err)
	switch {
	case tooLarge && x.stream != nil:
		return wire.Refuse(http.StatusBadRequest, "a request for a watch, a log or a command cannot have a body")
	case tooLarge:
		return wire.Refuse(http.StatusRequestEntityTooLarge, "the request's body is larger than %d bytes; send less, or an administrator can raise limits.bodyBytes", most)
	case noRoom:
		return refusal
	case errors.Is(err, os.ErrDeadlineExceeded):
		return wire.Refuse(http.StatusRequestTimeout, "the request's body did not arrive within %s; nothing was forwarded", x.snapshot.BodyTimeout)
	case err != nil:
		return wire.Refuse(http.StatusBadRequest, "the request's body was cut short; nothing was forwarded")
	}
	return nil
}

// receiveBody returns at most one byte more than most.
func (x *exchange) receiveBody(most int64) ([]byte, error) {
	if x.stream != nil {
		return io.ReadAll(io.LimitReader(x.in.Body, most+1))
	}
	// The headers stay in memory for as long as the caller holds the body back.
	if err := x.hold(headerBytes(x.in) + max(x.in.ContentLength, 0)); err != nil {
		return nil, err
	}
	if x.in.ContentLength < 0 {
		return io.ReadAll(x.holding(io.LimitReader(x.in.Body, most+1)))
	}
	body := make([]byte, x.in.ContentLength)
	_, err := io.ReadFull(x.in.Body, body)
	return body, err
}

// hold takes memory from the caller's share until the request ends.
func (x *exchange) hold(bytes int64) error {
	if x.holder.Group == "" {
		x.holder = share.Holder{Group: x.payer(), Member: x.caller.String()}
		x.weigh()
	}
	// One body of the largest size must fit a caller's share, whatever that size is.
	size := max(heldBytes, 4*x.snapshot.BodyBytes)
	held := x.held.Load()
	more := charged(held+bytes) - charged(held)
	if more > 0 && !x.proxy.held.Take(x.holder, more, size) {
		return wire.Refuse(http.StatusTooManyRequests,
			"this caller's share of Gatehouse's memory for bodies is in use; send fewer large requests at a time, and try again").Retryable()
	}
	x.held.Add(bytes)
	return nil
}

func charged(held int64) int64 { return max(held-unchargedBytes, 0) }

// keepOnly gives back all that the request holds beyond bytes.
func (x *exchange) keepOnly(bytes int64) {
	less := charged(x.held.Swap(bytes)) - charged(bytes)
	if less > 0 {
		x.proxy.held.Give(x.holder, less)
	}
}

// holding returns a reader that holds memory for all that is read from it.
func (x *exchange) holding(from io.Reader) io.Reader { return holdingReader{x, from} }

type holdingReader struct {
	x    *exchange
	from io.Reader
}

func (r holdingReader) Read(buffer []byte) (int, error) {
	n, err := r.from.Read(buffer)
	if n > 0 {
		if err := r.x.hold(int64(n)); err != nil {
			return 0, err
		}
	}
	return n, err
}

// headerBytes estimates the memory that a request's URL and headers take.
func headerBytes(r *http.Request) int64 {
	size := len(r.URL.Path) + len(r.URL.RawQuery)
	for key, values := range r.Header {
		for _, value := range values {
			size += len(key) + len(value) + headerFieldBytes
		}
	}
	return int64(size)
}
