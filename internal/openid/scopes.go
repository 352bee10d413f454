package openid

import "slices"

// DefaultScopes returns the scopes that a new installation should ask for: of
// those that bring an address, groups and a refresh token, the ones that the
// issuer lists. Without a list it returns the ones that the standard defines.
func (m Metadata) DefaultScopes() []string {
	if len(m.Scopes) == 0 {
		return []string{"openid", "email", "offline_access"}
	}
	scopes := []string{"openid"}
	for _, scope := range []string{"email", "groups", "offline_access"} {
		if slices.Contains(m.Scopes, scope) {
			scopes = append(scopes, scope)
		}
	}
	return scopes
}

// UnlistedScopes returns those of scopes that the issuer's list leaves out. The
// issuer may refuse them, although it need not list all that it supports.
func (m Metadata) UnlistedScopes(scopes []string) []string {
	if len(m.Scopes) == 0 {
		return nil
	}
	var unlisted []string
	for _, scope := range scopes {
		if scope != "openid" && !slices.Contains(m.Scopes, scope) {
			unlisted = append(unlisted, scope)
		}
	}
	return unlisted
}
