package proxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
)

// instantAPIServer answers the callers' requests at once, and keeps none of them.
type instantAPIServer struct{ rig }

func (s *instantAPIServer) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Header[userHeader] == nil {
		return s.rig.RoundTrip(req)
	}
	return respond(http.StatusOK, "{}"), nil
}

// BenchmarkPipeline shows the time and the allocations of the pipeline alone.
// `make bench` measures the whole product.
func BenchmarkPipeline(b *testing.B) {
	server := &instantAPIServer{rig{callers: map[string]*authn.Identity{"alice": {Source: "corp", User: "alice"}}}}
	proxy, err := New(Options{Transport: server, Audit: io.Discard})
	if err != nil {
		b.Fatal(err)
	}
	unlimited := tenant("a", "alice")
	unlimited.Spec.Limits = authz.Limits{RequestsPerSecond: 1e9, Burst: 1e9}
	policy, err := authz.Compile(authz.Documents{Tenants: []authz.Tenant{unlimited}})
	if err != nil {
		b.Fatal(err)
	}
	proxy.Configure(Settings{Authenticator: server, Policy: policy})
	go func() { _ = proxy.Run(b.Context()) }()
	for !proxy.Ready() {
		runtime.Gosched()
	}

	for _, c := range []struct{ name, method, target, body string }{
		{"get", http.MethodGet, pods + "/x", ""},
		{"watch", http.MethodGet, watchPods, ""},
		{"update", http.MethodPut, pods + "/x", "{}"},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			req := httptest.NewRequest(c.method, c.target, strings.NewReader(c.body))
			req.Header.Set("Authorization", "Bearer alice")
			for b.Loop() {
				req.Body = io.NopCloser(strings.NewReader(c.body))
				w := httptest.NewRecorder()
				proxy.ServeHTTP(w, req)
				if w.Code != http.StatusOK {
					b.Fatalf("got %d %s", w.Code, w.Body)
				}
			}
		})
	}
}
