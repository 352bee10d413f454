package sources_test

import (
	"testing"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

func TestRevocationMatchesAVerifiedAddressWithinItsSource(t *testing.T) {
	r := sourcetest.Start(t, sourcetest.NewStore(t))
	r.Revoke(credentials.Revocation{Source: "corp", User: "Alice@example.com"})
	if !r.Revoked(&authn.Identity{Source: "corp", User: "opaque", Email: "alice@Example.com"}) {
		t.Error("the address is not revoked")
	}
	if r.Revoked(&authn.Identity{Source: "partner", User: "opaque", Email: "alice@example.com"}) {
		t.Error("another source's user is revoked")
	}
}
