package live_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

const historyFiles = `
apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  policy: {fromCluster: true}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: a}
spec: {namespaces: [n1], members: [{source: gatehouse, user: ann, profile: view}]}
`

func loadFiles(t *testing.T, text string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "gatehouse.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return authtest.Must(config.Load(path))
}

// history is a cluster that changes at random.
type history struct {
	random     *rand.Rand
	objects    map[string]*live.Object
	namespaces map[string]*metav1.ObjectMeta
}

func (h *history) pick(options ...string) string { return options[h.random.IntN(len(options))] }

func (h *history) put(kind, name, metadata, spec string) {
	text := fmt.Sprintf(`{apiVersion: gatehouse.dev/v1, kind: %s, metadata: {name: %s, uid: %s, creationTimestamp: "2027-01-01T00:00:0%sZ", %s}, spec: {%s}}`,
		kind, name, kind+name+h.pick("1", "1", "2"), h.pick("1", "2"), metadata, spec)
	o := &live.Object{}
	authtest.Must(o, yaml.Unmarshal([]byte(text), o))
	h.objects[kind+" "+name] = o
}

func (h *history) tenantSpec() string {
	member := func() string {
		return "{source: gatehouse, " + h.pick("user: ann", "user: bob", "group: devs") + ", profile: " + h.pick("edit", "edit", "view", "own") +
			h.pick("", "", ", namespaces: [n1]") + h.pick("", "", "", ", expires: 2027-01-02") + "}"
	}
	return "namespaces: " + h.pick("[n1]", "[n1, n2]", "[n1, pr-2]") +
		h.pick("", ", namespaceSelector: {matchLabels: {team: blue}}") +
		h.pick("", ", selfService: {prefix: "+h.pick("pr-", "pr-1-", "qa-")+", max: 2, profiles: [edit]}") +
		h.pick("", ", baseline: {quota: {pods: "+h.pick("1", "2")+"}}") +
		", members: [{source: gatehouse, user: lead, profile: edit}, " + member() + ", " + member() + "]"
}

func (h *history) step() {
	name, namespace := h.pick("a", "b", "c", "d"), h.pick("n3", "pr-1", "pr-1-a", "qa-1")
	switch h.pick("tenant", "tenant", "tenant", "made", "set", "profile", "guard", "delete", "namespace", "namespace", "nothing") {
	case "tenant":
		h.put("Tenant", name, "", h.tenantSpec())
	case "made":
		mark := h.pick("other", "other", live.EndingAnnotation, live.UnconfirmedAnnotation)
		h.put("Tenant", "made."+name, fmt.Sprintf(`labels: {%s: s}, annotations: {%s: %s, %s: "true"}`, live.SetLabel, live.SourceAnnotation, h.pick(name, name, "e"), mark), "")
	case "set":
		h.put("TenantSet", "s", "", "forEach: "+h.pick("{values: [a, e]}", "{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster}")+
			`, templates: [{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: "made.${name}"}, spec: {`+h.tenantSpec()+"}}]")
	case "profile":
		h.put("Profile", "own", "", `rules: [{apiGroups: [""], resources: [pods], `+h.pick("verbs: [list]", "verbs: [get, list], names: [x]", "verb: []")+"}]")
	case "guard":
		h.put("Guard", "g", "", `rules: [{apiGroups: [""], resources: [pods], deny: refused, verbs: [`+h.pick("list", "create")+"]}]")
	case "delete":
		delete(h.objects, h.pick("Tenant "+name, "Tenant made."+name, "TenantSet s", "Profile own", "Guard g"))
	case "namespace":
		h.namespaces[namespace] = &metav1.ObjectMeta{
			Name: namespace, Labels: map[string]string{"team": h.pick("blue", "red"), nsmark.TenantLabel: name},
			Annotations: map[string]string{nsmark.OwnerAnnotation: "Tenant" + name + "1", h.pick("other", "other", nsmark.PendingAnnotation): "true"},
		}
	}
}

// assemble returns the policy as `serve` would publish it, and all that can be seen of it.
func (h *history) assemble(assembler *live.Assembler) (*authz.Policy, string) {
	assembly := assembler.Assemble(slices.Collect(maps.Values(h.objects)))
	pods := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"list"}}}
	policy := assembly.Policy.WithNamespaces(h.namespaces).WithRoles(map[string][]rbacv1.PolicyRule{"view": pods, "edit": pods})
	now := time.Date(2027, 1, 1+h.random.IntN(2), 12, 0, 0, 0, time.UTC)
	var seen strings.Builder
	fmt.Fprintln(&seen, assembly.Problems())
	fmt.Fprintln(&seen, slices.Collect(policy.Holdings()))
	digests, until := policy.Views(now)
	fmt.Fprintln(&seen, digests, until)
	fmt.Fprintf(&seen, "%s\n", authtest.Must(json.Marshal(policy.Baselines())))
	fmt.Fprintf(&seen, "%s\n", authtest.Must(json.Marshal(policy.LiveManifests(authz.ManifestOptions{Instance: h.pick("one", "one", "one", "two")}))))
	for _, user := range []string{"ann", "bob", "lead"} {
		id := &authn.Identity{Source: "gatehouse", User: user, Groups: []string{"devs"}}
		d := policy.Decide(id, authz.Request{Verb: "list", APIVersion: "v1", Resource: "pods", Scope: authz.Namespaced}, now)
		fmt.Fprintln(&seen, d.Verdict, d.Reason)
		for _, slice := range d.Slices {
			fmt.Fprintln(&seen, slice.Grant.Tenant(), slice.Grant.Profile(), slice.Namespace, slice.Fields)
		}
	}
	return policy, seen.String()
}

func TestWhatIsRememberedNeverChangesAPolicy(t *testing.T) {
	cfg := loadFiles(t, historyFiles)
	for seed := range uint64(10) {
		source := rand.NewPCG(seed, 0)
		h := &history{rand.New(source), map[string]*live.Object{}, map[string]*metav1.ObjectMeta{}}
		running := live.NewAssembler(cfg, cfg.Documents)
		var lastRunning, lastFresh *authz.Policy
		for step := range 100 {
			h.step()
			// Both are asked at the same time, and for the same instance.
			before := *source
			runningPolicy, got := h.assemble(running)
			*source = before
			freshPolicy, want := h.assemble(live.NewAssembler(cfg, cfg.Documents))
			got += fmt.Sprint(runningPolicy.ChangesSince(lastRunning).Tenants())
			want += fmt.Sprint(freshPolicy.ChangesSince(lastFresh).Tenants())
			if got != want {
				t.Fatalf("seed %d, step %d: got\n%s\nand from scratch\n%s", seed, step, got, want)
			}
			lastRunning, lastFresh = runningPolicy, freshPolicy
		}
	}
}
