package compare

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/resources"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/randompolicy"
)

const corpGateway = `apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  recordings: {dir: /recordings}
  sources: [{name: corp, oidc: {issuer: "https://id.example.com", audiences: gatehouse}}]
`

func scopeOf(group, resource string) authz.Scope { return resources.Scope(group, resource) }

// sideOf loads documents without a cluster.
func sideOf(t *testing.T, documents string) Side {
	t.Helper()
	return load(t, corpGateway+documents)
}

func load(t *testing.T, documents string) Side {
	t.Helper()
	cfg, err := config.Files{Contents: []config.File{{Name: "gatehouse.yaml", Data: []byte(documents)}}}.Load()
	if err != nil {
		t.Fatalf("%v\n%s", err, documents)
	}
	return Side{Config: cfg, Policy: cfg.Policy}
}

func withRoles(s Side) Side {
	core := []string{""}
	s.Live, s.Policy = true, s.Policy.WithRoles(map[string][]rbacv1.PolicyRule{
		"view": {{APIGroups: core, Resources: []string{"configmaps"}, Verbs: []string{"get", "list"}}},
		"edit": {{APIGroups: core, Resources: []string{"configmaps", "secrets"}, Verbs: []string{"*"}}},
	})
	return s
}

// serves makes the calls that the proxy would.
func serves(t *testing.T, policy *authz.Policy, id *authn.Identity, p randompolicy.Probe, now time.Time) bool {
	request := p.Request()
	write := authz.Write{Caller: id, Object: p.Object, OldObject: p.Object, Stored: p.Object}
	if p.Verb == "create" {
		request.Name, write.OldObject, write.Stored = "", nil, nil
	}
	write.Request = request
	d := policy.Decide(id, request, now)
	switch {
	case d.Verdict != authz.Allow || d.Unconditional():
		return d.Verdict == authz.Allow
	case p.Verb == "list":
		return slices.ContainsFunc(d.Slices, func(s authz.Slice) bool {
			named := authtest.Must(fields.ParseSelector(s.Fields)).Matches(fields.Set{"metadata.name": p.Object.GetName()})
			return named && authtest.Must(labels.Parse(s.Labels)).Matches(labels.Set(p.Object.GetLabels()))
		})
	case p.Verb == "get":
		return slices.ContainsFunc(d.Options, func(o authz.Option) bool { return o.Owns(p.Object) })
	}
	return slices.ContainsFunc(d.Options, func(o authz.Option) bool { return o.Admit(t.Context(), write) == nil })
}

func TestWhoCanDiffAndReplayAgreeWithWhatIsServed(t *testing.T) {
	t.Parallel()
	now, seen := time.Now(), map[string]int{}
	for seed := range uint64(80) {
		r := rand.New(rand.NewPCG(seed, 1))
		choices := randompolicy.New(r)
		oldText, newText := choices.Text("n", nil), choices.Edited(r).Text("n", nil)
		offline := authtest.Must(Compare(sideOf(t, oldText), sideOf(t, newText), scopeOf, now))
		before, after := withRoles(sideOf(t, oldText)), withRoles(sideOf(t, newText))
		report := authtest.Must(Compare(before, after, scopeOf, now))
		replay := authz.NewReplay(before.Policy, after.Policy, now)
		for _, probe := range randompolicy.Probes("n") {
			exact := after.Policy.WhoCan(probe.Request(), now)
			anywhere := after.Policy.WhoCan(authz.Request{Verb: probe.Verb, Resource: probe.Resource, Scope: authz.Namespaced}, now)
			for _, id := range randompolicy.Callers() {
				was, is := serves(t, before.Policy, id, probe, now), serves(t, after.Policy, id, probe, now)
				fail := func(what string) {
					t.Fatalf("seed %d, %v, %s: served before %t and after %t, but %s\n%s\nOLD%s\nNEW%s", seed, id, probe, was, is, what, report.Text(), oldText, newText)
				}
				if randompolicy.Promised(exact, id, probe) != is || randompolicy.Promised(anywhere, id, probe) != is {
					fail("who-can says otherwise")
				}
				if was != is && !randompolicy.Reported(report.Access, is, id, probe) {
					fail("diff does not report it")
				}
				if was != is && !randompolicy.Reported(offline.Access, is, id, probe) {
					fail("diff without the roles does not report it:\n" + offline.Text())
				}
				if !was {
					seen["refused"]++
					continue
				}
				recorded := &authn.Identity{Source: id.Source, User: id.User, Groups: id.Groups}
				fate, why := replay.Judge(recorded, probe.Request())
				seen[string(fate)]++
				wrong := map[authz.Fate]bool{authz.StillServed: !is, authz.NowRefused: is, authz.RefusedByBoth: true}
				if wrong[fate] {
					fail("the replay says " + string(fate) + ": " + why)
				}
			}
		}
	}
	for _, outcome := range []string{"refused", "served", "unsettled"} {
		if seen[outcome] < 100 {
			t.Errorf("too few requests were %s: %v", outcome, seen)
		}
	}
}

func inCluster(s Side) Side {
	s = withRoles(s)
	s.Policy = s.Policy.WithNamespaces(randompolicy.Labelled("n"))
	return s
}

// The apiserver's RBAC is taken to give a passthrough member everything.
func TestWhoCanAndDiffCoverSelectorsAndPassthrough(t *testing.T) {
	t.Parallel()
	now, changed := time.Now(), map[string]int{}
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 3))
		choices := randompolicy.New(r)
		oldText, newText := choices.OpenText("n"), choices.Edited(r).OpenText("n")
		offline := authtest.Must(Compare(sideOf(t, oldText), sideOf(t, newText), scopeOf, now))
		before, after := inCluster(sideOf(t, oldText)), inCluster(sideOf(t, newText))
		report := authtest.Must(Compare(before, after, scopeOf, now))
		for _, probe := range randompolicy.Probes("n") {
			entries := after.Policy.WhoCan(probe.Request(), now)
			for _, id := range randompolicy.Callers() {
				was, is := serves(t, before.Policy, id, probe, now), serves(t, after.Policy, id, probe, now)
				fail := func(what string) {
					t.Fatalf("seed %d, %v, %s: served before %t and after %t, but %s\nOLD%s\nNEW%s", seed, id, probe, was, is, what, oldText, newText)
				}
				if randompolicy.Promised(entries, id, probe) != is {
					fail("who-can says otherwise")
				}
				if was == is {
					continue
				}
				changed[probe.Object.GetNamespace()]++
				if !randompolicy.Reported(report.Access, is, id, probe) {
					fail("diff does not report it:\n" + report.Text())
				}
				if !randompolicy.Reported(offline.Access, is, id, probe) {
					fail("diff without the cluster does not report it:\n" + offline.Text())
				}
			}
		}
	}
	if onlySelected := "n4"; changed[onlySelected] < 100 {
		t.Errorf("too few answers changed in a namespace that no tenant lists: %v", changed)
	}
}

func TestNothingDiffersInAReorderedOrReformattedPolicy(t *testing.T) {
	t.Parallel()
	now := time.Now()
	for seed := range uint64(20) {
		r := rand.New(rand.NewPCG(seed, 2))
		choices := randompolicy.New(r)
		text, shuffled := choices.Text("n", nil), choices.Text("n", r)
		var blocks string
		for _, document := range strings.Split(shuffled, "\n---\n")[1:] {
			quoted := strings.NewReplacer("deny: no", `deny: "no"`, " y,", ` "y",`, " y]", ` "y"]`, "[y", `["y"`).Replace(document)
			blocks += "\n# a comment\n---\n" + string(authtest.Must(yaml.JSONToYAML(authtest.Must(yaml.YAMLToJSON([]byte(quoted))))))
		}
		for _, other := range []string{shuffled, strings.ReplaceAll(blocks, "\n", "\r\n")} {
			before, after := sideOf(t, text), sideOf(t, other)
			for _, sides := range [][2]Side{{before, after}, {withRoles(before), withRoles(after)}} {
				if report := authtest.Must(Compare(sides[0], sides[1], scopeOf, now)); report.Differs() {
					t.Fatalf("seed %d:\n%s\nOLD%s\nNEW%s", seed, report.Text(), text, other)
				}
			}
		}
	}
}
