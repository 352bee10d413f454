package testbed

import (
	"crypto/tls"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync/atomic"
)

// A RequestBalancer ends TLS and picks the next replica for each request, as
// an ingress controller does. Its clients speak HTTP/1.1, so a replica that
// dies shows to them as a closed connection.
type RequestBalancer struct {
	// Addr is the host:port to dial in place of the replicas.
	Addr string

	server    *httptest.Server
	transport *http.Transport
	targets   atomic.Pointer[[]string]
	requests  atomic.Int64
}

// StartRequestBalancer starts a balancer to each host:port. The CA signs its
// certificate and theirs.
func StartRequestBalancer(ca *CA, targets ...string) *RequestBalancer {
	b := &RequestBalancer{transport: ca.Transport()}
	b.Retarget(targets...)
	silent := slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	b.server = httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Transport: b.transport, Rewrite: b.pick, FlushInterval: -1, ErrorLog: silent,
	})
	b.server.Config.ErrorLog = silent
	b.server.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server().TLS}, MinVersion: tls.VersionTLS12}
	b.server.StartTLS()
	b.Addr = b.server.Listener.Addr().String()
	return b
}

// Retarget sends later requests to these addresses. Open ones stay as they are.
func (b *RequestBalancer) Retarget(targets ...string) { b.targets.Store(&targets) }

// Close ends the balancer and its connections.
func (b *RequestBalancer) Close() {
	b.server.CloseClientConnections()
	b.server.Close()
	b.transport.CloseIdleConnections()
}

func (b *RequestBalancer) pick(r *httputil.ProxyRequest) {
	targets := *b.targets.Load()
	r.Out.URL.Scheme = "https"
	r.Out.URL.Host = targets[int(b.requests.Add(1))%len(targets)]
}
