package testbed

import (
	"bytes"
	"crypto/x509"
	"io"
	"log/slog"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
)

// A Relay stands between Gatehouse and the real apiserver, to show exactly what
// went upstream and to inject faults. It demands a client certificate from the
// cluster's CA and passes requests on under the same subject.
type Relay struct {
	URL string

	cluster *Cluster
	stop    func()

	mu         sync.Mutex
	requests   []Request
	hook       Hook
	transports map[relayRoute]*http.Transport
}

// A Request is one that reached a [Relay].
type Request struct {
	Method, Proto string
	URL           *url.URL
	Header        http.Header
	Body          []byte
	Certificate   *x509.Certificate
}

// A Hook handles a request in the relay's place: it may wait, answer by itself,
// panic with [http.ErrAbortHandler], or call apiserver. It also sees
// Gatehouse's own requests, which have no Impersonate-User header.
type Hook func(w http.ResponseWriter, r *http.Request, apiserver http.Handler)

type relayRoute struct {
	subject string
	upgrade bool
}

// StartRelay starts a relay to the cluster's first apiserver.
func StartRelay(c *Cluster) (*Relay, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	r := &Relay{URL: "https://" + addr, cluster: c, transports: map[relayRoute]*http.Transport{}}
	r.stop, err = serveTLS(addr, c.CA.mutualTLS(), http.HandlerFunc(r.serve))
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Intercept sends later requests to hook; nil removes it.
func (r *Relay) Intercept(hook Hook) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hook = hook
}

// Requests returns every request so far, Gatehouse's own included, in order of arrival.
func (r *Relay) Requests() []Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Impersonated returns the requests so far that were made for a caller.
func (r *Relay) Impersonated() []Request {
	return slices.DeleteFunc(r.Requests(), func(r Request) bool { return r.Header.Get("Impersonate-User") == "" })
}

// Close ends the relay and its connections.
func (r *Relay) Close() {
	r.stop()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, transport := range r.transports {
		transport.CloseIdleConnections()
	}
}

func (r *Relay) serve(w http.ResponseWriter, req *http.Request) {
	body, err := io.ReadAll(req.Body)
	req.Body = io.NopCloser(bytes.NewReader(body))
	r.mu.Lock()
	r.requests = append(r.requests, Request{
		Method: req.Method, Proto: req.Proto, URL: new(*req.URL), Header: req.Header.Clone(), Body: body,
		Certificate: req.TLS.PeerCertificates[0],
	})
	hook := r.hook
	r.mu.Unlock()
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusBadRequest)
	case hook != nil:
		hook(w, req, http.HandlerFunc(r.forward))
	default:
		r.forward(w, req)
	}
}

func (r *Relay) forward(w http.ResponseWriter, req *http.Request) {
	proxy := httputil.ReverseProxy{
		Transport:     r.transport(req),
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.URL.RawQuery = "https", r.cluster.APIServer.Addr, p.In.URL.RawQuery
			p.Out.Header["X-Forwarded-For"] = p.In.Header["X-Forwarded-For"]
		},
	}
	proxy.ServeHTTP(w, req)
}

func (r *Relay) transport(req *http.Request) *http.Transport {
	subject := req.TLS.PeerCertificates[0].Subject
	route := relayRoute{subject: subject.String(), upgrade: req.Header.Get("Upgrade") != ""}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.transports[route] == nil {
		transport := r.cluster.CA.Transport(r.cluster.CA.Client(subject.CommonName, subject.Organization...).TLS)
		transport.ForceAttemptHTTP2 = !route.upgrade
		r.transports[route] = transport
	}
	return r.transports[route]
}
