package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// Each fault must last a minute, so they all begin before the first is awaited.
func TestAccessEndsWhileItsRemovalCannotBeSeen(t *testing.T) {
	t.Parallel()
	s := &liveSite{bed: testbed.New(t)}
	s.admin = s.bed.Cluster.Kubectl
	s.admin.Input(liveKinds, "create", "-f", "-").OK(t)
	options := testbed.GatehouseOptions{Instance: "stale", Spec: testbed.FromCluster, Documents: testbed.Tenant("filed", "view", "filed"), Relay: true}
	replica := func(path string) (*testbed.Gatehouse, *failingCollection) {
		g := s.bed.UnstartedGatehouse(t, options)
		return g, newFailingCollection(g.Relay, path)
	}
	withoutTenants, tenants := replica("/apis/gatehouse.dev/v1/tenants")
	withoutNamespaces, namespaces := replica("/api/v1/namespaces")
	s.g, s.other = withoutTenants, withoutNamespaces
	options.Relay = false
	testbed.Check(t, s.bed.UnstartedGatehouse(t, options).Controller(t).AwaitPasses(1))
	testbed.Check(t, s.g.Start())
	testbed.Check(t, s.other.Start())

	const members = `namespaces: [TEAM], members: [{source: corp, group: TEAM, profile: edit}%s]`
	stayer, leaver := s.team(t, "team", fmt.Sprintf(members, ", {source: corp, user: leaver, profile: edit}")), s.bed.Provider.Token("leaver")
	picker, filed := s.team(t, "picker", "namespaceSelector: {matchLabels: {team: TEAM}}, "+fmt.Sprintf(members, "")), s.bed.Provider.Token("dev", "filed")
	s.admin.Input("{apiVersion: v1, kind: Namespace, metadata: {name: picked, labels: {team: picker}}}", "create", "-f", "-").OK(t)
	s.awaitCode(t, picker, configMapsOf("picked"), http.StatusOK)
	watches := []*http.Response{
		withoutTenants.Open(t, withoutTenants.Request(t, leaver, http.MethodGet, configMapsOf("team")+"?watch=1", "")),
		withoutNamespaces.Open(t, withoutNamespaces.Request(t, picker, http.MethodGet, configMapsOf("picked")+"?watch=1", "")),
	}

	s.apply(t, "TenantSet", "agents", `forEach: {apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster}, templates: [{apiVersion: gatehouse.dev/v1, kind: Tenant,
		metadata: {name: "agent.${name}"}, spec: {namespaces: [filed], members: [{source: corp, user: "${name}", profile: view}]}}]`, "Ready")
	for _, name := range []string{"gone", "kept"} {
		s.admin.Input("{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: "+name+"}}", "create", "-f", "-").OK(t)
		s.awaitCode(t, s.bed.Provider.Token(name), configMapsOf("filed"), http.StatusOK)
	}
	keptUID := s.admin.Run("get", "tenant/agent.kept", "-o", "jsonpath={.metadata.uid}").OK(t)

	tenants.fail()
	namespaces.fail()
	// An upgrade stops serving the version that the set names.
	s.admin.Run("patch", "crd/clusters.cluster.karmada.io", "--type=json", `-p=[{"op": "copy", "from": "/spec/versions/0", "path": "/spec/versions/1"},
		{"op": "replace", "path": "/spec/versions/1/name", "value": "v1"}, {"op": "replace", "path": "/spec/versions/1/storage", "value": false},
		{"op": "replace", "path": "/spec/versions/0/served", "value": false}]`).OK(t)
	s.awaitReason(t, "TenantSet", "agents", "InstallFailed")
	s.admin.Run("delete", "--raw", "/apis/cluster.karmada.io/v1/clusters/gone").OK(t)
	s.apply(t, "Tenant", "team", fmt.Sprintf(members, ""), "Ready")
	s.admin.Run("label", "namespace", "picked", "team-").OK(t)
	// A short fault costs nobody anything.
	withoutTenants.Get(t, stayer, configMapsOf("team")).Want(t, http.StatusOK)
	withoutNamespaces.Get(t, s.bed.Provider.Token("kept"), configMapsOf("filed")).Want(t, http.StatusOK)

	t.Run("Resources", func(t *testing.T) {
		awaitCodeAt(t, withoutTenants, leaver, configMapsOf("team"), http.StatusServiceUnavailable)
		awaitEnd(t, watches[0])
		withoutTenants.Get(t, filed, configMapsOf("filed")).Want(t, http.StatusOK)
		if readable, err := withoutTenants.Metric("gatehouse_resources_readable"); readable != 0 || err != nil {
			t.Errorf("the metric is %v (%v)", readable, err)
		}
		tenants.mend()
		awaitCodeAt(t, withoutTenants, leaver, configMapsOf("team"), http.StatusForbidden)
		awaitCodeAt(t, withoutTenants, stayer, configMapsOf("team"), http.StatusOK)
	})
	t.Run("Namespaces", func(t *testing.T) {
		awaitCodeAt(t, withoutNamespaces, picker, configMapsOf("picked"), http.StatusServiceUnavailable)
		awaitEnd(t, watches[1])
		withoutNamespaces.Get(t, stayer, configMapsOf("team")).Want(t, http.StatusOK)
		namespaces.mend()
		awaitCodeAt(t, withoutNamespaces, picker, configMapsOf("picker"), http.StatusOK)
		withoutNamespaces.Get(t, picker, configMapsOf("picked")).Want(t, http.StatusForbidden, "in none of its tenants")
	})
	t.Run("ObjectsOfASet", func(t *testing.T) {
		awaitCodeAt(t, withoutNamespaces, s.bed.Provider.Token("gone"), configMapsOf("filed"), http.StatusForbidden)
		s.awaitReason(t, "Tenant", "agent.kept", "Unconfirmed")
		s.admin.Run("patch", "crd/clusters.cluster.karmada.io", "--type=json", `-p=[{"op": "replace", "path": "/spec/versions/0/served", "value": true}]`).OK(t)
		s.admin.Run("wait", "--for=delete", "tenant/agent.gone", "--timeout=80s").OK(t)
		s.awaitCode(t, s.bed.Provider.Token("kept"), configMapsOf("filed"), http.StatusOK)
		if uid := s.admin.Run("get", "tenant/agent.kept", "-o", "jsonpath={.metadata.uid}").OK(t); uid != keptUID {
			t.Error("the Tenant was made anew, and so has lost its self-service namespaces")
		}
	})
}

func awaitEnd(t *testing.T, watch *http.Response) {
	t.Helper()
	_, err := io.Copy(io.Discard, watch.Body)
	if watch.StatusCode != http.StatusOK || err != nil {
		t.Errorf("the watch had the status %d, and ended with %v", watch.StatusCode, err)
	}
}

// failingCollection answers Gatehouse's own lists and watches of one path with 500, from fail until mend.
type failingCollection struct {
	mu sync.Mutex
	// healthy ends the open watches when it ends.
	healthy context.Context
	end     context.CancelFunc
}

func newFailingCollection(relay *testbed.Relay, path string) *failingCollection {
	c := &failingCollection{}
	c.mend()
	relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		c.mu.Lock()
		healthy := c.healthy
		c.mu.Unlock()
		switch {
		case r.URL.Path != path || r.Header.Get("Impersonate-User") != "":
			apiserver.ServeHTTP(w, r)
		case healthy.Err() != nil:
			http.Error(w, "injected", http.StatusInternalServerError)
		default:
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			defer context.AfterFunc(healthy, cancel)()
			apiserver.ServeHTTP(w, r.WithContext(ctx))
		}
	})
	return c
}

func (c *failingCollection) fail() { c.end() }

func (c *failingCollection) mend() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.healthy, c.end = context.WithCancel(context.Background())
}
