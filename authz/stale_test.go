package authz

import "testing"

func TestStaleGrantsDecideNothing(t *testing.T) {
	const selector = `namespaceSelector: {matchLabels: {team: a}}`
	files := editor("file", "") + editor("selecting", selector) + editor("unmatched", `namespaceSelector: {matchLabels: {team: b}}`) +
		doc("Tenant", "informed", `{namespaces: [i], members: [{source: corp, user: informed, profile: cluster-info}]}`) +
		doc("Tenant", "shared", `{namespaces: [s], members: [{source: corp, user: resource, profile: edit}]}`)
	fresh, rejected := joined(t, files, resourcesOf(t, editor("resource", "")+editor("far", "cluster: east")+
		doc("Profile", "cluster-info", `{rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)))
	if len(rejected) > 0 {
		t.Fatal(rejected)
	}
	fresh = fresh.WithNamespaces(namespacesOf(t, "picked team=a"))
	withoutResources, withoutNamespaces := fresh.WithStaleResources(true), fresh.WithStaleNamespaces(true)
	for _, c := range []struct {
		user, cluster, request    string
		onResources, onNamespaces bool
	}{
		{"file", "", "get pods file x", false, false},
		{"unmatched", "", "get pods unmatched x", false, false},
		{"selecting", "", "get pods picked x", false, true},
		{"informed", "", "get pods i x", true, false},
		{"resource", "", "get pods resource x", true, false},
		{"resource", "", "list pods *", true, false},
		{"far", "east", "get /api", true, false},
	} {
		for p, stale := range map[*Policy]bool{fresh: false, withoutResources: c.onResources, withoutNamespaces: c.onNamespaces} {
			d := p.In(c.cluster).Decide(corpUser(c.user), requestOf(c.request), noon)
			if d.Stale != stale || (d.Verdict == Allow) == stale {
				t.Errorf("%s, %s: got %+v, want stale to be %v", c.user, c.request, d, stale)
			}
			if stale && !p.In(c.cluster).ChangesSince(fresh.In(c.cluster)).Affect(corpUser(c.user)) {
				t.Errorf("the streams of %s would not be judged again", c.user)
			}
		}
	}
}
