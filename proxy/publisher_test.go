package proxy

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/proxy/internal/barrier"
)

// roleEvents is an apiserver without ClusterRoles, whose one watch sends what the test writes.
type roleEvents struct{ body *io.PipeReader }

func (e roleEvents) RoundTrip(req *http.Request) (*http.Response, error) {
	response := respond(http.StatusOK, `{"items": []}`)
	if req.URL.Query().Has("watch") {
		context.AfterFunc(req.Context(), func() { e.body.Close() })
		response.Body = e.body
	}
	return response, nil
}

func TestOnlyAChangeToARoleInUseIsPublished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, events := io.Pipe()
		p := newPublisher(authtest.Must(cluster.New(roleEvents{body})), barrier.New(barrier.Options{}))
		policy := authtest.Must(authz.Compile(authz.Documents{Tenants: []authz.Tenant{tenant("a", "alice")}}))
		p.configure(Settings{Policy: policy})
		if p.snapshot().complete {
			t.Fatal("the snapshot is complete before the roles are read")
		}
		var published atomic.Int32
		go p.run(t.Context(), slog.New(slog.DiscardHandler), func() { published.Add(1) })
		synctest.Wait()
		if !p.snapshot().complete || published.Load() != 1 {
			t.Fatalf("after the list: %d publications of %+v", published.Load(), p.snapshot())
		}

		publishes := func(role, verb string) bool {
			before, count := p.snapshot(), published.Load()
			fmt.Fprintf(events, `{"type": "MODIFIED", "object": {"metadata": {"name": %q}, "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": [%q]}]}}`, role, verb)
			<-time.After(time.Second)
			swapped, announced := p.snapshot() != before, published.Load() > count
			if swapped != announced {
				t.Errorf("role %s: the snapshot was swapped: %t, and that was announced: %t", role, swapped, announced)
			}
			return swapped
		}
		used := policy.ClusterRoles()[0]
		if !publishes(used, "get") || !publishes(used, "list") {
			t.Error("a change to a role in use was not published")
		}
		if publishes(used, "list") || publishes("unused", "get") {
			t.Error("a change that affects no request was published")
		}
	})
}
