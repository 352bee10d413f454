package authz

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/authn"
)

func TestAChangedViewChangesOneOfItsKeys(t *testing.T) {
	t.Parallel()
	changed := 0
	for seed := range uint64(300) {
		r := rand.New(rand.NewPCG(seed, 0))
		c := randomChoices(r)
		before, then := c.policy(t)
		after, now := c.edited(r).policy(t)
		old, _ := before.Views(then)
		current, _ := after.Views(now)
		eachRead(func(id *authn.Identity, req Request) {
			was, is := before.Decide(id, req, then), after.Decide(id, req, now)
			if was.Verdict != Allow || is.Verdict != Allow || viewOf(before, req, was) == viewOf(after, req, is) {
				return
			}
			changed++
			if !slices.ContainsFunc(after.ViewKeys(id, req, now), func(key string) bool { return old[key] != current[key] }) {
				t.Fatalf("seed %d: %s, %s: no key changed between\n%s\n%s", seed, id, req, viewOf(before, req, was), viewOf(after, req, is))
			}
		})
	}
	if changed < 300 {
		t.Errorf("only %d views changed", changed)
	}
}

func TestUnrelatedChangesLeaveAViewsKeysAlone(t *testing.T) {
	text := doc("Tenant", "a", `{namespaces: [a1, a2], members: [{source: corp, group: devs, profile: view}, {source: corp, group: devs, profile: p}]}`) +
		doc("Tenant", "b", `{namespaces: [b1], members: [{source: corp, claims: {repo: b}, profile: view}]}`) +
		doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [services], verbs: [get, list]}]}`)
	role := func(resources ...string) map[string][]rbacv1.PolicyRule {
		return map[string][]rbacv1.PolicyRule{"view": {{APIGroups: []string{""}, Resources: resources, Verbs: []string{"list", "watch"}}}}
	}
	edit := func(from, to string) *Policy {
		return sharingPolicy(t, "view", strings.Replace(text, from, to, 1)).WithRoles(role("pods"))
	}
	before := edit("", "")
	old, _ := before.Views(noon)
	id := corpUser("alice", "devs")
	id.Claims = map[string][]string{"repo": {"a"}}
	for name, c := range map[string]struct {
		after   *Policy
		request string
	}{
		"moved lines":             {edit("", "\n\n"), "watch pods *"},
		"limits":                  {edit("[a1, a2]", "[a1, a2], limits: {burst: 1}"), "watch pods *"},
		"another member":          {edit("members: [", "members: [{source: corp, user: bob, profile: view}, "), "watch pods *"},
		"a later expiry":          {edit("profile: p", "profile: p, expires: 2030-01-01"), "watch pods *"},
		"another tenant":          {edit("[b1]", "[b1, b2]"), "watch pods *"},
		"a verb that writes":      {edit("[get, list]", "[get, list, create]"), "watch pods *"},
		"a role's other resource": {before.WithRoles(role("pods", "widgets")), "watch pods *"},
		"another namespace":       {edit("[a1, a2]", "[a1]"), "watch pods a1"},
	} {
		current, _ := c.after.Views(noon)
		for _, key := range c.after.ViewKeys(id, requestOf(c.request), noon) {
			if old[key] != current[key] {
				t.Errorf("%s: %s changed", name, key)
			}
		}
	}
}

func TestViewsLastUntilTheNextExpiry(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a], members: [{source: corp, user: u, profile: view},
  {source: corp, user: v, profile: view, expires: 2027-01-03}, {source: corp, user: w, profile: view, expires: 2027-01-02}]}`))
	now := noon
	for _, want := range []time.Time{noon.Add(12 * time.Hour), noon.Add(36 * time.Hour)} {
		first, until := p.Views(now)
		last, _ := p.Views(want.Add(-time.Second))
		next, _ := p.Views(want)
		if !until.Equal(want) || !maps.Equal(first, last) || maps.Equal(first, next) {
			t.Errorf("at %s the views last until %s, want %s", now, until, want)
		}
		now = want
	}
	if _, until := p.Views(now); !until.IsZero() {
		t.Errorf("with no expiry left the views last until %s", until)
	}
}
