package install

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/certtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// fakeCluster stores what it is sent, and can refuse writes. The end-to-end
// tests cover what only a real apiserver does.
type fakeCluster struct {
	*testing.T
	kubeconfig string

	mu       sync.Mutex
	objects  map[string]*object // by path
	writes   []string           // paths, in order
	refuse   string             // writes to a path that contains this fail
	warnings []string
}

func newFakeCluster(t *testing.T) *fakeCluster {
	c := &fakeCluster{T: t, kubeconfig: filepath.Join(t.TempDir(), "admin"), objects: map[string]*object{}}
	server := &servertest.APIServer{Server: httptest.NewTLSServer(c)}
	t.Cleanup(server.Close)
	certtest.Write(t, c.kubeconfig, []byte(server.Kubeconfig("administrators-token")))
	return c
}

func (c *fakeCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	at, query := r.URL.Path, r.URL.Query()
	if r.Method != http.MethodGet {
		if c.refuse != "" && strings.Contains(at, c.refuse) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		c.writes = append(c.writes, at)
	}
	switch {
	case r.Method == http.MethodDelete:
		delete(c.objects, at)
	case r.Method != http.MethodGet:
		c.objects[at] = &object{}
		_ = json.NewDecoder(r.Body).Decode(c.objects[at])
		_ = json.NewEncoder(w).Encode(c.objects[at])
	case query.Has("limit"):
		selector := authtest.Must(labels.Parse(query.Get("labelSelector")))
		items := slices.DeleteFunc(slices.Collect(maps.Values(c.objects)), func(o *object) bool {
			return strings.ToLower(o.GetKind())+"s" != path.Base(at) || !selector.Matches(labels.Set(o.GetLabels()))
		})
		_ = json.NewEncoder(w).Encode(map[string]any{"apiVersion": "v1", "kind": "List", "items": items})
	case c.objects[at] != nil:
		_ = json.NewEncoder(w).Encode(c.objects[at])
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

// find returns the object with a description such as "Namespace a", or nil.
func (c *fakeCluster) find(description string) *object {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, o := range c.objects {
		if manifest.Describe(o) == description {
			return o
		}
	}
	return nil
}

// gateway returns a configuration in which each tenant views a namespace of its name.
func gateway(t *testing.T, spec string, tenants ...string) *config.Config {
	t.Helper()
	text := "apiVersion: gatehouse.dev/v1\nkind: Gateway\nspec: {listen: '127.0.0.1:8443', " + spec + "}\n"
	for _, name := range tenants {
		text += fmt.Sprintf("---\napiVersion: gatehouse.dev/v1\nkind: Tenant\nmetadata: {name: %[1]s}\n"+
			"spec: {namespaces: [%[1]s], members: [{source: gatehouse, group: %[1]s, profile: view}]}\n", name)
	}
	file := filepath.Join(t.TempDir(), "gatehouse.yaml")
	certtest.Write(t, file, []byte(text))
	cfg, err := config.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func (c *fakeCluster) prepare(cfg *config.Config, intent Intent) (*Survey, error) {
	c.writes = nil
	intent.RBAC = cfg.Gateway.Spec.RBAC
	admin := authtest.Must(Connect(c.kubeconfig, ""))
	return admin.Prepare(c.Context(), cfg, intent, func(text string) { c.warnings = append(c.warnings, text) })
}

func (c *fakeCluster) survey(cfg *config.Config, intent Intent) *Survey {
	c.Helper()
	survey, err := c.prepare(cfg, intent)
	if err != nil {
		c.Fatal(err)
	}
	return survey
}

func (c *fakeCluster) apply(cfg *config.Config, intent Intent) []Change {
	c.Helper()
	changes, err := c.survey(cfg, intent).Apply(c.Context(), false)
	if err != nil {
		c.Fatal(err)
	}
	return changes
}
