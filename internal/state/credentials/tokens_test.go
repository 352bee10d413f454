package credentials

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func newStore(t *testing.T) state.Store {
	return authtest.Must(state.OpenDir(filepath.Join(t.TempDir(), "state")))
}

func TestOnlyAHashIsStored(t *testing.T) {
	store := newStore(t)
	for kind, prefix := range map[Kind]string{Bearer: "gatehouse_token_", Join: "gatehouse_join_"} {
		secret, token, err := Create(t.Context(), store, kind, "ci", []string{"dev"}, time.Hour)
		random, ok := strings.CutPrefix(secret, prefix+token.ID+"_")
		if err != nil || !ok || len(random) < 26 {
			t.Fatalf("got %q, %v", secret, err)
		}
		for key, value := range authtest.Must(store.List(t.Context(), "")) {
			if strings.Contains(key+string(value), random) {
				t.Errorf("%s holds the secret", key)
			}
		}
		if id, err := ParseID(secret + "\n"); id != token.ID {
			t.Errorf("the ID of a whole token is %q, %v", id, err)
		}
	}
}

func TestTokensThatCouldNeverWorkAreNotCreated(t *testing.T) {
	store := newStore(t)
	authtest.Must(Revoke(t.Context(), store, Revocation{Source: "gatehouse", User: "gone"}))
	for _, c := range []struct {
		user, group string
		ttl         time.Duration
		want        string
	}{
		{"ci", "dev", 0, "every token expires"},
		{"ci ", "dev", time.Hour, "space"},
		{"ci", "a\nb", time.Hour, "control character"},
		{"Gone", "dev", time.Hour, "unrevoke"},
	} {
		if _, _, err := Create(t.Context(), store, Bearer, c.user, []string{c.group}, c.ttl); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v gave %v", c, err)
		}
	}
	if tokens := authtest.Must(List(t.Context(), store)); len(tokens) > 0 {
		t.Errorf("created %+v", tokens)
	}
}

func TestRevokingWhatDoesNotExistIsAnError(t *testing.T) {
	store := newStore(t)
	if _, err := Revoke(t.Context(), store, Revocation{TokenID: "0123456789abcdef"}); err == nil {
		t.Error("an unknown token was revoked")
	}
	if err := Unrevoke(t.Context(), store, Revocation{Source: "corp", User: "alice"}); !errors.Is(err, ErrNotRevoked) {
		t.Errorf("got %v", err)
	}
	for _, text := range []string{"0123", "jwt:0123", "s3cret", "gatehouse_signed_s3cret", "other:0123456789abcdef"} {
		if _, err := ParseID(text); err == nil || strings.Contains(err.Error(), text) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestCollectionNeverRevivesAnything(t *testing.T) {
	store, ctx := newStore(t), t.Context()
	now := time.Now()
	past, future := now.Add(-time.Hour), now.Add(time.Hour)
	token := func(id string, kind Kind, expires time.Time) record {
		return tokenRecord{Token: Token{ID: id, Kind: kind, Expires: expires}}
	}
	kept := []record{
		token("valid", Bearer, future), Revocation{TokenID: "valid", Expires: future},
		// Without its lapsed enrollment, this join token would look unused.
		token("used", Join, future), token("used", Enrollment, past),
		// Renewed just as it was being revoked.
		token("raced", Enrollment, future), Revocation{TokenID: "raced", Expires: past},
		Revocation{Source: "corp", User: "alice"}, Revocation{TokenID: "jwt:0123"},
	}
	collected := []record{
		token("old", Bearer, past), Revocation{TokenID: "old", Expires: past},
		token("raced", Join, past), token("lapsed", Join, past), token("lapsed", Enrollment, past),
	}
	var want []string
	for i, r := range slices.Concat(kept, collected) {
		if err := save(ctx, store.Create, r); err != nil {
			t.Fatal(err)
		}
		if i < len(kept) {
			want = append(want, r.key())
		}
	}
	if deleted, err := Collect(ctx, store, now); err != nil || deleted != len(collected) {
		t.Errorf("deleted %d, %v", deleted, err)
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(authtest.Must(store.List(ctx, "")))); !slices.Equal(got, want) {
		t.Errorf("left %q, want %q", got, want)
	}
}
