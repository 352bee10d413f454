package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authz"
)

// unreadWriter is a client that reads nothing until its write deadline passes.
type unreadWriter struct {
	*httptest.ResponseRecorder
	expired chan struct{}
}

func (w unreadWriter) Write([]byte) (int, error) {
	<-w.expired
	return 0, os.ErrDeadlineExceeded
}

func (w unreadWriter) SetWriteDeadline(deadline time.Time) error {
	if !deadline.After(time.Now()) {
		close(w.expired)
	}
	return nil
}

func TestWhenMemoryIsShortOnlyTheHeaviestTenantPays(t *testing.T) {
	withRig(t, func(r *rig) {
		var inUse, unread atomic.Int64
		r.proxy.resources.pressure.limit = 300 << 20
		r.proxy.resources.pressure.measure = func() (live, allocated int64) { return inUse.Load(), inUse.Load() }
		go r.proxy.resources.pressure.run(r.Context(), &r.proxy.resources.tenants, r.proxy.logger)
		r.answer = func(req *http.Request) (*http.Response, error) {
			if req.URL.Query().Has("idle") {
				return idle(req)
			}
			return respond(http.StatusOK, strings.Repeat(" ", 8<<10)), nil
		}
		leaveUnread := func(token, path string) (release func()) {
			w := unreadWriter{httptest.NewRecorder(), make(chan struct{})}
			unread.Add(1)
			go func() {
				defer unread.Add(-1)
				defer func() { _ = recover() }()
				r.proxy.ServeHTTP(w, r.request(token, http.MethodGet, path, ""))
			}()
			return func() { close(w.expired) }
		}
		// Bob has more requests than Alice, and one slow client, but holds less.
		for range 100 {
			r.get("bob", neighboursPods+"?watch=1&idle")
		}
		defer leaveUnread("bob", neighboursPods)()
		reading := r.get("alice", pods+"?watch=1&idle")
		for range 10 {
			leaveUnread("alice", pods)
			leaveUnread("alice", pods+"?watch=1")
		}
		advance(time.Second)
		if got := unread.Load(); got != 21 {
			r.Fatalf("with memory to spare, %d of 21 slow clients are left", got)
		}

		inUse.Store(201 << 20)
		advance(pressureInterval + time.Millisecond)
		r.want(r.get("alice", pods), http.StatusTooManyRequests, "short of memory")
		r.want(r.get("bob", neighboursPods), http.StatusOK, "")
		advance(time.Second)
		if got := unread.Load(); got != 1 || !reading.open() {
			r.Errorf("%d slow clients are left, want Bob's; Alice's healthy watch is open: %t", got, reading.open())
		}
		r.locked(func() {
			if got := strings.Count(r.audit.String(), errCutForMemory.Error()); got != 20 {
				r.Errorf("%d of 20 records say why the answer was cut", got)
			}
		})

		inUse.Store(0)
		advance(2 * reliefTime)
		r.want(r.get("alice", pods), http.StatusOK, "")
	})
}

func TestACallerCannotHideItsMemoryInManyTenants(t *testing.T) {
	withRig(t, func(r *rig) {
		tenants := []authz.Tenant{tenant("b", "bob")}
		for i := range 40 {
			tenants = append(tenants, tenant(fmt.Sprintf("t%d", i), "alice"))
		}
		tenants[1].Spec.Members = append(tenants[1].Spec.Members, authz.Member{Source: "corp", User: "bob", Profile: "cluster-admin"})
		r.configure(tenants...)
		r.proxy.resources.pressure.limit = 300 << 20
		r.proxy.resources.pressure.measure = func() (live, allocated int64) { return 201 << 20, 201 << 20 }
		r.answer = func(*http.Request) (*http.Response, error) {
			return respond(http.StatusOK, strings.Repeat(" ", 8<<10)), nil
		}
		var unread atomic.Int64
		for i := range 200 {
			w := unreadWriter{httptest.NewRecorder(), make(chan struct{})}
			unread.Add(1)
			go func() {
				defer unread.Add(-1)
				defer func() { _ = recover() }()
				r.proxy.ServeHTTP(w, r.request("alice", http.MethodGet, fmt.Sprintf("/api/v1/namespaces/t%d/pods", i%40), ""))
			}()
		}
		synctest.Wait()

		go r.proxy.resources.pressure.run(r.Context(), &r.proxy.resources.tenants, r.proxy.logger)
		advance(pressureInterval + time.Millisecond)
		r.want(r.get("alice", "/api/v1/namespaces/t0/pods"), http.StatusTooManyRequests, "short of memory")
		r.want(r.get("bob", "/api/v1/namespaces/t0/pods"), http.StatusOK, "")
		if got := unread.Load(); got != 0 {
			r.Errorf("%d of the caller's unread answers are left", got)
		}
	})
}
