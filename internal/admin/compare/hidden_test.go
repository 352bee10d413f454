package compare

import (
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func doc(kind, name, spec string) string {
	return "---\n{apiVersion: gatehouse.dev/v1, kind: " + kind + ", metadata: {name: " + name + "}, spec: {" + spec + "}}\n"
}

// tenantOf has the namespaces dev and prod, and members of the source corp.
func tenantOf(name, more string, members ...string) string {
	return doc("Tenant", name, "namespaces: [dev, prod], members: [{source: corp, "+strings.Join(members, "}, {source: corp, ")+"}], "+more)
}

func profileOf(name string, rules ...string) string {
	return doc("Profile", name, "rules: [{"+strings.Join(rules, "}, {")+"}]")
}

const (
	configMaps = `apiGroups: [""], resources: [configmaps], `
	alice      = "user: alice, profile: p"
)

// Each case changes the answer to some request by replacing one text with another.
func TestNoChangeOfAnAnswerIsHidden(t *testing.T) {
	t.Parallel()
	aliceHasP := tenantOf("a", "", alice)
	for name, c := range map[string]struct{ policy, from, to, want string }{
		"a member named like another": {
			tenantOf("a", "", "everyone: true, profile: view"), "view}",
			`view}, {source: corp, user: eve, group: ops, profile: admin}, {source: corp, user: "eve, group ops", profile: view}`,
			"+ user eve, group ops of corp gains",
		},
		"an approver named like another": {
			tenantOf("a", "", `user: eve, profile: admin, onRequest: {maxDuration: 1h, approvers: [{source: corp, user: "x, group y"}]}`),
			`"x, group y"`, "x, group: y", "+ user eve of corp gains",
		},
		"escalate and bind": {
			aliceHasP + profileOf("p", "apiGroups: [rbac.authorization.k8s.io], resources: [roles], verbs: [get, list, watch, create, update, patch, delete, deletecollection]"),
			"get, list, watch, create, update, patch, delete, deletecollection", `"*"`, "+     any other verb on roles",
		},
		"a method on a path": {
			doc("Tenant", "a", `namespaces: ["*"], members: [{source: corp, `+alice+`}]`) + doc("Profile", "p", "clusterRole: reader"),
			"reader", "tuner", "+     put on /debug/flags/v",
		},
		"the subresources of an exception": {
			aliceHasP + profileOf("p", `apiGroups: [""], resources: ["*"], verbs: [get]`) +
				doc("Guard", "g", `rules: [{apiGroups: [""], resources: [pods], verbs: [get], deny: x}, {apiGroups: [""], resources: ["*"], verbs: [get], deny: y}]`),
			"deny: y", "deny: y, except: [pods]", "+ user alice of corp gains",
		},
		"a guard on get of any exec": {
			aliceHasP + profileOf("p", `apiGroups: [""], resources: ["*"], verbs: [create]`) +
				doc("Guard", "g", `rules: [{apiGroups: [""], resources: ["*/attach", "*/x"], verbs: [get], deny: x}]`),
			`"*/attach", `, "", "+     create on pods/attach",
		},
		"a recording tenant loses a member": {
			tenantOf("a", "", "group: ops, profile: edit") + tenantOf("b", "record: true", "user: bob, profile: view", "group: ops, profile: view"),
			", {source: corp, group: ops, profile: view}", "", "record, for group ops of corp goes from",
		},
		"a recording member ends": {
			tenantOf("a", "", "group: ops, profile: edit", "group: ops, profile: view, record: true"),
			"record: true", "record: true, expires: 2020-01-01", "record, for group ops of corp goes from",
		},
		"a recording member needs approval": {
			tenantOf("a", "", "group: ops, profile: edit", "group: ops, profile: view, record: true"),
			"record: true", "record: true, onRequest: {maxDuration: 1h, selfApprove: true}", "record, for group ops of corp goes from",
		},
		"a check sees more namespaces": {
			tenantOf("a", "", alice+", namespaces: [dev]", alice+", namespaces: [prod]") +
				profileOf("p", configMaps+`verbs: [create], checks: [{expression: "object.data.from in request.tenantNamespaces"}]`),
			", namespaces: [dev]", "", "until now only if its checks pass with only the namespaces [dev]",
		},
		"a check reads a param's first value": {
			tenantOf("a", "params: {v: [x, z]}", alice) + profileOf("p", configMaps+`verbs: [create], checks: [{expression: "object.data.k == params.v[0]", message: m}]`),
			"[x, z]", "[z, x]", `if it passes the check "m" with v=[z x]`,
		},
		"a param's values are split": {
			tenantOf("a", `params: {v: ["x z"]}`, alice, "user: bob, profile: p") + tenantOf("b", "params: {v: [x, z]}", "user: carol, profile: p") +
				profileOf("p", configMaps+`verbs: [create], checks: [{expression: "object.data.k in params.v"}]`),
			"user: carol, profile: p", "user: carol, profile: p}, {source: corp, " + alice, "+ user alice of corp gains",
		},
		"an object may change its label": {
			tenantOf("a", "params: {v: [x, z]}", alice) + profileOf("p", configMaps+"verbs: [patch], labels: {k: x}", configMaps+"verbs: [patch], labels: {k: z}"),
			"{k: z}", `{k: "${v}"}`, "until now only if it has the labels k=",
		},
		"an apply may create": {
			tenantOf("a", "", alice, "user: alice, profile: q") + profileOf("p", configMaps+"verbs: [patch]") + profileOf("q", configMaps+"verbs: [create]"),
			"[patch]", "[patch, create]", "until now only if the object exists already",
		},
		"an apply is stamped": {
			aliceHasP + profileOf("p", configMaps+"verbs: [patch], labels: {k: x}", configMaps+"verbs: [create], labels: {k: x}"),
			"[patch]", "[patch], stampLabels: true", "until now only if the caller sets the rule's labels itself",
		},
		"an aggregated API is trusted": {
			aliceHasP + profileOf("p", `apiGroups: ["*"], resources: [widgets], verbs: [create], names: [x]`) +
				doc("Profile", "q", `dryRunGroups: [example.com], rules: [{apiGroups: ["*"], resources: [widgets], verbs: [create], names: [x]}]`),
			"profile: p", "profile: q", "until now only if its API is not aggregated",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			before, after := sideOf(t, c.policy), sideOf(t, strings.Replace(c.policy, c.from, c.to, 1))
			if strings.Contains(c.policy, "reader") {
				path := []string{"/debug/flags/v"}
				roles := map[string][]rbacv1.PolicyRule{
					"reader": {{NonResourceURLs: path, Verbs: []string{"get"}}},
					"tuner":  {{NonResourceURLs: path, Verbs: []string{"get", "put"}}},
				}
				before.Policy, after.Policy = before.Policy.WithRoles(roles), after.Policy.WithRoles(roles)
			}
			if text := authtest.Must(Compare(before, after, scopeOf, time.Now())).Text(); !strings.Contains(text, c.want) {
				t.Errorf("want %q in:\n%s", c.want, text)
			}
			if !authtest.Must(Compare(after, before, scopeOf, time.Now())).Differs() {
				t.Error("nothing differs on the way back")
			}
		})
	}
}

// The first source that knows a credential says who its holder is.
func TestTheOrderOfSourcesCountsWhereTwoCouldKnowOneCredential(t *testing.T) {
	t.Parallel()
	const a, b, c = "{name: a, clientCert: {caFile: a.pem}}", "{name: b, clientCert: {caFile: b.pem}}", "{name: c, tokenFile: {path: c.csv}}"
	side := func(sources ...string) Side {
		return load(t, doc("Gateway", "g", "sources: ["+strings.Join(sources, ", ")+"]"))
	}
	if !authtest.Must(Compare(side(a, b, c), side(b, a, c), scopeOf, time.Now())).Differs() {
		t.Error("two sources of one kind changed places unseen")
	}
	if report := authtest.Must(Compare(side(a, b, c), side(c, a, b), scopeOf, time.Now())); report.Differs() {
		t.Error(report.Text())
	}
}

func TestOneLongLineDoesNotPushTheRestOutOfAComment(t *testing.T) {
	t.Parallel()
	after := tenantOf("a", "", "group: "+strings.Repeat("x", maxSectionBytes)+", profile: admin", "user: eve, profile: admin")
	report := authtest.Must(Compare(sideOf(t, ""), sideOf(t, after), scopeOf, time.Now()))
	if !strings.Contains(report.Markdown(), "user eve of corp gains") {
		t.Error(report.Markdown())
	}
}
