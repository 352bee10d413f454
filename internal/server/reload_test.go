package server

import (
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// randomConfig has tenants that are confined or passthrough, and may be invalid.
func randomConfig(random *rand.Rand) (text, stateNamespace string) {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	document := func(kind, name, spec string) string {
		return fmt.Sprintf("---\napiVersion: gatehouse.dev/v1\nkind: %s\nmetadata: {name: %s}\nspec: %s\n", kind, name, spec)
	}
	state := "{dir: state}"
	stateNamespace = pick("one", "two", "three", "")
	if stateNamespace != "" {
		state = "{namespace: " + stateNamespace + "}"
	}
	text = document("Gateway", "g", "{upstream: {kubeconfig: kubeconfig}, state: "+state+"}")
	for _, name := range []string{"a", "b"} {
		own := pick("[web]", "[web]", "[web]", "[one]", "[web, two]")
		reach := pick("[shop]", `["*"]`, `["*"]`, `["*"]`, "[three]")
		text += document("Profile", name, `{rules: [{apiGroups: [""], resources: [secrets], verbs: ["*"], namespaces: `+reach+`}]}`)
		text += document("Tenant", name, pick(
			"{namespaces: "+own+", members: [{source: gatehouse, user: alice, profile: "+name+"}]}",
			"{namespaces: "+own+", members: [{source: gatehouse, user: alice, profile: admin}]}",
			"{namespaces: "+pick(own, `["*"]`)+", passthrough: {}, members: [{source: gatehouse, user: alice}]}"))
	}
	return text, stateNamespace
}

// reaches reports whether alice can read a namespace's Secrets in any way.
func reaches(policy *authz.Policy, namespace string) bool {
	everything := []string{"*"}
	policy = policy.WithRoles(map[string][]rbacv1.PolicyRule{"admin": {{APIGroups: everything, Resources: everything, Verbs: everything}}})
	holdsIt := func(slice authz.Slice) bool {
		selected := fields.ParseSelectorOrDie(slice.Fields).Matches(fields.Set{"metadata.namespace": namespace})
		return selected && (slice.Namespace == "" || slice.Namespace == namespace)
	}
	return slices.ContainsFunc([]authz.Request{
		{Verb: "get", Namespace: namespace, Name: "keys"}, {Verb: "get", Namespace: namespace, Name: "keys", Impersonating: true},
		{Verb: "list", Namespace: namespace}, {Verb: "list"}, {Verb: "watch"}, {Verb: "list", Name: "keys"},
	}, func(req authz.Request) bool {
		req.Resource, req.Scope = "secrets", authz.Namespaced
		d := policy.Decide(&authn.Identity{Source: "gatehouse", User: "alice"}, req, time.Now())
		return len(d.Options) > 0 || slices.ContainsFunc(d.Slices, holdsIt)
	})
}

func TestNoOrderOfReloadsOpensTheStateNamespace(t *testing.T) {
	kubeconfig := servertest.NewAPIServer(t, "api").Kubeconfig("token")
	movedBesideWholeCluster := 0
	for seed := range uint64(40) {
		random, dir := rand.New(rand.NewPCG(seed, 2)), t.TempDir()
		write := func(name, text string) string {
			path := filepath.Join(dir, name)
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
			return path
		}
		write("kubeconfig", kubeconfig)
		var s *server
		var running string
		for step := range 12 {
			text, configured := randomConfig(random)
			r := read(write("gatehouse.yaml", text), nil)
			cfg, err := r.load()
			if err != nil {
				continue
			}
			if s == nil {
				options := Options{Logger: slog.New(slog.DiscardHandler), Stdout: io.Discard}
				s, running = &server{Options: options, metrics: newMetrics("")}, configured
				if err := s.assemble(t.Context(), cfg.Gateway.Spec); err != nil {
					t.Fatal(err)
				}
			}
			s.loaded = r.digest
			closed := []string{running}
			if s.activate(cfg, r) == nil {
				closed = append(closed, configured)
			}
			for _, namespace := range closed {
				if namespace != "" && reaches(s.settings.Policy, namespace) {
					t.Fatalf("seed %d, step %d: a server that started with the state in %q opens %q under\n%s", seed, step, running, namespace, text)
				}
			}
			if running != configured && reaches(s.settings.Policy, "elsewhere") {
				movedBesideWholeCluster++
			}
		}
	}
	if movedBesideWholeCluster < 40 {
		t.Errorf("only %d reloads moved the state beside a tenant for every namespace", movedBesideWholeCluster)
	}
}
