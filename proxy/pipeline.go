package proxy

import (
	"net/http"
	"strings"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// ServeHTTP serves one request, and leaves its audit record whatever happens.
func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	growStack(0)
	x := p.begin(w, r)
	defer x.finish()
	if err := x.serve(); err != nil {
		x.fail(err)
	}
	x.deliver()
	x.returned = true
}

// growStack makes a new goroutine's stack as large as a request needs, while
// it is still shallow and so cheap to copy.
//
//go:noinline
func growStack(i int) byte {
	var room [5 << 10]byte
	return room[i]
}

// serve is the whole path of a request. Each step either lets it go on, or
// returns the refusal that the caller gets.
func (x *exchange) serve() error {
	if err := x.parse(); err != nil {
		x.nameCaller()
		return err
	}
	if x.snapshot == nil {
		return errStarting()
	}
	if x.record.Late() {
		return errUnaudited()
	}
	if x.isOwnRoute() {
		return x.serveOwnRoute()
	}
	if err := x.authenticate(); err != nil {
		return err
	}
	if err := x.claimConnection(); err != nil {
		return err
	}
	if x.url.Path == protocol.WhoAmIPath {
		return x.serveWhoAmI()
	}
	if err := x.decide(x.record.Received); err != nil {
		return err
	}
	if err := x.limit(); err != nil {
		return err
	}
	if err := x.readBody(); err != nil {
		return err
	}
	x.recordName()
	if err := x.decideAgain(); err != nil {
		return err
	}
	if err := x.reviewImpersonation(); err != nil {
		return err
	}
	if x.isSelfReview() {
		return x.serveSelfReview()
	}
	if err := x.recordAhead(); err != nil {
		return err
	}
	switch {
	case x.decision.Unconditional():
		return x.forward()
	case len(x.decision.Slices) > 0:
		return x.narrow()
	default:
		return x.check()
	}
}

func (x *exchange) isOwnRoute() bool {
	return x.url.Path == protocol.WellKnownPath || (strings.HasPrefix(x.url.Path, protocol.Prefix) && x.url.Path != protocol.WhoAmIPath)
}

func errStarting() *wire.Refusal {
	return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse is starting and has not yet read its state and the cluster's roles; its log says what it waits for").Retryable()
}
