package credentials

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// countingStore counts the writes to a store.
type countingStore struct {
	state.Store
	puts atomic.Int32
}

func (c *countingStore) Put(ctx context.Context, key string, value []byte) error {
	c.puts.Add(1)
	return c.Store.Put(ctx, key, value)
}

func newCountingStore(t *testing.T) *countingStore {
	return &countingStore{Store: authtest.Must(state.OpenDir(filepath.Join(t.TempDir(), "state")))}
}

func runSightings(t *testing.T, store state.Store) *Sightings {
	sightings := NewSightings(store, slog.New(slog.DiscardHandler))
	var running sync.WaitGroup
	running.Go(func() { sightings.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return sightings
}

func TestCallersOfEveryReplicaAreRememberedForATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newCountingStore(t)
		replicas := []*Sightings{runSightings(t, store), runSightings(t, store)}
		for i := range 10 {
			replicas[i%2].Note(&authn.Identity{Source: "corp", User: fmt.Sprint("user", i), Email: "team@example.com"})
		}
		time.Sleep(time.Minute)
		find := func(source, name string) int {
			return len(authtest.Must(FindCallers(t.Context(), store, source, name)))
		}
		if all, one, none := find("corp", "Team@example.com"), find("corp", "USER3"), find("cor", "user3"); all != 10 || one != 1 || none != 0 {
			t.Errorf("found %d by address, %d by name and %d in another source", all, one, none)
		}

		before := store.puts.Load()
		replicas[0].Note(&authn.Identity{Source: "corp", User: "user0", Email: "team@example.com"})
		time.Sleep(CallersRememberedFor)
		if store.puts.Load() != before {
			t.Error("a known caller was written again")
		}
		if err := CollectCallers(t.Context(), store); err != nil || find("corp", "team@example.com") != 0 {
			t.Errorf("old callers stay: %v", err)
		}
	})
}

func TestEndlessNewNamesWriteLittleAndCrowdOutNoOtherSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newCountingStore(t)
		sightings := runSightings(t, store)
		sightings.Note(&authn.Identity{Source: "corp", User: "alice"})
		for i := range 3000 {
			sightings.Note(&authn.Identity{Source: "ci", User: fmt.Sprint(i, strings.Repeat("x", 1000))})
			time.Sleep(10 * time.Millisecond)
		}
		time.Sleep(saveEvery)
		if puts, most := store.puts.Load(), int32(recordsPerSource*(saveBurst+3)); puts > most {
			t.Errorf("%d writes, want at most %d", puts, most)
		}
		for key, value := range authtest.Must(store.List(t.Context(), callersPrefix)) {
			if len(value) > callersBytes+1024 {
				t.Errorf("%s has %d bytes", key, len(value))
			}
		}
		for source, user := range map[string]string{"corp": "alice", "ci": fmt.Sprint(2999, strings.Repeat("x", 1000))} {
			if len(authtest.Must(FindCallers(t.Context(), store, source, user))) != 1 {
				t.Errorf("the latest caller of %s is forgotten", source)
			}
		}
	})
}

func TestRevokingAgainKeepsTheUsersOfAnAddress(t *testing.T) {
	store := newCountingStore(t)
	authtest.Must(Revoke(t.Context(), store, Revocation{Source: "corp", User: "a@example.com", Users: []string{"opaque"}}))
	authtest.Must(Revoke(t.Context(), store, Revocation{Source: "corp", User: "A@example.com"}))
	if !NewRevoked(authtest.Must(Revocations(t.Context(), store))).Covers(&authn.Identity{Source: "corp", User: "opaque"}) {
		t.Error("the user came back once it was forgotten")
	}
}

func TestUnrevokeNamesTheAddressThatStillCoversAUser(t *testing.T) {
	store, user := newCountingStore(t), Revocation{Source: "corp", User: "opaque"}
	authtest.Must(Revoke(t.Context(), store, Revocation{Source: "corp", User: "a@example.com", Users: []string{"opaque"}}))
	authtest.Must(Revoke(t.Context(), store, user))
	for range 2 { // with a revocation of its own, and without
		authtest.Contains(t, fmt.Sprint(Unrevoke(t.Context(), store, user)), "a@example.com")
	}
}
