package authz

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	rbacv1 "k8s.io/api/rbac/v1"
)

func sharingPolicy(t *testing.T, role, text string) *Policy {
	t.Helper()
	docs := documentsOf(t, text)
	docs.WatcherRole = role
	p, err := Compile(docs)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWhichWatchesAreShared(t *testing.T) {
	const watch = `apiGroups: [""], verbs: [list, watch], resources: `
	text := doc("Tenant", "a", `{namespaces: [a1, a2], members: [
  {source: corp, group: plain, profile: plain}, {source: corp, group: labelled, profile: labelled},
  {source: corp, group: named, profile: named}, {source: corp, group: everywhere, profile: everywhere}]}`) +
		doc("Tenant", "b", `{namespaces: [b], members: [{source: corp, group: b, profile: plain}]}`) +
		doc("Tenant", "p", `{namespaces: [p], passthrough: {usernamePrefix: "u:"}, members: [{source: corp, group: p}]}`) +
		doc("Profile", "plain", `{rules: [{`+watch+`[pods, secrets, configmaps, services]}]}`) +
		doc("Profile", "labelled", `{rules: [{`+watch+`[pods], labels: {app: x}}]}`) +
		doc("Profile", "named", `{rules: [{`+watch+`[pods], names: [x, y]}]}`) +
		doc("Profile", "everywhere", `{rules: [{`+watch+`[pods], namespaces: ["*"], labels: {app: x}}]}`)
	core := []string{""}
	roles := map[string][]rbacv1.PolicyRule{"reader": {
		{APIGroups: core, Resources: []string{"pods", "namespaces"}, Verbs: []string{"watch"}},
		{APIGroups: core, Resources: []string{"configmaps"}, Verbs: []string{"watch"}, ResourceNames: []string{"x"}},
		{APIGroups: core, Resources: []string{"services"}, Verbs: []string{"get", "list"}},
	}}
	offline := sharingPolicy(t, "reader", text)
	on, off := offline.WithRoles(roles), sharingPolicy(t, "", text).WithRoles(roles)
	const shared, separate = "one shared stream", "one stream for each namespace"
	for _, c := range []struct {
		policy                          *Policy
		groups, request, source, reason string
	}{
		{on, "plain", "watch pods *", shared, ""},
		{on, "b", "watch pods *", shared, ""},
		{on, "plain b", "watch pods *", shared, ""},
		{on, "labelled", "watch pods *", shared, ""},
		{on, "named", "watch pods * x", shared, ""},
		{off, "plain", "watch pods *", separate, "does not set upstream.sharedWatches"},
		{offline, "plain", "watch pods *", "unknown", "rules of the ClusterRole reader"},
		{on.WithRoles(nil), "plain", "watch pods *", separate, "has no ClusterRole reader"},
		{on, "plain", "watch secrets *", separate, "does not give watch on all secrets"},
		{on, "plain", "watch services *", separate, "does not give watch on all services"},
		{on, "plain", "watch configmaps * x", separate, "does not give watch on all configmaps"},
		{on, "plain", "watch namespaces *", separate, "not namespaced"},
		{on, "labelled", "watch pods a1", separate, "within one namespace"},
		{on, "labelled b", "watch pods *", separate, "differ by more"},
		{on, "named", "watch pods *", separate, "differ by more"},
		{on, "everywhere", "watch pods *", separate, "spans namespaces"},
		{on, "p", "watch pods *", separate, "passthrough"},
		{on, "plain p", "watch pods *", separate, "passthrough"},
		{on, "plain", "list pods *", "", ""},
		{on, "plain", "watch pods a1", "", ""},
		{on, "stranger", "watch pods *", "", ""},
	} {
		id, req := corpUser("u", strings.Fields(c.groups)...), requestOf(c.request)
		d := c.policy.Decide(id, req, noon)
		if shares := c.policy.SharesWatch(&req, &d); shares != (c.source == shared) {
			t.Errorf("%s, %s: SharesWatch is %v", c.groups, c.request, shares)
		}
		var got ExplainedWatch
		if w := c.policy.Explain(id, req, noon).Watch; w != nil {
			got = *w
		}
		if got.Source != c.source || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s, %s: got %+v, want %q and %q", c.groups, c.request, got, c.source, c.reason)
		}
	}
}

func TestTheWatcherIsBoundAndNobodyElseCanBeImpersonated(t *testing.T) {
	want := []string{
		"/g:proxy: [impersonate] [users] [gatehouse:watcher]",
		"/g:proxy: [impersonate] [userextras/gatehouse.dev/user] []",
		"/g:proxy: [get list watch] [clusterroles] []",
		"/g:watcher:clusterrole:view binds view to gatehouse:watcher",
		"/g:proxy binds g:proxy to me",
	}
	if diff := cmp.Diff(want, rbacOf(t, sharingPolicy(t, "view", ""))); diff != "" {
		t.Error(diff)
	}

	p := sharingPolicy(t, "reader", doc("Tenant", "a", "{namespaces: [a], members: [{source: corp, user: u, profile: edit}]}"))
	if got := p.ClusterRoles(); !slices.Equal(got, []string{"edit", "reader"}) {
		t.Errorf("the policy follows the roles %v", got)
	}
	var subjects []flowcontrolv1.Subject
	for _, object := range p.Manifests(ManifestOptions{}) {
		if schema, ok := object.(*flowcontrolv1.FlowSchema); ok {
			subjects = schema.Spec.Rules[0].Subjects
		}
	}
	if diff := cmp.Diff([]flowcontrolv1.Subject{
		{Kind: "Group", Group: &flowcontrolv1.GroupSubject{Name: "gatehouse:profile:edit"}},
		{Kind: "User", User: &flowcontrolv1.UserSubject{Name: WatcherUser}},
	}, subjects); diff != "" {
		t.Error(diff)
	}
}

func TestNoPassthroughMemberBecomesTheWatcher(t *testing.T) {
	for _, prefix := range []string{"", "gate", "gatehouse"} {
		p := sharingPolicy(t, "view", doc("Tenant", "p", `{namespaces: [p], passthrough: {usernamePrefix: "`+prefix+`"}, members: [{source: corp, everyone: true}]}`))
		d := p.Decide(corpUser(strings.TrimPrefix(WatcherUser, prefix)), requestOf("get pods p x"), noon)
		if d.Verdict != Deny || !strings.Contains(d.Reason, "reserved") {
			t.Errorf("with the prefix %q: %s", prefix, outcomeOf(d))
		}
	}
}

func TestAWatcherThatCanWriteIsWarnedOf(t *testing.T) {
	for role, want := range map[string]int{"view": 0, "edit": 1, "admin": 1, "cluster-admin": 1} {
		if got := sharingPolicy(t, role, "").Warnings(); len(got) != want {
			t.Errorf("%s: got %q", role, got)
		}
	}
}
