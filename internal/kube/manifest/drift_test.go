package manifest

import (
	"slices"
	"testing"

	"gatehouse.dev/gatehouse/authz"
)

func TestEveryChangeOfRBACShowsInTheClusterRoles(t *testing.T) {
	rolesFor := func(instance, namespace, profile, watcherRole string) map[string]*object {
		spec := authz.TenantSpec{Namespaces: []string{namespace}, Members: []authz.Member{{Source: "corp", User: "u", Profile: profile}}}
		policy, err := authz.Compile(authz.Documents{Tenants: []authz.Tenant{{Metadata: authz.Metadata{Name: "team"}, Spec: spec}}, WatcherRole: watcherRole})
		if err != nil {
			t.Fatal(err)
		}
		roles, err := clusterRoles(policy, authz.ManifestOptions{Instance: instance})
		if err != nil {
			t.Fatal(err)
		}
		return roles
	}
	installed := rolesFor("g", "a", "view", "view")
	const stale = "ClusterRole g:proxy is stale"
	for name, c := range map[string]struct {
		wanted map[string]*object
		want   []string
	}{
		"nothing":            {rolesFor("g", "a", "view", "view"), nil},
		"a namespace":        {rolesFor("g", "b", "view", "view"), []string{stale}},
		"the watcher's role": {rolesFor("g", "a", "view", "reader"), []string{stale}},
		"no watcher":         {rolesFor("g", "a", "view", ""), []string{stale}},
		"a profile": {rolesFor("g", "a", "edit", "view"), []string{
			"ClusterRole g:profile:edit is missing", stale, "ClusterRole g:profile:view is no longer needed",
		}},
	} {
		if got := compare("g", c.wanted, installed); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
	got := compare("other", rolesFor("other", "a", "view", "view"), installed)
	if !slices.Contains(got, "the instance other is not installed") || slices.Contains(got, "ClusterRole g:proxy is no longer needed") {
		t.Errorf("another instance: got %q", got)
	}
}
