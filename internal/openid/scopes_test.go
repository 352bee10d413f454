package openid

import (
	"strings"
	"testing"
)

func TestScopesFollowWhatTheIssuerLists(t *testing.T) {
	asked := []string{"openid", "email", "groups", "offline_access"}
	for name, c := range map[string]struct{ listed, defaults, unlisted string }{
		"Dex":      {"openid email groups profile offline_access", "openid email groups offline_access", ""},
		"Entra ID": {"openid profile email offline_access", "openid email offline_access", "groups"},
		"Google":   {"openid email profile", "openid email", "groups offline_access"},
		"no list":  {"", "openid email offline_access", ""},
	} {
		metadata := Metadata{Scopes: strings.Fields(c.listed)}
		if got := strings.Join(metadata.DefaultScopes(), " "); got != c.defaults {
			t.Errorf("%s: the defaults are %q, want %q", name, got, c.defaults)
		}
		if got := strings.Join(metadata.UnlistedScopes(asked), " "); got != c.unlisted {
			t.Errorf("%s: unlisted are %q, want %q", name, got, c.unlisted)
		}
	}
}
