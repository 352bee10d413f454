package proxy

import (
	"context"
	"io"
	"net/http"
	"net/netip"
	"slices"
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
	// unchargedAnswerBytes bounds the requests that count against no tenant, such
	// as refused ones, while their answers wait for a client.
	unchargedAnswerBytes = 64 << 20

	// These estimate what a request keeps in memory, to tell who holds the most.
	requestWeight = 24 << 10
	// tunnelWeight is for the buffers of an upgraded connection or an upload.
	tunnelWeight = 256 << 10
	// unreadWeight is how much an upstream answer holds while nobody reads it.
	unreadWeight = 1 << 20
	// heldCopies allows for the copies made of a body while it is worked on.
	heldCopies = 4
)

// hold takes memory from the caller's share until the request ends.
func (a *account) hold(bytes int64) error {
	if a.holder.Member == "" {
		a.holder.Member = a.caller.String()
		a.weigh()
	}
	held := a.held.Load()
	more := chargeable(held+bytes) - chargeable(held)
	if more > 0 && !a.shared.bodies.Take(a.holder, more, a.poolBytes) {
		return wire.Refuse(http.StatusTooManyRequests,
			"this caller's share of Gatehouse's memory for bodies is in use; send fewer large requests at a time, and try again").Retryable()
	}
	a.held.Add(bytes)
	return nil
}

func chargeable(held int64) int64 { return max(held-unchargedBytes, 0) }

// keepOnly gives back all that the request holds beyond bytes.
func (a *account) keepOnly(bytes int64) {
	less := chargeable(a.held.Swap(bytes)) - chargeable(bytes)
	if less > 0 {
		a.shared.bodies.Give(a.holder, less)
	}
}

// holding returns a reader that holds memory for all that is read from it.
func (a *account) holding(from io.Reader) io.Reader { return holdingReader{a, from} }

type holdingReader struct {
	account *account
	from    io.Reader
}

func (r holdingReader) Read(buffer []byte) (int, error) {
	n, err := r.from.Read(buffer)
	if n > 0 {
		if err := r.account.hold(int64(n)); err != nil {
			return 0, err
		}
	}
	return n, err
}

// holdAnswer counts an answer that no tenant is charged for against its caller,
// or a stranger's address. It reports false if that share is used up.
func (a *account) holdAnswer(from netip.Addr) bool {
	if a.caller == nil {
		a.answerHolder.Group = share.Network(from).String()
	} else {
		a.answerHolder.Group = a.caller.String()
	}
	weight := requestWeight + a.request.headerBytes
	if !a.shared.answers.Take(a.answerHolder, weight, unchargedAnswerBytes) {
		return false
	}
	a.answerBytes = weight
	return true
}

// weigh lets pressure see the request until unweigh. From here on another
// goroutine reads its charges and its headers.
func (a *account) weigh() {
	p := a.shared.pressure
	if a.weighed() || p.limit == 0 || !a.charged() {
		return
	}
	a.weighedAs = a.caller.String()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.weighed[a] = time.Time{}
}

// weighStream is weigh for a stream, which pressure may have to cancel.
func (a *account) weighStream(cancel context.CancelCauseFunc) {
	a.cancelStream = cancel
	a.weigh()
}

func (a *account) weighed() bool { return a.weighedAs != "" }

func (a *account) unweigh() {
	if !a.weighed() {
		return
	}
	p := a.shared.pressure
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.weighed, a)
}

// extraWeight estimates what the request holds besides requestWeight.
func (a *account) extraWeight() int64 {
	weight := a.request.headerBytes + heldCopies*a.held.Load()
	if a.request.upgrade != "" || a.request.hasBody() {
		weight += tunnelWeight
	}
	if a.writing.Load() {
		for _, c := range a.charges {
			weight += c.amount * unreadWeight
		}
	}
	return weight
}

func (a *account) isShed() bool {
	for _, c := range a.charges {
		if c.usage.shed.Load() {
			return true
		}
	}
	names := a.shared.pressure.shedNames.Load()
	return names != nil && slices.Contains(*names, a.weighedAs)
}
