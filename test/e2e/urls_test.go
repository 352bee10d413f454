package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/util/proxy"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestEveryNameThatCanBeCreatedCanBeReadAndDeleted(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "admin", testbed.GatehouseOptions{})
	kubectl, caller := team.Kubectl(t, team.token), newAPICaller(t, team.Config(team.token))
	bindings := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + team.name + "/rolebindings"
	for _, name := range []string{`corp\alice`, "a\tb\nc", "a b?c#d;e", `..\..`, "\u00e9\u0085"} {
		kubectl.Run("-n", team.name, "create", "rolebinding", name, "--clusterrole=view", "--user=alice").OK(t)
		path := bindings + "/" + url.PathEscape(name)
		if got := objectIn(t, caller.get(path).Want(t, http.StatusOK)).GetName(); got != name {
			t.Errorf("asked for %q and got %q", name, got)
		}
		caller.patch(path, asMergePatch, `{"metadata": {"labels": {"a": "b"}}}`).Want(t, http.StatusOK)
		caller.delete(path).Want(t, http.StatusOK)
	}
}

func TestAPodsRedirectToItsHostLeadsToGatehouse(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	pod := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+r.Host+"/login?next=home", http.StatusFound)
	}))
	defer pod.Close()
	// The apiserver proxies to no pod on loopback, so the relay runs its handler for that.
	location, err := url.Parse(pod.URL + "/home")
	testbed.Check(t, err)
	team.answerUpstream("/proxy/home", proxy.NewUpgradeAwareHandler(location, nil, true, false, nil).ServeHTTP)

	got := team.Get(t, team.token, team.path("pods/web/proxy/home")).Want(t, http.StatusFound).Header.Get("Location")
	if want := team.URL + team.path("pods/web/proxy/login?next=home"); got != want {
		t.Errorf("the redirect leads to %q, want %q", got, want)
	}
}

func TestADiscoveryThatIsDownIsNotBlamedOnTheTenant(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	group := team.name + ".e2e.test"
	team.answerUpstream(group+"/v1", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	caller := newAPICaller(t, team.Config(team.token))
	var running sync.WaitGroup
	for range 16 {
		running.Go(func() {
			// Together these are more than the tenant's allowance for lookups.
			for range 50 {
				if err := codeIs(caller.get("/apis/"+group+"/v1/widgets"), http.StatusServiceUnavailable); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	caller.get("/apis/apps/v1/deployments").Want(t, http.StatusOK)
}
