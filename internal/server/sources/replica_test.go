package sources

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// replica is a running Manager, with the audit log and the revocation check
// that the proxy puts around it.
type replica struct {
	*Manager
	t        *testing.T
	store    state.Store
	registry *prometheus.Registry
	log      *audit.Log
	audited  disk
	changes  atomic.Int32
	reviews  atomic.Int32
	stop     func()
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

func newStore(t *testing.T) state.Store {
	return authtest.Must(state.OpenDir(filepath.Join(t.TempDir(), "state")))
}

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func start(t *testing.T, store state.Store, sources ...config.Source) *replica {
	t.Helper()
	r := &replica{t: t, store: store, registry: prometheus.NewRegistry()}
	r.Manager = New(Options{Store: store, Kube: authtest.Must(kube.ForTransport(r)), Metrics: r.registry, Changed: func() { r.changes.Add(1) }})
	r.log = audit.NewLog(&r.audited, slog.New(slog.DiscardHandler))
	r.reload(sources...)

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = r.log.Run(ctx) })
	running.Go(func() {
		if err := r.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.stop)
	// One call each for the first reading of the tokens and of the revocations.
	authtest.Eventually(t, "the manager is ready", func() bool { return r.Ready() && r.changes.Load() >= 2 })
	return r
}

// RoundTrip is an apiserver that refuses every token.
func (r *replica) RoundTrip(*http.Request) (*http.Response, error) {
	r.reviews.Add(1)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"status": {}}`)
	return w.Result(), nil
}

func (r *replica) reload(sources ...config.Source) {
	r.t.Helper()
	set, err := r.Prepare(config.GatewaySpec{
		Sources:     sources,
		Credentials: config.Credentials{TokenLifetime: time.Minute, EnrollmentLifetime: 30 * time.Second},
	})
	if err != nil {
		r.t.Fatal(err)
	}
	r.Activate(set)
}

func (r *replica) Authenticate(request *http.Request) (*authn.Identity, error) {
	id, err := r.active.Load().Authenticate(request)
	if err == nil && r.Revoked(id) {
		return nil, &authn.Error{Reason: authn.ReasonRevoked, Message: "revoked"}
	}
	return id, err
}

func (r *replica) serve(request *http.Request) *httptest.ResponseRecorder {
	record := &audit.Record{URI: request.URL.Path, Addresses: []netip.Addr{netip.MustParseAddrPort(request.RemoteAddr).Addr()}}
	r.log.Begin(record)
	w := httptest.NewRecorder()
	r.ServeHTTP(w, request.WithContext(audit.NewContext(request.Context(), record)))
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

func (r *replica) metricsText() string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r.registry, promhttp.HandlerOpts{}).ServeHTTP(w, authtest.Request(""))
	return w.Body.String()
}

// await makes a change to the store, and waits until the replica has seen it.
func (r *replica) await(change func() error) {
	r.t.Helper()
	before := r.changes.Load()
	if err := change(); err != nil {
		r.t.Fatal(err)
	}
	authtest.Eventually(r.t, "Changed is called", func() bool { return r.changes.Load() > before })
}

func (r *replica) create(kind credentials.Kind, user string) (secret string, token credentials.Token) {
	r.t.Helper()
	r.await(func() (err error) {
		secret, token, err = credentials.Create(r.t.Context(), r.store, kind, user, []string{"agents"}, 2*time.Minute)
		return err
	})
	return secret, token
}

func (r *replica) revoke(revocation credentials.Revocation) {
	r.t.Helper()
	r.await(func() error { _, err := credentials.Revoke(r.t.Context(), r.store, revocation); return err })
}

func (r *replica) unrevoke(revocation credentials.Revocation) {
	r.t.Helper()
	r.await(func() error { return credentials.Unrevoke(r.t.Context(), r.store, revocation) })
}

// post turns a request from authtest.Request into a POST.
func post(from *http.Request, path, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	r.Header, r.TLS = from.Header.Clone(), from.TLS
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}
