// Package sourcetest runs a sources.Manager for tests, and makes sources for it.
package sourcetest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/server/sources"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// Replica is a running Manager, with the revocation check that the proxy puts around it.
type Replica struct {
	*sources.Manager
	t        *testing.T
	Store    state.Store
	Registry *prometheus.Registry
	changes  atomic.Int32
	Reviews  atomic.Int32
	Stop     func()
}

func Start(t *testing.T, store state.Store, configured ...config.Source) *Replica {
	t.Helper()
	r := &Replica{t: t, Store: store, Registry: prometheus.NewRegistry()}
	r.Manager = sources.New(sources.Options{Store: store, Kube: authtest.Must(kube.ForTransport(r)), Metrics: r.Registry, Changed: func() { r.changes.Add(1) }})
	r.Reload(configured...)

	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := r.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	r.Stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.Stop)
	// One call each for the first reading of the tokens and of the revocations.
	authtest.Eventually(t, "the manager is ready", func() bool { return r.Ready() && r.changes.Load() >= 2 })
	return r
}

// RoundTrip is an apiserver that refuses every token.
func (r *Replica) RoundTrip(*http.Request) (*http.Response, error) {
	r.Reviews.Add(1)
	w := httptest.NewRecorder()
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"status": {}}`)
	return w.Result(), nil
}

func (r *Replica) Reload(configured ...config.Source) {
	r.t.Helper()
	set, err := r.Prepare(config.GatewaySpec{
		Sources:     configured,
		Credentials: config.Credentials{TokenLifetime: time.Minute, EnrollmentLifetime: 30 * time.Second},
	})
	if err != nil {
		r.t.Fatal(err)
	}
	r.Activate(set)
}

func (r *Replica) Authenticate(request *http.Request) (*authn.Identity, error) {
	id, err := r.Active().Authenticate(request)
	if err == nil && r.Revoked(id) {
		return nil, &authn.Error{Reason: authn.ReasonRevoked, Message: "revoked"}
	}
	return id, err
}

func (r *Replica) MetricsText() string {
	w := httptest.NewRecorder()
	promhttp.HandlerFor(r.Registry, promhttp.HandlerOpts{}).ServeHTTP(w, authtest.Request(""))
	return w.Body.String()
}

// Await makes a change to the store, and waits until the replica has seen it.
func (r *Replica) Await(change func() error) {
	r.t.Helper()
	before := r.changes.Load()
	if err := change(); err != nil {
		r.t.Fatal(err)
	}
	authtest.Eventually(r.t, "Changed is called", func() bool { return r.changes.Load() > before })
}

func (r *Replica) Create(kind credentials.Kind, user string) (secret string, token credentials.Token) {
	r.t.Helper()
	r.Await(func() (err error) {
		secret, token, err = credentials.Create(r.t.Context(), r.Store, kind, user, []string{"agents"}, 2*time.Minute)
		return err
	})
	return secret, token
}

func (r *Replica) Revoke(revocation credentials.Revocation) {
	r.t.Helper()
	r.Await(func() error { _, err := credentials.Revoke(r.t.Context(), r.Store, revocation); return err })
}

func (r *Replica) Unrevoke(revocation credentials.Revocation) {
	r.t.Helper()
	r.Await(func() error { return credentials.Unrevoke(r.t.Context(), r.Store, revocation) })
}
