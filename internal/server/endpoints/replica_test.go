package endpoints

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

// replica is a Handler with its sources, and the audit log that the proxy puts around it.
type replica struct {
	*sourcetest.Replica
	t       *testing.T
	handler *Handler
	log     *audit.Log
	audited disk
	stop    func()
}

func start(t *testing.T, store state.Store, sources ...config.Source) *replica {
	t.Helper()
	r := &replica{Replica: sourcetest.Start(t, store, sources...), t: t}
	r.handler = New(r.Manager, nil, r.Registry)
	r.log = audit.NewLog(&r.audited, slog.New(slog.DiscardHandler))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = r.log.Run(ctx) })
	r.stop = func() {
		cancel()
		running.Wait()
		r.Stop()
	}
	t.Cleanup(r.stop)
	return r
}

func (r *replica) reload(sources ...config.Source) {
	r.t.Helper()
	r.Reload(sources...)
	r.handler.ForgetRemovedUsers()
}

// disk keeps what is written to it, until it is full.
type disk struct {
	mu   sync.Mutex
	text bytes.Buffer
	full atomic.Bool
}

func (d *disk) Write(p []byte) (int, error) {
	if d.full.Load() {
		return 0, errors.New("no space left on device")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.text.Write(p)
}

func (d *disk) String() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.text.String()
}

func (r *replica) serve(request *http.Request) *httptest.ResponseRecorder {
	record := &audit.Record{URI: request.URL.Path, Addresses: []netip.Addr{netip.MustParseAddrPort(request.RemoteAddr).Addr()}}
	r.log.Begin(record)
	w := httptest.NewRecorder()
	r.handler.ServeHTTP(w, request.WithContext(audit.NewContext(request.Context(), record)))
	record.Code = w.Code
	record.Finish()
	return w
}

// want returns the body of an answer that has the status and each of texts.
func (r *replica) want(request *http.Request, status int, texts ...string) []byte {
	r.t.Helper()
	w := r.serve(request)
	if w.Code != status {
		r.t.Fatalf("got %d %s, want %d", w.Code, w.Body, status)
	}
	if w.Header().Get("Cache-Control") != "no-store" || w.Header().Get("WWW-Authenticate") != "" {
		r.t.Errorf("the answer may be cached, or has a challenge: %v", w.Header())
	}
	authtest.Contains(r.t, w.Body.String(), texts...)
	return w.Body.Bytes()
}

// post turns a request from authtest.Request into a POST.
func post(from *http.Request, path, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	r.Header, r.TLS = from.Header.Clone(), from.TLS
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}
