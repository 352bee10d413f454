package authz

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/authn"
)

func rolesWith(viewed, edited string) map[string][]rbacv1.PolicyRule {
	rules := func(resource string) []rbacv1.PolicyRule {
		return []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{resource}, Verbs: []string{"get"}}}
	}
	return map[string][]rbacv1.PolicyRule{"view": rules(viewed), "edit": rules(edited)}
}

func TestOnlyRolesThatChangeAreJoinedAgain(t *testing.T) {
	compiled := sharingPolicy(t, "", doc("Tenant", "a", "{namespaces: [a], members: [{source: corp, user: u, profile: view}, {source: corp, user: v, profile: edit}]}"))
	if none := compiled.WithRoles(nil); none == compiled || none.WithRoles(nil) != none {
		t.Error("learning that there are no roles must be a change once")
	}
	joined := compiled.WithRoles(rolesWith("pods", "pods"))
	roles := rolesWith("pods", "pods")
	roles["unused"] = roles["view"]
	if joined.WithRoles(roles) != joined {
		t.Error("a role that nobody uses made a new policy")
	}
	next := joined.WithRoles(rolesWith("pods", "secrets"))
	if next.roles["view"].rules[0] != joined.roles["view"].rules[0] || next.tenants[0] != joined.tenants[0] {
		t.Error("what did not change was compiled again")
	}
	delete(roles, "edit")
	for p, want := range map[*Policy]string{joined: "no rule for get", next: "as a/edit", next.WithRoles(roles): "the cluster does not have"} {
		if got := outcomeOf(p.Decide(corpUser("v"), requestOf("get secrets a x"), noon)); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestChangesNameTheirTenantsAndCallers(t *testing.T) {
	text := doc("Tenant", "a", "{namespaces: [a], members: [{source: corp, user: ua, profile: view}]}") +
		doc("Tenant", "b", "{namespaces: [b], skipGuards: [g], members: [{source: corp, user: ub, profile: p}]}") +
		doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [pods], verbs: [create], checks: [{expression: "1 < 2"}]}]}`) +
		doc("Guard", "g", `{rules: [{apiGroups: [""], resources: [pods], checks: [{expression: "3 < 4"}]}]}`)
	roles := rolesWith("pods", "pods")
	edit := func(from, to string) *Policy {
		return sharingPolicy(t, "", strings.Replace(text, from, to, 1)).WithRoles(roles)
	}
	before := edit("", "")
	for name, c := range map[string]struct {
		after            *Policy
		tenants, callers string
	}{
		"moved lines":       {edit("", "\n\n"), "", ""},
		"an unused role":    {before.WithRoles(rolesWith("pods", "secrets")), "", ""},
		"a role":            {before.WithRoles(rolesWith("secrets", "pods")), "a", "ua"},
		"a missing role":    {before.WithRoles(nil), "a", "ua"},
		"limits":            {edit("[a]", "[a], limits: {burst: 1}"), "a", "ua"},
		"an expiry":         {edit("user: ub", "user: ub, expires: 2030-01-01"), "b", "ub"},
		"a replaced member": {edit("user: ub", "user: uc"), "b", "ub uc"},
		"a renamed tenant":  {edit("name: b", "name: c"), "b c", "ub"},
		"a profile's check": {edit("1 < 2", "1 > 2"), "b", "ub"},
		"a guard's check":   {edit("3 < 4", "3 > 4"), "a", "ua"},
		"shared watches":    {sharingPolicy(t, "view", text).WithRoles(roles), "a b", "ua ub uc"},
		"unknown roles":     {sharingPolicy(t, "", text), "a b", "ua ub uc"},
	} {
		changes := c.after.ChangesSince(before)
		callers := slices.DeleteFunc([]string{"ua", "ub", "uc"}, func(user string) bool { return !changes.Affect(corpUser(user)) })
		if strings.Join(changes.Tenants(), " ") != c.tenants || strings.Join(callers, " ") != c.callers || changes.None() != (c.tenants == "") {
			t.Errorf("%s: changed %v and affected %v, want %q and %q", name, changes.Tenants(), callers, c.tenants, c.callers)
		}
	}
	if !(&Policy{}).ChangesSince(nil).Affect(corpUser("ua")) {
		t.Error("the first policy must affect everyone")
	}
}

func TestAnUnaffectedCallerIsDecidedAlike(t *testing.T) {
	t.Parallel()
	spared := 0
	for seed := range uint64(150) {
		r := rand.New(rand.NewPCG(seed, 1))
		c := randomChoices(r)
		before, _ := c.policy(t)
		after, _ := c.edited(r).policy(t)
		changes := after.ChangesSince(before)
		eachRead(func(id *authn.Identity, req Request) {
			if changes.Affect(id) || changes.None() {
				return
			}
			spared++
			outcome := func(p *Policy) string {
				d := p.Decide(id, req, noon)
				d.Reason = "" // it may mention a member that only looks like the caller
				return fmt.Sprint(outcomeOf(d), viewOf(p, req, d), d.Until)
			}
			if was, is := outcome(before), outcome(after); was != is {
				t.Fatalf("seed %d: %s, %s: changed from\n%s\n%s", seed, id, req, was, is)
			}
		})
	}
	if spared < 200 {
		t.Errorf("only %d requests were spared", spared)
	}
}
