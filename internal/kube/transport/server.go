package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"
)

const probeTimeout = 3 * time.Second

// A server's health, best first.
const (
	ready int32 = iota
	// A doubtful server refuses to say whether it is ready. Every apiserver does
	// so while it starts, and those of a hardened cluster always do.
	doubtful
	down
)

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

func (s *server) probe(ctx context.Context, authorization []string) (int32, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "/readyz", nil)
	if err != nil {
		return down, err
	}
	request.Header.Set("User-Agent", "gatehouse")
	attempts := attempts{request: request}
	for {
		response, outcome, err := s.send(attempts.outgoing(s.address, authorization))
		if err != nil {
			if outcome == refused && attempts.again(s, outcome, 1) {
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
