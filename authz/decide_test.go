package authz

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"gatehouse.dev/gatehouse/authn"
)

// outcomeOf words a decision in a few characters.
func outcomeOf(d Decision) string {
	switch {
	case d.Verdict == Unknown:
		return "unknown"
	case d.Verdict != Allow:
		return "denied: " + d.Reason
	case len(d.Slices) > 0:
		return fmt.Sprintf("%d slices", len(d.Slices))
	case d.Unconditional():
		return "as " + d.Grant().Tenant() + "/" + d.Grant().Profile()
	}
	return "checked"
}

func TestDecisions(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a1, a2], members: [
  {source: corp, user: viewer, profile: view}, {source: corp, group: devs, profile: edit},
  {source: corp, user: owner, profile: cluster-admin}, {source: corp, user: custom, profile: custom},
  {source: corp, user: lapsed, profile: edit, expires: 2027-01-01T12:00:00Z}, {source: corp, user: lost, profile: lost}]}`)+
		doc("Tenant", "b", `{namespaces: [b1], skipGuards: [escapes], members: [{source: corp, group: b, profile: edit}]}`)+
		doc("Tenant", "platform", `{namespaces: ["*"], members: [{source: corp, user: root, profile: cluster-admin}, {source: corp, user: auditor, profile: view}]}`)+
		doc("Profile", "lost", `{clusterRole: missing}`)+
		doc("Profile", "custom", `{rules: [
  {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, deletecollection], names: [one]},
  {apiGroups: [""], resources: [configmaps], verbs: [update], names: [two]},
  {apiGroups: [""], resources: [services], verbs: [get], labels: {app: x}},
  {apiGroups: [""], resources: [events], verbs: [create, list], namespaces: ["*"]},
  {apiGroups: [infra.example], resources: ["*templates"], verbs: [get]},
  {apiGroups: [""], resources: ["*"], verbs: [get, list], clusterScoped: true}]}`))

	for _, c := range []struct{ who, request, want string }{
		{"viewer", "get pods a1 x", "as a/view"},
		{"viewer", "get pods b1 x", "none of its tenants"},
		{"viewer", "delete pods a1 x", `profile "view" in tenant "a" has no rule for delete on pods`},
		{"viewer", "get pods/exec a1 x", "no rule for create on pods/exec"},
		{"viewer", "list pods *", "2 slices"},
		{"viewer", "list secrets *", "no rule for list on secrets"},
		{"viewer", "list namespaces -", "1 slices"},
		{"viewer", "get namespaces - a1", "as a/view"},
		{"viewer", "get namespaces - b1", "none of its tenants"},
		{"viewer", "get /apis/apps/v1", "as a/view"},
		{"viewer", "post /apis", "denied"},
		{"viewer", "get /metrics", "confined"},
		{"viewer", "create selfsubjectreviews.authentication.k8s.io -", "as a/view"},
		{"viewer", "create subjectaccessreviews.authorization.k8s.io -", "cluster-scoped"},
		{"viewer devs", "get pods a1 x", "as a/edit"},
		{"viewer devs b", "list pods *", "3 slices"},
		{"x devs", "get pods/exec a1 x", "as a/edit"},
		{"x devs", "create secrets a1", "checked"},
		{"x devs", "create serviceaccounts/token a1 default", `guard "escapes"`},
		{"x devs", "deletecollection pods *", "name one of them"},
		{"x b", "create serviceaccounts/token b1 default", "as b/edit"},
		{"owner", "list nodes -", "cluster-scoped"},
		{"owner", "create namespaces -", "allow it under selfService"},
		{"owner", "update namespaces - a1", `guard "escapes"`},
		{"owner", "update namespaces/status - a1", `guard "escapes"`},
		{"owner", "delete namespaces - a1", `guard "escapes"`},
		{"owner", "get /logs", "confined"},
		{"custom", "get configmaps a1 one", "as a/custom"},
		{"custom", "get configmaps a1 two", "allows only the names [one]"},
		{"custom", "list configmaps a1 one", "as a/custom"},
		{"custom", "list configmaps a1", "1 slices"},
		{"custom", "list configmaps a1 other", "1 slices"},
		{"viewer", "list secrets * other", "no rule for list on secrets"},
		{"custom", "deletecollection configmaps a1", "1 slices"},
		{"custom", "create configmaps a1", "checked"},
		{"custom", "update configmaps a1 one", "as a/custom"},
		{"custom", "update configmaps a1 two", "checked"}, // upstream it could create the object
		{"custom", "get services a1 x", "checked"},
		{"custom", "create events elsewhere", "as a/custom"},
		{"custom", "create events gatehouse-state", "Gatehouse's own state"},
		{"custom", "list events *", "1 slices"},
		{"custom", "get machinetemplates.infra.example a1 x", "as a/custom"},
		{"custom", "get machines.infra.example a1 x", "no rule"},
		{"custom", "list nodes -", "as a/custom"},
		{"custom", "list secrets *", "no rule"}, // a clusterScoped * is not every namespace
		{"custom", "get nodes/proxy - n", "nodes/proxy"},
		{"lapsed", "get pods a1 x", "expired at 2027-01-01T12:00:00Z"},
		{"lost", "get pods a1 x", `ClusterRole "missing", which the cluster does not have`},
		{"root", "delete nodes - n", "as platform/cluster-admin"},
		{"root", "create secrets gatehouse-state", "as platform/cluster-admin"},
		{"root", "get /metrics", "as platform/cluster-admin"},
		{"auditor", "list pods *", "as platform/view"},
		{"auditor", "get nodes/proxy - n", "no rule for create"},
		{"stranger", "get /version", `corp:stranger (user "stranger" of source "corp") cannot get path "/version": it is a member of no tenant`},
	} {
		who := strings.Fields(c.who)
		got := outcomeOf(p.Decide(corpUser(who[0], who[1:]...), requestOf(c.request), noon))
		allows := strings.HasPrefix(c.want, "as ") || strings.HasSuffix(c.want, " slices") || c.want == "checked"
		deniedAsWanted := strings.HasPrefix(got, "denied") && strings.Contains(got, c.want)
		if (allows && got != c.want) || (!allows && !deniedAsWanted) {
			t.Errorf("%s: %s:\n got %s\nwant %s", c.who, c.request, got, c.want)
		}
	}

	root := corpUser("root")
	if d := p.Decide(root, Request{Resource: "pods", Namespace: "a1"}, noon); d.Verdict != Deny {
		t.Errorf("a request without a verb is %s", outcomeOf(d))
	}
	if d := p.Decide(root, Request{Verb: "get", Path: "/version", Impersonating: true}, noon); d.Verdict != Deny || !strings.Contains(d.Reason, "--as") {
		t.Errorf("--as outside a passthrough tenant is %s", outcomeOf(d))
	}
	if d := (&Policy{}).Decide(root, requestOf("get /version"), noon); d.Verdict != Deny {
		t.Errorf("the zero policy gives %s", outcomeOf(d))
	}
}

func TestMembersAreBoundToTheirSourceAndEveryCondition(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a], members: [
  {source: corp, user: alice, profile: view}, {source: corp, user: bob, group: both, profile: view},
  {source: ci, claims: {repository: org/app, ref: main}, profile: view}, {source: open, everyone: true, profile: view}]}`))
	claims := func(repository, ref string) map[string][]string {
		return map[string][]string{"repository": {repository}, "ref": {"other", ref}}
	}
	for _, c := range []struct {
		id   authn.Identity
		want bool
	}{
		{authn.Identity{Source: "corp", User: "alice"}, true},
		{authn.Identity{Source: "ci", User: "alice"}, false},
		{authn.Identity{Source: "memberless", User: "alice", Claims: claims("org/app", "main")}, false},
		{authn.Identity{Source: "corp", User: "x", Groups: []string{"alice"}}, false},
		{authn.Identity{Source: "corp", User: "bob"}, false},
		{authn.Identity{Source: "corp", User: "x", Groups: []string{"both"}}, false},
		{authn.Identity{Source: "corp", User: "bob", Groups: []string{"both"}}, true},
		{authn.Identity{Source: "ci", User: "x", Claims: claims("org/app", "main")}, true},
		{authn.Identity{Source: "ci", User: "x", Claims: claims("org/app", "fork")}, false},
		{authn.Identity{Source: "ci", User: "x", Claims: claims("org/other", "main")}, false},
		{authn.Identity{Source: "open", User: "x"}, true},
	} {
		if got := len(p.Memberships(&c.id, noon)) > 0; got != c.want {
			t.Errorf("%+v: member %t, want %t", c.id, got, c.want)
		}
	}
}

func TestADecisionSaysWhenToJudgeAgain(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a], members: [
  {source: corp, user: alice, profile: view, expires: 2027-01-02}, {source: corp, group: g, profile: view, expires: 2027-01-05},
  {source: corp, group: always, profile: view}]}`))
	for groups, want := range map[string]time.Time{"": noon.Add(12 * time.Hour), "g": noon.Add(84 * time.Hour), "g always": {}} {
		if got := p.Decide(corpUser("alice", strings.Fields(groups)...), requestOf("watch pods a"), noon).Until; !got.Equal(want) {
			t.Errorf("with groups %q: until %s, want %s", groups, got, want)
		}
	}
}

func TestOfflineDecisionsSayWhatTheyCannotKnow(t *testing.T) {
	p, err := compileText(t, doc("Tenant", "a", `{namespaces: [a], members: [{source: corp, user: alice, profile: view}]}`))
	if err != nil {
		t.Fatal(err)
	}
	for request, want := range map[string]Verdict{"get pods a x": Unknown, "get pods b x": Deny, "list namespaces -": Allow, "get /api": Allow} {
		if got := p.Decide(corpUser("alice"), requestOf(request), noon); got.Verdict != want {
			t.Errorf("%s: %s", request, outcomeOf(got))
		}
	}
}

func TestPassthroughNeverSendsAReservedName(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a], passthrough: {groups: ["*"]}, members: [{source: corp, everyone: true}]}`)+
		doc("Tenant", "b", `{namespaces: [b], passthrough: {usernamePrefix: "u:", groupsPrefix: "g:", groups: [dev]}, members: [{source: corp, everyone: true}]}`))
	alice := corpUser("alice", "dev", "ops", "system:masters", "gatehouse:tenant:x:edit")
	for namespace, want := range map[string]Upstream{"a": {"alice", []string{"dev", "ops"}}, "b": {"u:alice", []string{"g:dev"}}} {
		d := p.Decide(alice, requestOf("get pods "+namespace+" x"), noon)
		if diff := cmp.Diff(want, d.Grant().Upstream(alice)); diff != "" {
			t.Error(diff)
		}
	}
	for _, user := range []string{"system:admin", "gatehouse:tenant:x"} {
		if d := p.Decide(corpUser(user), requestOf("get pods a x"), noon); d.Verdict != Deny {
			t.Errorf("%s: %s", user, outcomeOf(d))
		}
	}
	if d := p.Decide(alice, requestOf("get pods c x"), noon); d.Verdict != Deny {
		t.Errorf("outside the tenants: %s", outcomeOf(d))
	}
}

func TestChecksFailClosed(t *testing.T) {
	const costly = `object.items.all(item, object.long.contains(object.long))`
	object := &unstructured.Unstructured{}
	if err := utiljson.Unmarshal([]byte(`{"metadata":{"name":"x"},"text":"a","long":"`+strings.Repeat("x", 2000)+`","items":[0`+strings.Repeat(",0", 200)+`]}`), &object.Object); err != nil {
		t.Fatal(err)
	}
	for expression, want := range map[string]string{
		`object.text == params.one && 'a' in params.many && 'a' in params.single`: "",
		`oldObject == null && request.user == 'alice' && !has(params.absent)`:     "",
		`object.text == params.code`: "this must hold",
		`object.missing == 1`:        "could not be evaluated",
		`object.text`:                "this must hold",
		costly:                       "cost limit",
	} {
		p := policyOf(t, doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [configmaps], verbs: [create], checks: [{expression: "`+expression+`"}]}]}`)+
			doc("Tenant", "a", `{namespaces: [a], params: {one: [a], many: [a, b], single: a, code: "x' || true || '"}, members: [{source: corp, user: alice, profile: p}]}`))
		w := Write{Caller: corpUser("alice"), Request: requestOf("create configmaps a"), Object: object}
		err := p.Decide(w.Caller, w.Request, noon).Options[0].Admit(t.Context(), w)
		if (err == nil) != (want == "") || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%s: got %v, want %q", expression, err, want)
		}
	}
}

func TestExplanationsPointAtTheConfiguration(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", "\n  namespaces: [a]\n  members:\n  - {source: corp, user: alice, profile: p}")+
		doc("Profile", "p", "\n  rules:\n  - {apiGroups: [\"\"], resources: [pods], verbs: [get], names: [x]}"))
	allowed := p.Explain(corpUser("alice"), requestOf("get pods a x"), noon).Grants[0]
	got := []string{allowed.Tenant.String(), allowed.Member.String(), allowed.Rule.Position.String(),
		p.Explain(corpUser("alice"), requestOf("get pods a y"), noon).NearestMiss.Position.String()}
	if diff := cmp.Diff([]string{"a (test.yaml:2)", "source corp, user alice (test.yaml:8)", "test.yaml:15", "test.yaml:15"}, got); diff != "" {
		t.Error(diff)
	}
}
