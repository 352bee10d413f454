package proxy

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authz"
)

// standIn is a workload cluster that answers like the rig's own apiserver.
type standIn struct {
	*rig
	lost chan struct{}
	// connections counts those that are open, and starts all that were ever made.
	connections, starts int
	hangs               bool
	// discovery is its own answer for /api/v1, if it has one.
	discovery string
}

func (s *standIn) RoundTrip(req *http.Request) (*http.Response, error) {
	var hangs bool
	s.locked(func() { hangs = s.hangs })
	if hangs {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	if s.discovery != "" && req.URL.Path == "/api/v1" {
		return respond(http.StatusOK, s.discovery), nil
	}
	if name, named := strings.CutPrefix(req.URL.Query().Get("fieldSelector"), "metadata.name="); named && name != "cluster-admin" && !req.URL.Query().Has("watch") {
		return respond(http.StatusOK, `{"metadata":{"resourceVersion":"1"}}`), nil
	}
	return s.rig.RoundTrip(req)
}

func tenantIn(cluster, user string) authz.Tenant {
	t := tenant("a", user)
	t.Metadata.Name, t.Spec.Cluster = "in-"+cluster, cluster
	return t
}

// withFleet has alice in alpha and in the management cluster, and bob in beta alone.
func withFleet(t *testing.T, test func(r *rig, clusters map[string]*standIn)) {
	withRig(t, func(r *rig) {
		clusters := map[string]*standIn{}
		for _, name := range []string{"alpha", "beta"} {
			own := &rig{T: r.T, answer: func(*http.Request) (*http.Response, error) { return respond(http.StatusOK, `"`+name+`"`), nil }}
			clusters[name] = &standIn{rig: own, lost: make(chan struct{})}
		}
		r.settings.Clusters.Connect = func(ctx context.Context, name string) (*ClusterConnection, error) {
			s := clusters[name]
			if s == nil {
				return nil, errors.New("no such cluster")
			}
			s.locked(func() { s.connections, s.starts = s.connections+1, s.starts+1 })
			context.AfterFunc(ctx, func() { s.locked(func() { s.connections-- }) })
			return &ClusterConnection{Transport: s, Place: name, Lost: s.lost}, nil
		}
		r.configure(tenant("a", "alice"), tenantIn("alpha", "alice"), tenantIn("beta", "bob"))
		test(r, clusters)
	})
}

func (s *standIn) wantConnections(open, ever int) {
	s.Helper()
	synctest.Wait()
	s.locked(func() {
		if s.connections != open || s.starts != ever {
			s.Errorf("%d connections are open of %d, want %d of %d", s.connections, s.starts, open, ever)
		}
	})
}

const podsOfA = "/api/v1/namespaces/a/pods"

func TestAGrantHoldsOnlyInItsOwnCluster(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		r.want(r.get("alice", "/clusters/alpha"+podsOfA), http.StatusOK, "alpha")
		if sent := clusters["alpha"].forwarded[0]; sent.URL.Path != podsOfA || sent.Header.Get(userHeader) != "gatehouse:tenant:in-alpha" {
			t.Errorf("alpha got %s as %s", sent.URL, sent.Header.Get(userHeader))
		}
		if event := r.lastEvent(); event.Annotations["gatehouse.dev/cluster"] != "alpha" {
			t.Errorf("the record has %v", event.Annotations)
		}
		r.want(r.get("bob", podsOfA), http.StatusForbidden, "no tenant in the management cluster")
		r.want(r.get("bob", "/clusters/alpha"+podsOfA), http.StatusForbidden, "no tenant in the cluster")
		r.want(r.get("nobody", "/clusters/beta"+podsOfA), http.StatusUnauthorized, "")
		r.want(r.get("bob", "/clusters/beta/gatehouse/v1/whoami"), http.StatusOK, `"cluster":"beta"`)

		for _, path := range []string{podsOfA, "/api/v1/nodes", "/version", ""} {
			others, unknown := r.get("alice", "/clusters/beta"+path), r.get("alice", "/clusters/zeta"+path)
			r.want(others, http.StatusForbidden, "beta")
			r.want(unknown, http.StatusForbidden, strings.ReplaceAll(others.Body.String(), "beta", "zeta"))
		}
		clusters["beta"].wantConnections(0, 0)
		r.wantForwarded(0)
	})
}

func TestAScopeIsKnownOnlyOfItsOwnCluster(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		clusters["alpha"].discovery = `{"resources":[{"name":"pods"},{"name":"nodes","namespaced":true}]}`
		for range 2 {
			r.want(r.get("alice", "/clusters/alpha/api/v1/nodes"), http.StatusOK, "alpha")
			r.want(r.get("alice", "/api/v1/nodes"), http.StatusForbidden, "nodes")
			r.want(r.get("bob", "/clusters/beta/api/v1/nodes"), http.StatusForbidden, "nodes")
			r.want(r.get("bob", "/clusters/beta/api/v1/pods"), http.StatusOK, "beta")
			r.want(r.get("alice", "/clusters/alpha/api/v1/pods"), http.StatusForbidden, "pods")
		}
	})
}

func TestWithoutClustersTheirPathIsTheManagementClusters(t *testing.T) {
	withRig(t, func(r *rig) {
		r.want(r.get("alice", "/clusters/alpha"+podsOfA), http.StatusForbidden, `path \"/clusters/alpha/api`)
	})
}

func TestABackendStartsOnFirstUseAndEndsWhenIdle(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		alpha := clusters["alpha"]
		alpha.wantConnections(0, 0)
		alpha.answer = idle
		watch := r.get("alice", "/clusters/alpha"+podsOfA+"?watch=1")
		r.configure(tenant("a", "alice"), tenantIn("alpha", "alice"), tenantIn("beta", "bob"), tenantIn("gamma", "alice"))
		advance(time.Hour)
		if !watch.open() {
			t.Fatal("another cluster, or the time, ended a watch")
		}
		alpha.wantConnections(1, 1)
		r.want(r.get("alice", "/clusters/gamma"+podsOfA), http.StatusServiceUnavailable, "no usable credential")

		r.configure(tenantIn("alpha", "bob"))
		if watch.open() {
			t.Fatal("a watch outlived its grant")
		}
		advance(11 * time.Minute)
		alpha.wantConnections(0, 1)
		r.get("bob", "/clusters/alpha"+podsOfA+"?watch=1")
		alpha.wantConnections(1, 2)
	})
}

func TestALostClusterEndsItsStreamsAndIsForgotten(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		alpha, beta := clusters["alpha"], clusters["beta"]
		alpha.answer, beta.answer = idle, idle
		watch, log := r.get("alice", "/clusters/alpha"+podsOfA+"?watch=1"), r.get("alice", "/clusters/alpha"+podsOfA+"/x/log")
		other := r.get("bob", "/clusters/beta"+podsOfA+"?watch=1")
		lost := alpha.lost
		alpha.lost = make(chan struct{})
		close(lost)
		if watch.open() || log.open() || !other.open() {
			t.Errorf("open are the watch: %t, the log: %t, and the other cluster's: %t", watch.open(), log.open(), other.open())
		}
		r.get("alice", "/clusters/alpha"+podsOfA+"?watch=1")
		alpha.wantConnections(1, 2)
	})
}

func TestAClusterThatHangsCostsOnlyItsOwnCallers(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		clusters["alpha"].hangs = true
		first := r.get("alice", "/clusters/alpha"+podsOfA)
		r.want(r.get("bob", "/clusters/beta"+podsOfA), http.StatusOK, "beta")
		r.want(r.get("alice", podsOfA), http.StatusOK, "")
		if !first.open() || !r.proxy.Ready() {
			t.Fatal("the first request did not wait, or Gatehouse is not ready")
		}
		r.want(first, http.StatusServiceUnavailable, "cannot reach the cluster")
		if r.get("alice", "/clusters/alpha"+podsOfA).open() {
			t.Error("a later request waits too")
		}
	})
}

func TestAnApprovalOpensOnlyItsOwnCluster(t *testing.T) {
	withFleet(t, func(r *rig, _ map[string]*standIn) {
		onRequest := func(cluster string) authz.Tenant {
			t := tenantIn(cluster, "alice")
			t.Metadata.Name, t.Spec.Members[0].OnRequest = "oncall", &authz.OnRequest{MaxDuration: time.Hour, SelfApprove: true}
			return t
		}
		other := onRequest("beta")
		other.Metadata.Name = "other"
		r.configure(onRequest("alpha"), other)
		r.want(r.get("alice", "/clusters/alpha"+podsOfA), http.StatusForbidden, "access request --tenant oncall")
		offer := r.settings.Policy.Everywhere().OffersTo(r.callers["alice"], time.Now())[0]
		r.proxy.SetApprovals([]authz.Approval{{ID: "x", Source: "corp", User: "alice", Offers: []string{offer.Key}, Duration: time.Hour, Expires: time.Now().Add(time.Hour)}})
		r.want(r.get("alice", "/clusters/alpha"+podsOfA), http.StatusOK, "alpha")
		r.want(r.get("alice", "/clusters/beta"+podsOfA), http.StatusForbidden, "access request --tenant other")

		r.configure(onRequest("beta"))
		r.want(r.get("alice", "/clusters/beta"+podsOfA), http.StatusForbidden, "access request --tenant oncall")
	})
}

func TestARedirectStaysInItsCluster(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		const from = podsOfA + "/x/proxy/dir/"
		for _, c := range []struct{ cluster, location, want string }{
			{"alpha", "/api/v1", "/clusters/alpha/api/v1"},
			{"alpha", "sub/?a=b", "sub/?a=b"},
			{"alpha", "https://example.com/clusters/alpha/api", "https://example.com/clusters/alpha/api"},
			{"alpha", "/clusters/beta/api", "/clusters/alpha/clusters/beta/api"},
			{"alpha", "/../beta/api", ""},
			{"alpha", "/../alphabet/api", ""},
			{"alpha", "/%2e%2e/beta/api", ""},
			{"alpha", "/..%2f..%2fapi", ""},
			{"alpha", strings.Repeat("../", 9) + "beta/api", ""},
			{"alpha", "/gatehouse/v1/access/x/approve", ""},
			{"alpha", "https://example.com/api/v1/secrets", ""},
			{"alpha", "https://example.com/clusters/beta/api", ""},
			{"alpha", "https://elsewhere.example/clusters/alpha/api", ""},
			{"", "/api/v1", "/api/v1"},
			{"", "/clusters/alpha/api", ""},
			{"", "/x/../%63lusters/alpha/api", ""},
		} {
			upstream, prefix := r, ""
			if c.cluster != "" {
				upstream, prefix = clusters[c.cluster].rig, "/clusters/"+c.cluster
			}
			upstream.locked(func() {
				upstream.answer = func(*http.Request) (*http.Response, error) {
					response := respond(http.StatusTemporaryRedirect, "")
					response.Header.Set("Location", c.location)
					return response, nil
				}
			})
			got := r.get("alice", prefix+from)
			<-got.done
			if refused := got.Code == http.StatusBadGateway; refused != (c.want == "") || got.Header().Get("Location") != c.want {
				t.Errorf("%s from %q: got %d to %q, want %q", c.location, c.cluster, got.Code, got.Header().Get("Location"), c.want)
			}
		}
	})
}

func FuzzAPathNamesOneClusterInOneWay(f *testing.F) {
	for _, target := range []string{
		"/clusters/alpha/api/v1/pods", "/k8s/clusters/a.b/api/v1/namespaces/a/pods/x/proxy/../..", "/clusters/alpha", "/clusters/alpha/", "/clusters//api", "/clusters",
		"/clusters/alpha/../beta/api", "/clusters/%61lpha/api", "/%63lusters/alpha/api", "/clusters/alpha%2fapi/v1", "/clusters/alpha/clusters/beta/api",
		"/k8%73/clusters/alpha/api", "//clusters/alpha/api", "/clusters/Alpha/api", "https://other/clusters/alpha/version?x=/clusters/beta", "/api/../clusters/alpha/api",
	} {
		f.Add(target)
	}
	f.Fuzz(func(t *testing.T, target string) {
		req, err := parsed("GET " + target + " HTTP/1.1\r\nHost: gatehouse\r\n\r\n")
		if err != nil {
			return
		}
		// What a gateway makes of the path, up to any part that belongs to a pod.
		own, _, _ := strings.Cut(req.in.URL.Path, "/proxy/")
		resolved := (&url.URL{Path: "/"}).ResolveReference(&url.URL{Path: own}).Path
		if strings.HasPrefix(resolved, "/k8s/") {
			resolved = resolved[len("/k8s"):]
		}
		named := ""
		if rest, ok := strings.CutPrefix(resolved, "/clusters/"); ok {
			named, _, _ = strings.Cut(rest, "/")
		}
		if req.cluster != named {
			t.Fatalf("%s goes to the cluster %q, and a gateway would say %q", target, req.cluster, named)
		}
		if named != "" && !strings.Contains(req.in.URL.EscapedPath(), "/clusters/"+named) {
			t.Fatalf("%s is another spelling of the cluster %s", target, named)
		}
		seen := seenUpstream(t, http.MethodGet, &req.url)
		if seen.Resource != req.Resource || seen.Namespace != req.Namespace || seen.Name != req.Name || seen.Subresource != req.Subresource {
			t.Fatalf("%s is judged as %+v, and is %+v", target, req.Request, seen)
		}
	})
}
