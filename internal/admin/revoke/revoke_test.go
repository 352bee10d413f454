package revoke

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

func TestANameThatResemblesItsAddressIsRevokedWithIt(t *testing.T) {
	// A bubble's clock keeps a slow disk from missing the deadline of the last save.
	synctest.Test(t, revokeResemblingName)
}

func revokeResemblingName(t *testing.T) {
	store, err := state.OpenDir(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	// Unicode folds the long s to s, and does not lower it.
	const user, address = "ſam@example.com", "sam@example.com"
	sightings := credentials.NewSightings(store, slog.New(slog.DiscardHandler))
	sightings.Note(&authn.Identity{Source: "corp", User: user, Email: address})
	sightings.Note(&authn.Identity{Source: "corp", User: "Sam@example.com", Email: address})
	ended, stop := context.WithCancel(t.Context())
	stop()
	sightings.Run(ended)
	users, doubt := LookUpUser(t.Context(), store, credentials.Revocation{Source: "corp", User: address})
	if !slices.Equal(users, []string{user}) || doubt != "" {
		t.Errorf("the address also revokes %q, with the warning %q", users, doubt)
	}
}
