package authz

import (
	"fmt"
	"strings"
	"testing"
)

func TestMistakesAreRefusedWithTheirLine(t *testing.T) {
	member := func(text string) string { return doc("Tenant", "a", `{namespaces: [a], members: [`+text+`]}`) }
	rule := func(text string) string {
		return doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [pods], verbs: [get, create], `+text+`}]}`)
	}
	with := func(value string) string {
		return doc("Tenant", "a", `{namespaces: [a], params: {x: `+value+`}, members: [{source: s, user: u, profile: p}]}`)
	}
	for _, c := range []struct{ text, want string }{
		{member(`{source: s, profile: view}`), "matches nobody"},
		{member(`{user: u, profile: view}`), "no source"},
		{member(`{source: s, user: u}`), "no profile"},
		{member(`{source: s, user: u, everyone: true, profile: view}`), "everyone as well"},
		{member(`{source: s, user: u, profile: veiw}`), `"view"`},
		{member(``) + member(``), "already defined"},
		{doc("Tenant", `"a:edit"`, `{namespaces: [a]}`), "cannot name a tenant"},
		{doc("Tenant", "a", `{namespaces: [a, "*"]}`), "not a namespace's name"},
		{doc("Tenant", "a", `{namespaces: [gatehouse-state]}`), "holds Gatehouse's keys"},
		{doc("Tenant", "a", `{members: [{source: s, user: u, profile: view}]}`), "has no namespaces"},
		{doc("Tenant", "a", `{namespaces: [a], skipGuards: [escape]}`), `"escapes"`},
		{doc("Tenant", "a", `{namespaces: [a], limits: {burst: -1}}`), "negative"},
		{doc("Tenant", "a", `{namespaces: [a], passthrough: {usernamePrefix: "system:"}}`), "cannot hold spaces or start with system:"},
		{doc("Tenant", "a", `{namespaces: [a], passthrough: {usernamePrefix: "p:"}, members: [{source: s, user: u}, {source: t, user: u}]}`), "could collide"},
		{doc("Profile", "view", `{clusterRole: mine}`), "already defined (built-in view.yaml"},
		{doc("Profile", "p", `{rules: [{apiGroups: [v1], resources: [pods], verbs: [get]}]}`), "not an API group"},
		{doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [Pod], verbs: [get]}]}`), "not a resource"},
		{doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [pods], verbs: [gett]}]}`), `"get"`},
		{doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [pods], verbs: [get], checks: [{expression: "true"}]}]}`), "checks apply to create"},
		{doc("Guard", "g", `{rules: [{apiGroups: [""], resources: [pods]}]}`), "either checks or deny"},
		{rule(`clusterScoped: true, namespaces: [a]`), "has no namespaces"},
		{rule(`names: ["web-*"]`), "without spaces or wildcards"},
		{rule(`names: ["${x"]`), "malformed reference"},
		{rule(`checks: [{expression: "object.a =="}]`), "not valid CEL"},
		{rule(`checks: [{expression: "1 + 1"}]`), "true or false"},
		{rule(`checks: [{expression: "object.l.all(a, a.all(b, b.all(c, c.all(d, d == 1))))"}]`), "could cost more"},
		{rule(`names: ["${y}"]`) + with("a"), "param y is required"},
		{rule(`checks: [{expression: "object.a == params.x"}]`) + with("[a, b]"), "takes one value"},
		{rule(`namespaces: ["${x}"]`) + with("gatehouse-state"), "holds Gatehouse's keys"},
		// A param must stay a value, wherever it is put.
		{rule(`namespaces: ["${x}"]`) + with(`"*"`), "not a namespace's name"},
		{rule(`labels: {k: "${x}"}`) + with(`"a,other!=b"`), "not a label's value"},
		{rule(`labels: {k: "${x}"}`) + with(`"a),k in (b"`), "not a label's value"},
		{rule(`names: ["${x}"]`) + with(`"a,metadata.name!=b"`), "not an object's name"},
		{rule(`names: ["${x}"]`) + with(`"../b"`), "not an object's name"},
	} {
		if _, err := compileText(t, c.text); err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), "test.yaml:") {
			t.Errorf("%s\n got %v\nwant test.yaml:LINE and %q", c.text, err, c.want)
		}
	}
}

func TestAnOmittedOptionalParamGrantsNothing(t *testing.T) {
	for _, limit := range []string{`names: ["${x}"]`, `labels: {k: "${x}"}`, `namespaces: ["${x}"]`} {
		p := policyOf(t, doc("Profile", "p", `{params: {x: {optional: true}}, rules: [{apiGroups: [""], resources: [pods], verbs: [get], `+limit+`}]}`)+
			doc("Tenant", "a", `{namespaces: [a], members: [{source: corp, user: alice, profile: p}]}`))
		if d := p.Decide(corpUser("alice"), requestOf("get pods a x"), noon); d.Verdict != Deny {
			t.Errorf("%s: %s", limit, outcomeOf(d))
		}
	}
}

func TestWarningsNameWhatIsWeakerThanItLooks(t *testing.T) {
	tenant := func(name, namespace, rest string) string {
		return doc("Tenant", name, `{namespaces: ["`+namespace+`"], `+rest+`}`)
	}
	const edit, view = `members: [{source: s, user: u, profile: edit}]`, `members: [{source: s, user: u, profile: view}]`
	scaler := func(cluster string) string {
		return `params: {cluster: ` + cluster + `}, members: [{source: s, user: u, profile: capi-autoscaler}]`
	}
	for _, c := range []struct{ text, want string }{
		{tenant("a", "a", edit) + tenant("b", "b", edit) + tenant("c", "*", view), ""},
		{tenant("a", "*", edit), "is an administrator's"},
		{tenant("a", "a", `passthrough: {usernamePrefix: "p:"}, members: [{source: s, user: u}]`), "is an administrator's"},
		{tenant("a", "a", `params: {clustr: x}, `+edit), "uses the params [clustr]"},
		{tenant("a", "n", edit) + tenant("b", "n", view), `[a] can read objects there, those of [b] included: whatever the ClusterRole edit allows`},
		{tenant("a", "n", scaler("x")) + tenant("b", "n", scaler("y")), `namespace "n" is shared by the tenants [a, b]; [a, b] can read objects there, each other's and the rest's included: *machinetemplates`},
	} {
		if got := strings.Join(policyOf(t, c.text).Warnings(), "\n"); (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%s\n got %s\nwant %s", c.text, got, c.want)
		}
	}
}

func TestPassthroughNamesOfTwoSourcesCannotMeet(t *testing.T) {
	for _, c := range []struct {
		first, second string
		collide       bool
	}{
		{`usernamePrefix: ""`, `usernamePrefix: "b:"`, true},
		{`usernamePrefix: "a:b:"`, `usernamePrefix: "a:"`, true},
		{`usernamePrefix: "a:", groups: ["*"]`, `usernamePrefix: "b:", groupsPrefix: "b:", groups: [ops]`, true},
		{`usernamePrefix: "a:", groupsPrefix: "g:", groups: ["*"]`, `usernamePrefix: "b:", groupsPrefix: "g:", groups: ["*"]`, true},
		{`usernamePrefix: "a:", groupsPrefix: "a:", groups: ["*"]`, `usernamePrefix: "b:", groups: ["a:ops"]`, true},
		{`usernamePrefix: "a:", groupsPrefix: "a:", groups: ["*"]`, `usernamePrefix: "b:", groupsPrefix: "b:", groups: ["*"]`, false},
		{`usernamePrefix: "a:", groups: [ops]`, `usernamePrefix: "b:", groups: [ops]`, false},
		{`usernamePrefix: "a:", groups: ["*"]`, `usernamePrefix: "b:"`, false},
	} {
		for _, source := range []string{"s", "t"} {
			_, err := compileText(t, doc("Tenant", "a", "{namespaces: [a], passthrough: {"+c.first+"}, members: [{source: s, everyone: true}]}")+
				doc("Tenant", "b", "{namespaces: [b], passthrough: {"+c.second+"}, members: [{source: "+source+", everyone: true}]}"))
			want := c.collide && source != "s"
			if (err != nil) != want || (want && !strings.Contains(err.Error(), "could collide")) {
				t.Errorf("%+v, the second of source %s: got %v", c, source, err)
			}
		}
	}
}

func TestRBACThatReachesEverySecretIsWarnedOf(t *testing.T) {
	for rule, want := range map[string]bool{
		`apiGroups: ["*"], resources: ["*"], clusterScoped: true`:                   true,
		`apiGroups: [""], resources: ["*/status"], clusterScoped: true`:             true,
		`apiGroups: [""], resources: [secrets], namespaces: ["*"], labels: {k: v}`:  true,
		`apiGroups: [""], resources: [secrets], namespaces: ["*"], names: ["${n}"]`: true,
		`apiGroups: [""], resources: [secrets], namespaces: ["*"], names: [x]`:      false,
		`apiGroups: [""], resources: [nodes], clusterScoped: true`:                  false,
		`apiGroups: [""], resources: [secrets]`:                                     false,
	} {
		p := policyOf(t, doc("Profile", "p", "{rules: [{verbs: [get], "+rule+"}]}")+
			doc("Tenant", "a", "{namespaces: [a], params: {n: x}, members: [{source: s, user: u, profile: p}]}"))
		if got := strings.Join(p.Warnings(), "\n"); strings.Contains(got, "every Secret") != want {
			t.Errorf("%s: got %q", rule, got)
		}
	}
}

func TestABadTenantIsLeftOutWithItsOwnError(t *testing.T) {
	passthrough := func(name, namespace, source string) string {
		return doc("Tenant", name, `{namespaces: [`+namespace+`], passthrough: {usernamePrefix: "p:"}, members: [{source: `+source+`, user: `+name+`}]}`)
	}
	docs := documentsOf(t, doc("Tenant", "good", "{namespaces: [a], members: [{source: corp, user: good, profile: view}]}")+
		doc("Tenant", "typo", "{namespaces: [b], members: [{source: corp, user: typo, profile: view}, {source: corp, user: u, profile: veiw}]}")+
		doc("Tenant", "good", "{namespaces: [c], members: [{source: corp, user: twin, profile: view}]}")+
		passthrough("broken", "Bad_Name", "other")+passthrough("first", "d", "corp")+passthrough("second", "e", "other"))
	p, leftOut, err := CompileEach(docs)
	if err != nil {
		t.Fatal(err)
	}
	want := map[int]string{1: `no profile "veiw"`, 2: "already defined", 3: "not a namespace's name", 5: "could collide"}
	if len(leftOut) != len(want) {
		t.Fatalf("left out %v", leftOut)
	}
	_, whole := Compile(docs)
	for _, tenant := range leftOut {
		got, text := tenant.Err.Error(), want[tenant.Index]
		if text == "" || !strings.Contains(got, text) || strings.Contains(got, "\n") {
			t.Errorf("tenant %d: got %q, want only %q", tenant.Index, got, text)
		}
		if whole == nil || !strings.Contains(whole.Error(), text) {
			t.Errorf("Compile gave %v, without %q", whole, text)
		}
	}
	if got := fmt.Sprint(p.Tenants(), p.Namespaces()); got != "[first good] [a d]" {
		t.Errorf("the policy has %s", got)
	}
	for user, grants := range map[string]int{"good": 1, "first": 1, "typo": 0, "twin": 0} {
		if got := len(p.Memberships(corpUser(user), noon)); got != grants {
			t.Errorf("%s has %d grants, want %d", user, got, grants)
		}
	}

	docs.Guards = []Guard{{Metadata: Metadata{Name: "empty"}}}
	if p, _, err := CompileEach(docs); err == nil || p != nil {
		t.Error("a bad guard was dropped")
	}
}
