package authz

import (
	"fmt"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/authn"
)

func TestADenialNamesItsTrueCause(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a], members: [{source: corp, user: alice, profile: edit}]}`)+
		doc("Tenant", "staff", `{namespaces: [web], passthrough: {}, members: [{source: corp, group: staff}]}`))
	const robot = "system:serviceaccount:ci:robot"
	for _, c := range []struct {
		who     string
		request Request
		want    string
	}{
		{"alice", requestOf("get /healthz/"), "only without its last slash"},
		{"alice", requestOf("head /version"), "only for GET"},
		{"alice", requestOf("options /apis"), "only for GET"},
		{"alice", Request{Resource: "pods", Namespace: "a"}, `cannot use this method on pods in namespace "a": Kubernetes has no verb`},
		{"alice", requestOf("get pods gatehouse-state x"), "Gatehouse's own state"},
		{"bob staff", requestOf("list nodes -"), `can give it the namespaces ["*"]`},
		{robot + " staff", requestOf("get pods web x"), `would send it upstream as "` + robot + `", and names that start with system:`},
		{robot + " staff", Request{Verb: "get", Path: "/api", Impersonating: true}, "are reserved"},
		{robot, requestOf("get pods web x"), "member of no tenant"},
	} {
		who := strings.Fields(c.who)
		if d := p.Decide(corpUser(who[0], who[1:]...), c.request, noon); d.Verdict != Deny || !strings.Contains(d.Reason, c.want) {
			t.Errorf("%s: %s:\n got %s\nwant %s", c.who, c.request, outcomeOf(d), c.want)
		}
	}
	if d := p.Decide(corpUser("alice"), requestOf("get /version/"), noon); d.Verdict != Allow {
		t.Errorf("/version/, which Kubernetes opens to everyone: %s", outcomeOf(d))
	}
	for _, user := range []string{"alice", "stranger"} {
		e := p.Explain(corpUser(user), requestOf("get pods web x"), noon)
		if text := e.Reason + e.NearestMiss.Text; strings.Contains(text, "it has no groups") || !strings.Contains(text, "no --group was given") {
			t.Errorf("explain for %s: %s", user, text)
		}
	}
}

func TestNamesThatOnlyLookAlikeAreShown(t *testing.T) {
	for written, meant := range map[string]string{
		"team\u00a0a": "team a", "team-a\u200b": "team-a", "\u201cteam-a\u201d": "team-a", "\u2018team-a\u2019": "team-a",
		"team\u2013a": "team-a", "team-a ": "team-a", "team\u00ada": "teama",
	} {
		for _, member := range []string{"user: %q", "group: %q", "claims: {team: %q}"} {
			p := policyOf(t, doc("Tenant", "secret-project", `{namespaces: [a], members: [{source: corp, profile: view, `+fmt.Sprintf(member, written)+`}]}`))
			escaped := fmt.Sprintf("%+q", written)
			if !hasWarning(p, escaped) {
				t.Errorf("%s %s: the warnings are %q", member, escaped, p.Warnings())
			}
			id := &authn.Identity{Source: "corp", User: meant, Groups: []string{meant}, Claims: map[string][]string{"team": {meant}}}
			d := p.Decide(id, requestOf("get pods a x"), noon)
			if d.Verdict != Deny || !strings.Contains(d.Reason, escaped) || strings.Contains(d.Reason, "secret-project") {
				t.Errorf("%s %s: %s", member, escaped, outcomeOf(d))
			}
			if at := p.Explain(id, requestOf("get pods a x"), noon).NearestMiss.Position.String(); at != "test.yaml:5" {
				t.Errorf("%s %s: the nearest miss is at %q", member, escaped, at)
			}
		}
	}

	p := policyOf(t, doc("Tenant", "a", `{namespaces: [a], members: [{source: corp, group: "Équipe d'été 東京", profile: view}]}`))
	if warnings := p.Warnings(); len(warnings) > 0 {
		t.Errorf("an ordinary name gives %q", warnings)
	}
	decomposed := corpUser("alice", "E\u0301quipe d\u2019été 東京")
	if d := p.Decide(decomposed, requestOf("get pods a x"), noon); !strings.Contains(d.Reason, `looks like the caller's "E\u0301quipe`) {
		t.Errorf("the caller's name is the odd one: %s", outcomeOf(d))
	}
}

func TestRulesThatCouldNeverMatchWorkOrAreWarnedOf(t *testing.T) {
	const tenant = `{namespaces: [a], members: [{source: corp, user: alice, profile: edit}, {source: corp, claims: {/ref: main}, profile: view}]}`
	guarded := func(rule string) *Policy {
		return policyOf(t, doc("Tenant", "a", tenant)+doc("Guard", "g", `{rules: [{`+rule+`}]}`))
	}
	p := guarded(`apiGroups: [""], resources: [pods/exec], verbs: [get], deny: no shells`)
	for _, request := range []string{"get pods/exec a x", "create pods/exec a x"} {
		if d := p.Decide(corpUser("alice"), requestOf(request), noon); !strings.Contains(d.Reason, "no shells") {
			t.Errorf("%s: %s", request, outcomeOf(d))
		}
	}
	if !goesStraightThrough(guarded(`apiGroups: [""], resources: ["*"], verbs: [get], deny: no reads`), "create pods/exec a x") {
		t.Error("a guard on reads of every resource refuses an exec")
	}
	job := &authn.Identity{Source: "corp", User: "job", Claims: map[string][]string{"ref": {"main"}}}
	if d := p.Decide(job, requestOf("get pods a x"), noon); d.Verdict != Allow {
		t.Errorf("a top-level claim written as a pointer: %s", outcomeOf(d))
	}
	if warnings := p.Warnings(); len(warnings) > 0 {
		t.Errorf("rules that work give %q", warnings)
	}

	const checks = `, checks: [{expression: "true"}]`
	for rule, want := range map[string]string{
		`apiGroups: ["*"], resources: [roles], verbs: [escalate], deny: no`:               "no request has the verb escalate",
		`apiGroups: [""], resources: [pods], verbs: [create, delete]` + checks:            "give it a rule of its own",
		`apiGroups: [""], resources: [pods], verbs: [create, list]` + checks:              "checks do not run on list",
		`apiGroups: [authentication.k8s.io], resources: [selfsubjectreviews], deny: "no"`: "every member may create selfsubjectreviews",
	} {
		if p := guarded(rule); !hasWarning(p, want) {
			t.Errorf("%s: the warnings are %q", rule, p.Warnings())
		}
	}
	for text, want := range map[string]string{
		doc("Profile", "p", `{rules: [{apiGroups: [""], resources: [pods/exec], verbs: [get]}]}`):                 "get on pods/exec grants nothing",
		doc("Tenant", "a", `{namespaces: [a], passthrough: {}, members: [{source: corp, user: "system:admin"}]}`): "the member is never admitted",
		doc("Tenant", "a", `{namespaces: [a], passthrough: {}}`):                                                  "has no usernamePrefix",
		doc("Tenant", "a", `{namespaces: [a], passthrough: {usernamePrefix: "p:", groups: ["*"]}}`):               "without a groupsPrefix",
	} {
		if p := policyOf(t, text); !hasWarning(p, want) {
			t.Errorf("%s: the warnings are %q", text, p.Warnings())
		}
	}
}
