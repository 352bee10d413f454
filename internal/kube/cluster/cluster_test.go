package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authz"
)

const rolesPath = "/apis/rbac.authorization.k8s.io/v1/clusterroles"

// apiserver answers a path with its document, or with 404.
type apiserver struct {
	mu        sync.Mutex
	documents map[string]string
	// failWith, if set, is the status of every answer.
	failWith int
	asked    []string
	events   *io.PipeWriter
}

func (a *apiserver) RoundTrip(r *http.Request) (*http.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.asked = append(a.asked, r.URL.Path)
	document, found := a.documents[r.URL.Path]
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(document))}
	switch {
	case a.failWith != 0:
		response.StatusCode, response.Body = a.failWith, http.NoBody
	case !found:
		response.StatusCode = http.StatusNotFound
	case r.URL.Query().Has("watch"):
		body, events := io.Pipe()
		context.AfterFunc(r.Context(), func() { events.Close() })
		response.Body, a.events = body, events
	}
	return response, nil
}

func (a *apiserver) change(edit func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit()
}

func newCluster(t *testing.T, documents map[string]string) (*Cluster, *apiserver) {
	server := &apiserver{documents: documents}
	cluster, err := New(server)
	if err != nil {
		t.Fatal(err)
	}
	return cluster, server
}

// pass moves a synctest bubble's clock on.
func pass(duration time.Duration) {
	<-time.After(duration)
	synctest.Wait()
}

func role(name, verb string) string {
	return fmt.Sprintf(`{"metadata": {"name": %q, "resourceVersion": "1"}, "rules": [{"verbs": [%q]}]}`, name, verb)
}

func TestRolesAreUnknownUntilReadAndOutlastAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, server := newCluster(t, map[string]string{rolesPath: `{"items": [` + role("view", "get") + `]}`})
		server.failWith = http.StatusForbidden
		var (
			log     strings.Builder
			running sync.WaitGroup
		)
		changes := make(chan struct{}, 100)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		running.Go(func() { cluster.Run(ctx, slog.New(slog.NewTextHandler(&log, nil)), func() { changes <- struct{}{} }) })
		wantVerb := func(verb string, changed int) {
			t.Helper()
			pass(10 * time.Second)
			rules := cluster.Roles()["view"]
			if len(rules) != 1 || rules[0].Verbs[0] != verb || len(changes) != changed {
				t.Fatalf("got %v after %d changes, want %s after %d", rules, len(changes), verb, changed)
			}
		}

		pass(10 * time.Second)
		if cluster.Roles() != nil {
			t.Fatal("roles that were refused are known")
		}
		server.change(func() { server.failWith = 0 })
		wantVerb("get", 1)
		server.change(func() { fmt.Fprintf(server.events, `{"type": "MODIFIED", "object": %s}`, role("view", "list")) })
		wantVerb("list", 2)
		server.change(func() {
			server.failWith = http.StatusServiceUnavailable
			server.events.Close()
		})
		wantVerb("list", 2)
		server.change(func() { server.failWith = 0 })
		wantVerb("get", 3)
		server.change(func() { fmt.Fprintf(server.events, `{"type": "DELETED", "object": %s}`, role("view", "get")) })
		pass(time.Second)
		if roles := cluster.Roles(); roles == nil || len(roles) != 0 {
			t.Errorf("after the last role was deleted: %#v", roles)
		}

		stop()
		running.Wait()
		if strings.Count(log.String(), "cannot follow") != 2 || strings.Count(log.String(), "gatehouse apply") != 1 {
			t.Errorf("want each failure logged once, and a remedy for the refusal:\n%s", log.String())
		}
	})
}

func TestReadRolesNamesTheRemedyForARefusal(t *testing.T) {
	cluster, server := newCluster(t, map[string]string{rolesPath: `{"items": [` + role("view", "get") + `]}`})
	if roles, err := ReadRoles(t.Context(), cluster.Client); err != nil || len(roles["view"]) != 1 {
		t.Errorf("got %v, %v", roles, err)
	}
	server.failWith = http.StatusForbidden
	if _, err := ReadRoles(t.Context(), cluster.Client); err == nil || !strings.Contains(err.Error(), "gatehouse apply") {
		t.Errorf("got %v", err)
	}
}

func discovery() map[string]string {
	return map[string]string{
		"/api/v1":              `{"resources": [{"name": "pods", "namespaced": true, "verbs": ["get"]}, {"name": "nodes"}]}`,
		"/apis/example.com":    `{"versions": [{"version": "v1"}, {"version": "v2"}]}`,
		"/apis/example.com/v1": `{"resources": []}`,
		"/apis/example.com/v2": `{"resources": [{"name": "machines/console", "namespaced": true}]}`,
	}
}

func TestLookupFindsScopes(t *testing.T) {
	for _, c := range []struct {
		group, version, resource string
		want                     authz.Scope
	}{
		{"", "v1", "pods", authz.Namespaced},
		{"", "", "nodes", authz.ClusterScoped},
		{"example.com", "", "machines", authz.Namespaced},
		{"example.com", "v1", "machines", authz.ScopeUnknown},
		{"example.org", "", "machines", authz.ScopeUnknown},
		{"../api", "v1", "pods", authz.ScopeUnknown},
	} {
		cluster, _ := newCluster(t, discovery())
		got, err := cluster.Scopes.Lookup(t.Context(), c.group, c.version, c.resource)
		if got != c.want || errors.Is(err, ErrNoResource) != (c.want == authz.ScopeUnknown) {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
}

func TestScopesAreCachedForAWhileAndAbsenceNever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, server := newCluster(t, discovery())
		scopes := cluster.Scopes
		if _, err := scopes.Resource(t.Context(), "example.com", "v1", "widgets"); !errors.Is(err, ErrNoResource) {
			t.Fatalf("got %v", err)
		}
		server.documents["/apis/example.com/v1"] = `{"resources": [{"name": "widgets", "verbs": ["watch"]}]}`
		for range 3 {
			resource, err := scopes.Resource(t.Context(), "example.com", "v1", "widgets")
			if err != nil || len(resource.Verbs) != 1 {
				t.Fatalf("got %v, %v", resource, err)
			}
		}
		if len(server.asked) != 2 || scopes.Cached("example.com", "widgets") != authz.ClusterScoped {
			t.Errorf("not cached: asked %q", server.asked)
		}
		pass(scopeLifetime + time.Second)
		if got := scopes.Cached("example.com", "widgets"); got != authz.ScopeUnknown {
			t.Errorf("after its lifetime the scope is %v", got)
		}
	})
}

func TestFailingDiscoveryIsAskedOnceASecondAndIsNoAbsence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, server := newCluster(t, discovery())
		server.failWith = http.StatusServiceUnavailable
		for range 10 {
			if _, err := cluster.Scopes.Lookup(t.Context(), "", "v1", "pods"); err == nil || errors.Is(err, ErrNoResource) {
				t.Fatalf("got %v", err)
			}
		}
		if len(server.asked) != 1 {
			t.Errorf("asked %q", server.asked)
		}
		server.failWith = 0
		pass(failureLifetime)
		if got, err := cluster.Scopes.Lookup(t.Context(), "", "v1", "pods"); got != authz.Namespaced {
			t.Errorf("got %v, %v", got, err)
		}
	})
}

func TestRationedLookupMakesNoCallThatIsNotAllowed(t *testing.T) {
	cluster, server := newCluster(t, discovery())
	tooOften := errors.New("too often")
	for _, version := range []string{"", "v2"} {
		_, err := cluster.Scopes.LookupIf(t.Context(), "example.com", version, "machines", func() error { return tooOften })
		if !errors.Is(err, tooOften) || len(server.asked) != 0 {
			t.Errorf("got %v after asking %q", err, server.asked)
		}
	}
}
