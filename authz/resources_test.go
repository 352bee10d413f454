package authz

import (
	"errors"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

// resourcesOf gives each document the UID uid-NAME.
func resourcesOf(t *testing.T, text string) Resources {
	t.Helper()
	docs := documentsOf(t, text)
	r := Resources{pointersTo(docs.Tenants), pointersTo(docs.Profiles), pointersTo(docs.Guards)}
	for _, d := range r.Tenants {
		d.Origin.UID = "uid-" + d.Metadata.Name
	}
	for _, d := range r.Profiles {
		d.Origin.UID = "uid-" + d.Metadata.Name
	}
	for _, d := range r.Guards {
		d.Origin.UID = "uid-" + d.Metadata.Name
	}
	return r
}

func joined(t *testing.T, files string, r Resources) (*Policy, map[*Origin]error) {
	t.Helper()
	p, rejected := NewCompiler(documentsOf(t, files)).Compile(r)
	star := []string{"*"}
	return p.WithRoles(map[string][]rbacv1.PolicyRule{"edit": {{APIGroups: star, Resources: star, Verbs: star}}}), rejected
}

func editor(name, more string) string {
	return doc("Tenant", name, `{namespaces: [`+name+`], members: [{source: corp, user: `+name+`, profile: edit}], `+more+`}`)
}

func TestBadOrLaterResourceIsLeftOutAlone(t *testing.T) {
	const service = `selfService: {prefix: pr-, max: 1, profiles: [edit]}`
	r := resourcesOf(t, doc("Tenant", "file", `{namespaces: [elsewhere], members: [{source: corp, user: file, profile: edit}]}`)+
		editor("bad", `skipGuards: [none]`)+editor("unread", "")+editor("older", service)+editor("newer", service)+editor("good", ""))
	r.Tenants[2].Origin.Err = errors.New("unknown key")
	p, rejected := joined(t, editor("file", ""), r)
	if want := []string{"file", "good", "older"}; !slices.Equal(p.Tenants(), want) || len(rejected) != 4 {
		t.Errorf("got the tenants %v and the problems %v", p.Tenants(), rejected)
	}
	if !errors.Is(rejected[&r.Tenants[0].Origin], ErrNameTaken) {
		t.Errorf("the file must win, got %v", rejected[&r.Tenants[0].Origin])
	}
	wantDecisions(t, p, [3]string{"file", "get pods file x", "allowed"}, [3]string{"file", "get pods elsewhere x", "denied"})
}

func TestBrokenGuardOpensNothing(t *testing.T) {
	files := editor("a", "")
	const services = `apiGroups: [""], resources: [services]`
	for _, c := range []struct {
		name, rule string
		unread     bool
		pods       string
	}{
		{"g", services + `, checks: [{expression: "object.", message: m}]`, false, "allowed"},
		{"g", services, false, "allowed"},
		{"g", `apiGroups: [v1], resources: [services], deny: no`, false, "is broken"},
		{"g", services + `, deny: no`, true, "is broken"},
		{"karmada", services, false, "is broken"},
	} {
		r := resourcesOf(t, doc("Guard", c.name, `{rules: [{`+c.rule+`}]}`)+editor("free", `skipGuards: [`+c.name+`]`))
		if c.unread {
			r.Guards[0].Origin.Err = errors.New("unknown key")
		}
		p, rejected := joined(t, files, r)
		if rejected[&r.Guards[0].Origin] == nil {
			t.Errorf("%s: no problem is reported", c.rule)
		}
		wantDecisions(t, p, [3]string{"a", "create services a", "is broken"}, [3]string{"a", "get pods a x", c.pods}, [3]string{"free", "create services free", "allowed"})
	}
}

func TestBrokenProfileLeavesOutItsTenants(t *testing.T) {
	// The built-in of that name must not stand in.
	r := resourcesOf(t, doc("Profile", "cluster-info", `{description: no rules}`)+editor("good", "")+
		doc("Tenant", "user", `{namespaces: [u], members: [{source: corp, user: u, profile: cluster-info}]}`))
	p, rejected := joined(t, "", r)
	if err := rejected[&r.Tenants[1].Origin]; err == nil || !strings.Contains(err.Error(), "is broken") || !slices.Equal(p.Tenants(), []string{"good"}) {
		t.Errorf("got the tenants %v and the problem %v", p.Tenants(), err)
	}
}

func TestOwnershipFollowsAMoveAndNoLaterTenant(t *testing.T) {
	tenant := editor("pay", `selfService: {prefix: pr-, max: 1, profiles: [edit]}`)
	fromFile := namespacesOf(t, "pr-1"+madeByPay)["pr-1"]
	both, _ := joined(t, tenant, resourcesOf(t, tenant))
	resourceAlone, _ := joined(t, "", resourcesOf(t, tenant))
	if both.Owner(fromFile) != "pay" || resourceAlone.Owner(fromFile) != "" {
		t.Error("a file's namespace belongs to the file's tenant alone")
	}
	fromFile.Annotations[nsmark.OwnerAnnotation] = strings.Join(both.OwnerMarks("pay"), ",")
	later := resourcesOf(t, tenant)
	later.Tenants[0].Origin.UID = "another"
	laterAlone, _ := joined(t, "", later)
	if resourceAlone.Owner(fromFile) != "pay" || laterAlone.Owner(fromFile) != "" {
		t.Error("the marks must pass the namespace to the resource, and to no later one")
	}
}

func TestUnchangedTenantsAreNotCompiledAgain(t *testing.T) {
	r := resourcesOf(t, editor("a", "")+editor("b", ""))
	c := NewCompiler(documentsOf(t, editor("file", "")))
	before, _ := c.Compile(Resources{Tenants: r.Tenants[:1]})
	after, _ := c.Compile(r)
	if before.tenant("a") != after.tenant("a") || before.tenant("file") != after.tenant("file") {
		t.Error("a new tenant made the others compile again")
	}
	r.Guards = resourcesOf(t, doc("Guard", "g", `{rules: [{apiGroups: [""], resources: [pods], deny: no}]}`)).Guards
	guarded, _ := c.Compile(r)
	if got := guarded.ChangesSince(after).Tenants(); len(got) != 3 {
		t.Errorf("a new guard changed only %v", got)
	}
}

func TestSetServesAnObjectInASelfServiceNamespace(t *testing.T) {
	made := func(name, namespaces string) string { return doc("Tenant", name, `{namespaces: [`+namespaces+`]}`) }
	r := resourcesOf(t, made("before", "pr-1")+editor("pay", `selfService: {prefix: pr-, max: 1, profiles: [edit]}`)+made("after", "pr-1")+made("wider", "pr-1, pr-1-more"))
	for _, i := range []int{0, 2, 3} {
		r.Tenants[i].Origin.Set, r.Tenants[i].Origin.Object = "set", "pr-1/object"
	}
	p, rejected := joined(t, "", r)
	if want := []string{"after", "before", "pay"}; !slices.Equal(p.Tenants(), want) {
		t.Errorf("got the tenants %v and the problems %v", p.Tenants(), rejected)
	}
}
