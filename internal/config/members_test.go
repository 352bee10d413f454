package config_test

import (
	"slices"
	"strings"
	"testing"
)

func TestMembersThatCanMatchNobodyAreWarnedOf(t *testing.T) {
	const sources = "  sources: [{name: corp, oidc: {issuer: 'https://id.example.com', audiences: a}}]\n"
	const passthrough = "---\napiVersion: gatehouse.dev/v1\nkind: Tenant\nmetadata: {name: a}\nspec: {namespaces: [a], passthrough: {}, members: [{MEMBER}]}\n"
	for _, c := range []struct{ spec, member, want string }{
		{"", "source: gatehouse, claims: {ref: main}", "only an oidc source has claims"},
		{"", "source: corp, group: 'system:authenticated'", "system: groups are dropped"},
		{"", "source: corp, user: gatehouse", "Gatehouse's own credential"},
		{"  rbac: {user: proxy}\n", "source: corp, user: proxy", "Gatehouse's own credential"},
		{"  rbac: {serviceAccount: ns/name}\n", "source: corp, user: gatehouse", ""},
		{"", "source: corp, claims: {ref: main}", ""},
	} {
		cfg, err := load(gateway + sources + c.spec + strings.Replace(passthrough, "MEMBER", c.member, 1))
		if err != nil {
			t.Fatal(err)
		}
		got := strings.Join(slices.DeleteFunc(cfg.Warnings(), func(warning string) bool { return !strings.Contains(warning, "the member") }), "\n")
		if (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
