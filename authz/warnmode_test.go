package authz

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// warnedBy returns the guards that warn of alice's write of a new Secret with the label k=z.
func warnedBy(t *testing.T, p *Policy, request string) set {
	t.Helper()
	req, alice := requestOf(request), corpUser("alice")
	d := p.Decide(alice, req, noon)
	if d.Verdict != Allow {
		t.Fatalf("%s: %s", request, d.Reason)
	}
	var guards []string
	note := func(w GuardWarning) { guards = append(guards, w.Guard) }
	trial := p.Try(&d, req)
	for _, w := range trial.Warnings {
		note(w)
	}
	object := &unstructured.Unstructured{}
	object.SetName("x")
	object.SetLabels(map[string]string{"k": "z"})
	if trial.Checked.Verdict == Allow && !trial.Checked.Unconditional() {
		admits := func(o Option) bool {
			return o.Admit(t.Context(), Write{Caller: alice, Request: req, Object: object, Warn: note}) == nil
		}
		if !slices.ContainsFunc(trial.Checked.Options, admits) {
			t.Errorf("%s: the trial refuses it", request)
		}
	}
	return newSet(guards)
}

func TestEachGuardThatWouldRefuseWarns(t *testing.T) {
	const secrets = `apiGroups: [""], resources: [secrets]`
	guard := func(name, rule string) string {
		return doc("Guard", name, "{mode: warn, rules: [{"+secrets+", "+rule+"}]}")
	}
	fails, passes := guard("fails", `checks: [{expression: "false"}]`), guard("passes", `checks: [{expression: "true"}]`)
	denies := guard("denies", "verbs: [create], deny: never")
	labelled := func(value string) string {
		return doc("Profile", value, "{rules: [{"+secrets+", verbs: [create, update], labels: {k: "+value+"}}]}")
	}
	plain := doc("Tenant", "a", "{namespaces: [a], members: [{source: corp, user: alice, profile: edit}]}")
	twoGrants := labelled("x") + labelled("z") +
		doc("Tenant", "a", "{namespaces: [a], members: [{source: corp, user: alice, profile: x}, {source: corp, user: alice, profile: z}]}")
	for name, c := range map[string]struct {
		policy, request string
		want            set
	}{
		"beside one that denies":        {plain + denies + fails, "create secrets a", set{"denies", "fails"}},
		"an update that creates":        {plain + denies + passes, "update secrets a x", set{"denies"}},
		"under the second grant":        {twoGrants + fails, "create secrets a", set{"fails"}},
		"a checked update that creates": {twoGrants + denies, "update secrets a x", set{"denies"}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := warnedBy(t, policyOf(t, c.policy), c.request); !slices.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}

func TestABrokenGuardOnlyWarnsIfItSaysSoAndReplacesNothing(t *testing.T) {
	const rules = `rules: [{apiGroups: [""], resources: [secrets], checks: [{expression: "not CEL"}]}]`
	for _, c := range [][3]string{{"house", "warn", "allowed"}, {"house", "Warn", "denied"}, {"flux", "warn", "denied"}} {
		p, _ := joined(t, editor("a", ""), resourcesOf(t, doc("Guard", c[0], "{mode: "+c[1]+", "+rules+"}")))
		wantDecisions(t, p, [3]string{"a", "create secrets a", c[2]})
	}
}

func TestAGuardThatWarnsLeavesOutNoTenantOverAParam(t *testing.T) {
	guard := doc("Guard", "house", `{mode: warn, rules: [{apiGroups: [""], resources: [services], checks: [{expression: "object.metadata.name == params.v"}]}]}`)
	tenant := doc("Tenant", "a", "{namespaces: [a], params: {v: [x, z]}, members: [{source: corp, user: alice, profile: edit}]}")
	for _, split := range [][2]string{{tenant, guard}, {guard, tenant}} {
		p, _ := joined(t, split[0], resourcesOf(t, split[1]))
		if got := warnedBy(t, p, "get secrets a x"); !slices.Equal(got, set{"house"}) {
			t.Errorf("got %v", got)
		}
	}
	if _, err := compileText(t, tenant+guard); err == nil {
		t.Error("files can be refused whole, and were not")
	}
}
