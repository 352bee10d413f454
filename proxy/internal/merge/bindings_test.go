package merge

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

func TestOneTenantsSlowReviewsDelayNoOthersNamespace(t *testing.T) {
	neighbours, err := authz.Compile(authz.Documents{Tenants: []authz.Tenant{{
		Metadata: authz.Metadata{Name: "neighbour"},
		Spec:     authz.TenantSpec{Namespaces: []string{"c", "d"}, Members: []authz.Member{{Source: "corp", User: "alice", Profile: "view"}}},
	}}})
	if err != nil {
		t.Fatal(err)
	}
	withScene(t, false, func(s *scene) {
		s.cluster.do(func() { s.cluster.unbound["b"], s.cluster.unbound["d"] = true, true })
		var queued atomic.Bool
		slow := newRead("watch", "", "c", "d")
		for i := range slow.Slices {
			slow.Slices[i].Grant = neighbours.Memberships(alice, time.Now())[0].Grant
		}
		slow.Lasting = func(ctx context.Context, call wire.Call) (*http.Response, error) {
			if queued.Load() {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return s.send(ctx, call)
		}
		v, err := s.bindings.open(s.Context(), slow, 0)
		if err != nil {
			s.Fatal(err)
		}
		defer v.close()
		watch := s.from(100)
		queued.Store(true)
		s.pass(reviewEvery)
		s.want(watch)

		s.cluster.do(func() { s.cluster.unbound["b"] = false })
		s.pass(reviewEvery)
		s.want(watch, events.NamespacesChanged)
	})
}
