package proxy

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

func TestEachSliceIsChargedToItsOwnTenant(t *testing.T) {
	withRig(t, func(r *rig) {
		var tenants []authz.Tenant
		for i := range 20 {
			name := fmt.Sprintf("t%02d", i)
			one := tenant(name, "alice")
			one.Spec.Members = append(one.Spec.Members, authz.Member{Source: "corp", User: name, Profile: "cluster-admin"})
			one.Spec.Limits.Streams = 200
			r.callers[name] = &authn.Identity{Source: "corp", User: name}
			tenants = append(tenants, one)
		}
		tenants[19].Spec.Limits.Streams = 10
		r.configure(tenants...)
		r.answer = idle
		for range 10 {
			if c := r.get("alice", "/api/v1/pods?watch=1"); !c.open() {
				r.Fatalf("a merged watch got %d %s", c.Code, c.Body)
			}
		}
		if c := r.get("t00", "/api/v1/namespaces/t00/pods?watch=1"); !c.open() {
			r.Fatalf("the first tenant's own member got %d %s", c.Code, c.Body)
		}

		// A refused watch gives back what it took from the tenants before the full one.
		for range 200 {
			r.want(r.get("alice", "/api/v1/pods?watch=1"), http.StatusTooManyRequests, `\"t19\"`)
		}
		if got := r.lastEvent().Annotations["gatehouse.dev/tenant"]; got != "t19" {
			r.Errorf("the refusal is recorded under %s", got)
		}
	})
}

func TestAMergedListCountsInEveryTenantThatItReads(t *testing.T) {
	for key, limits := range map[string]authz.Limits{"requestsPerSecond": {RequestsPerSecond: 1, Burst: 1}, "inFlight": {InFlight: 1}} {
		withRig(t, func(r *rig) {
			second := tenant("b", "alice")
			second.Spec.Limits = limits
			r.configure(tenant("a", "alice"), second)
			r.answer = idle
			r.get("alice", "/api/v1/pods")
			if c := r.get("alice", "/api/v1/pods"); c.open() || !strings.Contains(c.Body.String(), key) {
				r.Errorf("%s: the second list got %d %s", key, c.Code, c.Body)
			}
		})
	}
}

func TestOneCallersBodiesLeaveRoomForOthers(t *testing.T) {
	for name, declared := range map[string]int64{"with a length": defaults.BodyBytes, "in chunks": -1} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				shared := tenant("a", "alice")
				shared.Spec.Members = append(shared.Spec.Members, authz.Member{Source: "corp", User: "carol", Profile: "cluster-admin"})
				r.callers["carol"] = &authn.Identity{Source: "corp", User: "carol"}
				r.configure(shared, tenant("b", "bob"))
				body := strings.Repeat("x", defaults.BodyBytes)
				stalled, release := io.Pipe()
				var refused *call
				var held []*call
				for refused == nil && len(held) < 64 {
					req := r.request("alice", http.MethodPut, pods+"/x", "")
					req.Body, req.ContentLength = io.NopCloser(io.MultiReader(strings.NewReader(body[1:]), stalled)), declared
					if c := r.start(req); c.open() {
						held = append(held, c)
					} else {
						refused = c
					}
				}
				defer release.CloseWithError(io.ErrUnexpectedEOF)
				if len(held) < 10 || len(held) > 16 {
					r.Fatalf("one caller holds %d bodies of the largest size", len(held))
				}
				r.want(refused, http.StatusTooManyRequests, "bodies")
				r.want(r.start(r.request("alice", http.MethodPut, pods+"/lease", "{}")), http.StatusOK, "")
				r.want(r.start(r.request("carol", http.MethodPut, pods+"/x", body)), http.StatusOK, "")
				r.want(r.start(r.request("bob", http.MethodPut, neighboursPods+"/x", body)), http.StatusOK, "")

				release.CloseWithError(io.ErrUnexpectedEOF)
				for _, c := range held {
					r.want(c, http.StatusBadRequest, "cut short")
				}
				for range 20 {
					r.want(r.start(r.request("alice", http.MethodPut, pods+"/x", body)), http.StatusOK, "")
				}
			})
		})
	}
}

// protobufPage returns a list of that many MiB.
func protobufPage(t *testing.T, mebibytes int) string {
	item := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: strings.Repeat("x", 1<<20)}}
	page, err := wire.EncodeProtobuf(metav1.TypeMeta{}, &metav1.PartialObjectMetadataList{Items: slices.Repeat([]metav1.PartialObjectMetadata{item}, mebibytes)})
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestMergedProtobufListsShareTheMemoryForBodies(t *testing.T) {
	withRig(t, func(r *rig) {
		both := tenant("a", "alice")
		both.Spec.Namespaces = []string{"a", "c"}
		r.configure(both)
		page := protobufPage(r.T, 30)
		r.answer = func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Accept") == wire.JSON {
				return respond(http.StatusOK, `{"metadata":{"resourceVersion":"1"},"items":[]}`), nil
			}
			response, err := idle(req)
			response.Header.Set("Content-Type", wire.Protobuf)
			response.Body = io.NopCloser(io.MultiReader(strings.NewReader(page), response.Body))
			return response, err
		}
		list := func(accept string) *call {
			req := r.request("alice", http.MethodGet, "/api/v1/pods", "")
			req.Header.Set("Accept", accept)
			return r.start(req)
		}
		if first := list(wire.Protobuf); !first.open() {
			r.Fatalf("the first list got %d %s", first.Code, first.Body)
		}
		second := list(wire.Protobuf)
		if second.open() {
			r.Fatal("one caller holds two lists of 30 MiB")
		}
		r.want(second, http.StatusTooManyRequests, "bodies")

		page = protobufPage(r.T, 3)
		for range 8 {
			if c := list(wire.Protobuf + "," + wire.JSON); !c.open() {
				r.want(c, http.StatusOK, `"items"`)
				return
			}
		}
		r.Error("a client that accepts JSON too was never given it")
	})
}

func TestAListThatTurnsToJSONGivesBackItsMemory(t *testing.T) {
	withRig(t, func(r *rig) {
		both := tenant("a", "alice")
		both.Spec.Namespaces = []string{"a", "c"}
		r.configure(both)
		page := protobufPage(r.T, 5)
		r.answer = func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Accept") == wire.JSON {
				return idle(req)
			}
			response := respond(http.StatusOK, page)
			response.Header.Set("Content-Type", wire.Protobuf)
			return response, nil
		}
		for range 12 {
			req := r.request("alice", http.MethodGet, "/api/v1/pods", "")
			req.Header.Set("Accept", wire.Protobuf+","+wire.JSON)
			if c := r.start(req); !c.open() {
				r.Fatalf("a list got %d %s", c.Code, c.Body)
			}
		}
		if c := r.start(r.request("alice", http.MethodPut, pods+"/x", page[:1<<20])); c.Code != http.StatusOK {
			r.Errorf("beside its lists, the caller's write got %d %s", c.Code, c.Body)
		}
	})
}
