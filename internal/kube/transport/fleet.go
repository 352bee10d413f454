package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// streamWindow is the most that a response holds while nobody reads it.
	streamWindow = 1 << 20
	// streamsPerConnection times streamWindow is a quarter of the connection's
	// window, net/http's default of 1 GiB, so stalled readers cannot use it up.
	streamsPerConnection = 250
	// frameSize is also the size of a buffer that each connection may keep.
	frameSize = 256 << 10

	handshakeTimeout = 10 * time.Second
	probeTimeout     = 3 * time.Second
)

// A server's health, best first.
const (
	ready int32 = iota
	// A doubtful server refuses to say whether it is ready. Every apiserver does
	// so while it starts, and those of a hardened cluster always do.
	doubtful
	down
)

// fleet is the connections made with one set of servers, roots and client certificate.
type fleet struct {
	servers []*server
	turn    atomic.Uint64
}

// server is one apiserver.
type server struct {
	address *url.URL
	logger  *slog.Logger
	health  atomic.Int32
	// The apiserver answers some ordinary requests with GOAWAY. Keeping watches
	// apart stops each such connection from lingering for the few that it carries.
	requests, streams pool
	// upgrades never reuses a connection, so net/http never repeats an exec.
	upgrades *http.Transport
	// http1 serves a balancer that does not speak HTTP/2, once onlyHTTP1 is set.
	http1     *http.Transport
	onlyHTTP1 atomic.Bool
}

func newFleet(addresses []*url.URL, config *rest.Config, tlsConfig *tls.Config, logger *slog.Logger) *fleet {
	transport := func(http2 bool) *http.Transport {
		t := &http.Transport{
			Proxy:               config.Proxy,
			DialContext:         config.Dial,
			TLSClientConfig:     tlsConfig.Clone(), // net/http adds its protocols to it
			TLSHandshakeTimeout: handshakeTimeout,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 100,
			IdleConnTimeout:     60 * time.Second, // before the apiserver's 90 s
			Protocols:           new(http.Protocols),
			HTTP2: &http.HTTP2Config{
				// Every Audit-ID differs, so a table of headers would only churn.
				MaxEncoderHeaderTableSize: 1,
				MaxReadFrameSize:          frameSize,
				MaxReceiveBufferPerStream: streamWindow,
				SendPingTimeout:           15 * time.Second,
				PingTimeout:               15 * time.Second,
			},
		}
		t.Protocols.SetHTTP1(true)
		t.Protocols.SetHTTP2(http2)
		if t.Proxy == nil {
			t.Proxy = http.ProxyFromEnvironment
		}
		if t.DialContext == nil {
			t.DialContext = (&net.Dialer{Timeout: 5 * time.Second}).DialContext
		}
		return t
	}
	f := &fleet{}
	for _, address := range addresses {
		s := &server{address: address.JoinPath(), logger: logger, upgrades: transport(false), http1: transport(false)}
		s.address.Path, s.address.RawPath = strings.TrimRight(address.Path, "/"), strings.TrimRight(address.RawPath, "/")
		s.upgrades.DisableKeepAlives = true
		dialer := transport(true)
		s.requests.init(dialer, address)
		s.streams.init(dialer, address)
		f.servers = append(f.servers, s)
	}
	return f
}

// pick takes the healthiest servers in turn, leaving out those that have failed
// this request. Even one that is thought to be down may yet answer.
func (f *fleet) pick(failed []*server) *server {
	count := uint64(len(f.servers))
	if count == 1 {
		return f.servers[0]
	}
	first := f.turn.Add(1)
	skipped, best := uint64(0), down+1
	for i := range count {
		s := f.servers[(first+i)%count]
		if health := s.health.Load(); health < best && !slices.Contains(failed, s) {
			skipped, best = i, health
		}
	}
	f.turn.Add(skipped) // or the server after a dead one would get its share too
	return f.servers[(first+skipped)%count]
}

// retire lets the open requests finish and closes every connection after them.
func (f *fleet) retire() {
	for _, s := range f.servers {
		s.requests.retire()
		s.streams.retire()
		s.http1.CloseIdleConnections()
	}
}

// maintain drops spent connections and, if there is a choice of servers, asks
// each whether it is ready.
func (f *fleet) maintain(ctx context.Context, authorization []string) {
	var probes sync.WaitGroup
	for _, s := range f.servers {
		s.requests.prune()
		s.streams.prune()
		if len(f.servers) > 1 {
			probes.Go(func() {
				if health, err := s.probe(ctx, authorization); ctx.Err() == nil {
					s.setHealth(health, err)
				}
			})
		}
	}
	probes.Wait()
}

func (s *server) probe(ctx context.Context, authorization []string) (int32, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/readyz", nil)
	if err != nil {
		return down, err
	}
	request.Header.Set("User-Agent", "gatehouse")
	trip := trip{request: request}
	for {
		response, outcome, err := s.send(trip.outgoing(s.address, authorization))
		if err != nil {
			if outcome == refused && trip.again(s, outcome, 1) {
				continue
			}
			return down, err
		}
		defer response.Body.Close()
		_, _ = io.CopyN(io.Discard, response.Body, 64<<10)
		if response.StatusCode == http.StatusOK {
			return ready, nil
		}
		err = fmt.Errorf("/readyz answers %s", response.Status)
		if response.StatusCode >= http.StatusInternalServerError {
			return down, err
		}
		return doubtful, err
	}
}

func (s *server) setHealth(health int32, cause error) {
	if s.health.Swap(health) == health {
		return
	}
	switch health {
	case ready:
		s.logger.Info("apiserver is up", "server", s.address.Host)
	case doubtful:
		s.logger.Warn("apiserver does not say whether it is ready; one that does is preferred", "server", s.address.Host, "error", cause)
	default:
		s.logger.Warn("apiserver is down", "server", s.address.Host, "error", cause)
	}
}

// send makes one attempt; the outcome describes an error. It leaves the body
// unread and open if, and only if, the outcome is unreachable.
func (s *server) send(request *http.Request) (*http.Response, outcome, error) {
	if isUpgrade(request) {
		return sendHTTP1(s.upgrades, request)
	}
	if s.onlyHTTP1.Load() {
		return sendHTTP1(s.http1, request)
	}
	pool := &s.requests
	// Only a hint: either pool can carry any request.
	if query := request.URL.RawQuery; strings.Contains(query, "watch=") || strings.Contains(query, "follow=") {
		pool = &s.streams
	}
	conn, err := pool.acquire(request.Context())
	if errors.Is(err, errOnlyHTTP1) {
		s.onlyHTTP1.Store(true)
		s.logger.Warn("apiserver does not offer HTTP/2; each watch needs a connection of its own", "server", s.address.Host)
		return sendHTTP1(s.http1, request)
	}
	if err != nil {
		return nil, unreachable, err
	}
	response, err := conn.roundTrip(request)
	if err != nil {
		return nil, classify(err), err
	}
	return response, lost, nil
}

func sendHTTP1(transport *http.Transport, request *http.Request) (*http.Response, outcome, error) {
	var connected atomic.Bool
	request = request.WithContext(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	if body := request.Body; body != nil && body != http.NoBody {
		request.Body = &guardedBody{ReadCloser: body, touched: &connected}
	}
	response, err := transport.RoundTrip(request)
	if err != nil && !connected.Load() {
		return nil, unreachable, err
	}
	return response, lost, err
}

// guardedBody stays open if no connection was made, for another server to take.
type guardedBody struct {
	io.ReadCloser
	touched *atomic.Bool
}

func (b *guardedBody) Close() error {
	if !b.touched.Load() {
		return nil
	}
	return b.ReadCloser.Close()
}
