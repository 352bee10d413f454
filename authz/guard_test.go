package authz

import (
	"slices"
	"strings"
	"testing"
)

const sharedStore = "create externalsecrets.external-secrets.io a"

func guardedDocuments(listed ...string) Documents {
	everything := []string{all}
	return Documents{
		OptionalGuards: listed,
		Profiles:       []Profile{{Metadata: Metadata{Name: "any"}, Spec: ProfileSpec{Rules: []Rule{{APIGroups: everything, Resources: everything, Verbs: everything}}}}},
		Tenants: []Tenant{{Metadata: Metadata{Name: "team"}, Spec: TenantSpec{
			Namespaces: []string{"a"},
			Members:    []Member{{Source: "corp", User: "alice", Profile: "any"}},
		}}},
	}
}

func mustCompile(t *testing.T, docs Documents) *Policy {
	t.Helper()
	policy, err := Compile(docs)
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func goesStraightThrough(p *Policy, request string) bool {
	decision := p.Decide(corpUser("alice"), requestOf(request), noon)
	return decision.Unconditional()
}

func hasWarning(p *Policy, text string) bool {
	return slices.ContainsFunc(p.Warnings(), func(warning string) bool { return strings.Contains(warning, text) })
}

func TestOptionalGuardHoldsOnlyWhenListed(t *testing.T) {
	for _, c := range []struct {
		listed, skipped []string
		holds           bool
	}{
		{},
		{listed: []string{"keda"}},
		{skipped: []string{"external-secrets"}},
		{listed: []string{"external-secrets"}, holds: true},
		{listed: []string{"*"}, holds: true},
		{listed: []string{"*"}, skipped: []string{"external-secrets"}},
	} {
		docs := guardedDocuments(c.listed...)
		docs.Tenants[0].Spec.SkipGuards = c.skipped
		if goesStraightThrough(mustCompile(t, docs), sharedStore) == c.holds {
			t.Errorf("with guards %q and skipGuards %q, want the guard to hold: %t", c.listed, c.skipped, c.holds)
		}
	}
	_, err := Compile(guardedDocuments("external-secret"))
	if err == nil || !strings.Contains(err.Error(), "external-secrets") {
		t.Errorf("a misspelt guard gave %v", err)
	}
}

func TestParamOfAGuardThatIsOffIsNamed(t *testing.T) {
	docs := guardedDocuments()
	docs.Tenants[0].Spec.Params = map[string]Param{"clusterSecretStores": {"vault"}}
	policy := mustCompile(t, docs)
	if !hasWarning(policy, `its guard "external-secrets" is off`) || hasWarning(policy, "spelling") {
		t.Errorf("got %q", policy.Warnings())
	}
}

func TestOwnDocumentWinsOverALaterBuiltin(t *testing.T) {
	for _, builtin := range Builtins() {
		docs := guardedDocuments()
		if builtin.Kind == "Guard" {
			docs.Guards = []Guard{{Metadata: Metadata{Name: builtin.Name}, Spec: GuardSpec{Rules: []GuardRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Deny: "mine"}}}}}
		} else {
			docs.Profiles[0].Metadata.Name = builtin.Name
			docs.Tenants[0].Spec.Members[0].Profile = builtin.Name
		}
		policy, err := Compile(docs)
		switch {
		case reservedBuiltin(builtin.Name):
			if err == nil {
				t.Errorf("the reserved name %s was taken", builtin.Name)
			}
		case err != nil:
			t.Errorf("%s: %v", builtin.Name, err)
		case goesStraightThrough(policy, "create pods a") != (builtin.Kind == "Profile"):
			t.Errorf("the configuration's own %s %s does not hold", builtin.Kind, builtin.Name)
		case hasWarning(policy, "takes the place of the built-in") != (builtin.Kind == "Guard"):
			t.Errorf("%s: the warnings are %q", builtin.Name, policy.Warnings())
		}
	}
}

func TestGuardOnFamiliesOfGroupsWithExceptions(t *testing.T) {
	docs := guardedDocuments()
	docs.Guards = []Guard{{Metadata: Metadata{Name: "family"}, Spec: GuardSpec{Rules: []GuardRule{
		{APIGroups: []string{"*.example.com"}, Resources: []string{"*"}, Except: []string{"bolts", "*templates"}, Deny: "no"},
	}}}}
	policy := mustCompile(t, docs)
	for request, want := range map[string]bool{
		"create nuts.a.example.com a":           false,
		"create nuts.b.a.example.com a":         false,
		"update nuts.a.example.com/scale a x":   false,
		"get nuts.a.example.com a x":            true,
		"create nuts.example.com a":             true,
		"create nuts.anexample.com a":           true,
		"create bolts.a.example.com a":          true,
		"update bolts.a.example.com/status a x": true,
		"create nuttemplates.a.example.com a":   true,
	} {
		if goesStraightThrough(policy, request) != want {
			t.Errorf("%s: want it allowed: %t", request, want)
		}
	}
	for _, bad := range []GuardRule{
		{APIGroups: []string{"*example.com"}, Resources: []string{"*"}, Deny: "no"},
		{APIGroups: []string{"*."}, Resources: []string{"*"}, Deny: "no"},
		{APIGroups: []string{""}, Resources: []string{"*"}, Except: []string{"*"}, Deny: "no"},
		{APIGroups: []string{""}, Resources: []string{"*"}, Except: []string{"pods/log"}, Deny: "no"},
	} {
		docs.Guards[0].Spec.Rules = []GuardRule{bad}
		_, err := Compile(docs)
		if err == nil {
			t.Errorf("%+v loads", bad)
		}
	}
}
