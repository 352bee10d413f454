// Package claimname gives the two spellings of a token's claim, its name and
// its JSON pointer, one key, so that sources and members agree on it.
package claimname

import "strings"

// Key returns the key in authn.Identity.Claims of a name or a JSON pointer. A
// top-level name that starts with a slash keeps its pointer, so that it cannot
// pose as a nested claim.
func Key(claim string) string {
	if strings.LastIndexByte(claim, '/') != 0 || strings.HasPrefix(claim, "/~1") {
		return claim
	}
	return strings.ReplaceAll(strings.ReplaceAll(claim[1:], "~1", "/"), "~0", "~")
}
