package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/internal/coalesce"
)

var errOnlyHTTP1 = errors.New("the server does not offer HTTP/2")

// pool is HTTP/2 connections to one server. It stands in for net/http's, which
// dials once for each waiting request and cannot retire a busy connection.
type pool struct {
	dialer  *http.Transport
	address string
	// conns is replaced, never changed, so requests read it without a lock.
	conns atomic.Pointer[[]*conn]

	// dialing admits one request at a time to the slow path. It guards the last failure.
	dialing  chan struct{}
	failure  error
	failedAt time.Time

	mu      sync.Mutex // for writers of conns
	retired bool
}

func (p *pool) init(dialer *http.Transport, server *url.URL) {
	p.dialer = dialer.Clone()
	p.dialer.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		raw, err := dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		conn := &coalesce.Conn{Conn: raw}
		conn.Start() // a pool keeps only HTTP/2 connections
		return conn, nil
	}
	p.address = net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443"))
	p.dialing = make(chan struct{}, 1)
	p.conns.Store(new([]*conn))
}

// acquire returns a connection with a stream reserved for one roundTrip.
func (p *pool) acquire(ctx context.Context) (*conn, error) {
	if c := p.reserve(); c != nil {
		return c, nil
	}
	arrived := time.Now()
	select {
	case p.dialing <- struct{}{}:
		defer func() { <-p.dialing }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if c := p.reserve(); c != nil {
		return c, nil
	}
	// Those who queued behind a failed dial share its fate instead of each waiting as long.
	if p.failedAt.After(arrived) {
		return nil, p.failure
	}
	c, err := p.dial(ctx)
	if err != nil {
		if ctx.Err() == nil {
			p.failure, p.failedAt = err, time.Now()
		}
		return nil, err
	}
	p.update(c)
	return c, nil
}

func (p *pool) reserve() *conn {
	// The newest is the likeliest to have room, and older ones get to drain.
	for _, c := range slices.Backward(*p.conns.Load()) {
		if c.reserve() {
			return c
		}
	}
	return nil
}

func (p *pool) dial(ctx context.Context) (*conn, error) {
	var handshake atomic.Pointer[tls.ConnectionState]
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		TLSHandshakeDone: func(state tls.ConnectionState, _ error) { handshake.Store(&state) },
	})
	client, err := p.dialer.NewClientConn(ctx, "https", p.address)
	if err != nil {
		return nil, err
	}
	state := handshake.Load()
	if state == nil || state.NegotiatedProtocol != "h2" {
		_ = client.Close()
		return nil, errOnlyHTTP1
	}
	limit, err := streamLimit(ctx, client, p.address)
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	c := &conn{client: client, limit: int32(min(limit, streamsPerConnection)), notAfter: state.PeerCertificates[0].NotAfter}
	c.open.Store(1)
	return c, nil
}

// streamLimit returns how many streams the server allows. Until its settings
// arrive net/http assumes 100, and a request beyond the real limit would wait
// for a watch to end. The settings precede any answer, and "OPTIONS *" is one
// that the HTTP server gives by itself. It also brings out a refusal of the
// client certificate, which TLS 1.3 reports only after the handshake.
func streamLimit(ctx context.Context, client *http.ClientConn, address string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	request := &http.Request{Method: http.MethodOptions, URL: &url.URL{Scheme: "https", Host: address, Path: "*"}, Header: http.Header{}}
	response, err := client.RoundTrip(request.WithContext(ctx))
	if err == nil {
		_ = response.Body.Close()
	} else if _, answered := errors.AsType[streamError](err); !answered && classify(err) != refused {
		return 0, err
	}
	return client.Available() + client.InFlight(), nil
}

// prune forgets the connections that are closed or whose server's certificate has expired.
func (p *pool) prune() { p.update() }

// retire closes each connection, those dialled later too, after its last response.
func (p *pool) retire() {
	p.mu.Lock()
	p.retired = true
	p.mu.Unlock()
	p.prune()
}

func (p *pool) update(added ...*conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var kept []*conn
	for _, c := range slices.Concat(*p.conns.Load(), added) {
		if p.retired || c.client.Err() != nil || time.Now().After(c.notAfter) {
			c.retire()
		} else {
			kept = append(kept, c)
		}
	}
	p.conns.Store(&kept)
}

// conn is an HTTP/2 connection.
type conn struct {
	client   *http.ClientConn
	limit    int32
	notAfter time.Time
	// open counts responses until they are read or closed. The connection's own
	// count stops when one has arrived, although it still occupies the window.
	open    atomic.Int32
	retired atomic.Bool
}

// reserve avoids ClientConn.Reserve, whose holders wait for each other for ever
// if the server lowers its limit below their number.
func (c *conn) reserve() bool {
	if c.open.Load() >= c.limit {
		return false
	}
	if c.open.Add(1) <= c.limit && !c.retired.Load() && c.client.Available() > 0 {
		return true
	}
	c.release()
	return false
}

func (c *conn) release() {
	if c.open.Add(-1) == 0 && c.retired.Load() {
		_ = c.client.Close()
	}
}

func (c *conn) retire() {
	c.retired.Store(true)
	if c.open.Load() == 0 {
		_ = c.client.Close()
	}
}

func (c *conn) roundTrip(request *http.Request) (*http.Response, error) {
	response, err := c.client.RoundTrip(request)
	if err != nil {
		c.release()
		return nil, err
	}
	response.Body = &responseBody{body: response.Body, conn: c}
	return response, nil
}

// responseBody gives its stream back to the connection when it ends.
type responseBody struct {
	body     io.ReadCloser
	conn     *conn
	released atomic.Bool
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *responseBody) Close() error {
	defer b.release()
	return b.body.Close()
}

func (b *responseBody) release() {
	if !b.released.Swap(true) {
		b.conn.release()
	}
}
