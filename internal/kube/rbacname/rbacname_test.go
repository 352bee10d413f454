package rbacname

import "testing"

func TestNamesAreReadAsTheyWereWritten(t *testing.T) {
	const own, other = Instance("gate"), Instance("gate-two")
	for _, name := range []string{own.Grant("team.a", "edit"), own.GrantOfRole("team.a", "edit", "system:reader")} {
		if tenant, ok := own.TenantOf(name); !ok || tenant != "team.a" {
			t.Errorf("%s is read as the tenant %q", name, tenant)
		}
	}
	for _, name := range []string{own.Profile("tenant"), own.Watcher("view"), other.Grant("a", "edit")} {
		if tenant, ok := own.TenantOf(name); ok {
			t.Errorf("%s is read as the tenant %q", name, tenant)
		}
	}
	for _, name := range []func(Instance) string{Instance.Proxy, Instance.StateMark, Instance.FlowControl} {
		if !own.Owns(name(own)) || own.Owns(name(other)) {
			t.Errorf("%s is not told from %s", name(own), name(other))
		}
	}
	if got := UserOfGrantGroup(GrantGroup("team.a", "edit")); got != "gatehouse:tenant:team.a" {
		t.Errorf("got the user %q", got)
	}
}
