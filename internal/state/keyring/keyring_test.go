package keyring

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func startHolder(t *testing.T, store state.Store, name string) (h *Holder, stop func()) {
	h = NewHolder(store, slog.New(slog.DiscardHandler))
	for _, key := range Keys() {
		if err := h.Hold(t.Context(), key, func(*Ring) error { return nil }); err != nil {
			t.Fatal(err)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	running.Go(func() { h.Answer(ctx, name) })
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	synctest.Wait()
	return h, stop
}

// A version that knows one key reads only format 1.
func TestOnlyAKeyInAnOverlapHasFormat2(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	store := authtest.Must(state.OpenDir(dir))
	inFormat2 := func() (count int) {
		for _, path := range authtest.Must(filepath.Glob(dir + "/records/*")) {
			if !bytes.HasPrefix(authtest.Must(os.ReadFile(path)), []byte("gatehouse-state 1 ")) {
				count++
			}
		}
		return count
	}
	for _, key := range Keys() {
		first := authtest.Must(Open(ctx, store, key))
		staged := authtest.Must(first.Stage(ctx, store))
		if read := authtest.Must(Open(ctx, store, key)); inFormat2() != 1 || read.Target().ID != first.New.ID || !read.Accepts(staged.New.ID) {
			t.Errorf("%s: %d records have format 2, and %s was read", key, inFormat2(), read.step())
		}
		authtest.Must(staged.Finish(ctx, store))
		if stored := authtest.Must(store.Get(ctx, key.record())); inFormat2() != 0 || !bytes.Equal(stored, staged.New.Secret) {
			t.Errorf("%s is not stored as an older version stores it", key)
		}
	}
}

func TestReplacingDuringAnOverlapEndsBothVersions(t *testing.T) {
	ctx, store := t.Context(), authtest.Must(state.OpenDir(t.TempDir()))
	leaked := authtest.Must(authtest.Must(Open(ctx, store, ClientCA)).Stage(ctx, store))
	authtest.Must(leaked.Replace(ctx, store))
	ring := authtest.Must(Read(ctx, store, ClientCA))
	if ring.Accepts(leaked.Old.ID) || ring.Accepts(leaked.New.ID) || len(ring.Replaced) != 2 {
		t.Errorf("got %s, with %q replaced", ring.step(), ring.Replaced)
	}
}

func TestAServerFollowsRotationsButNotAnotherStatesKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), authtest.Must(state.OpenDir(t.TempDir()))
		h, _ := startHolder(t, store, "a")
		ring := h.Ring(SigningKey)
		for range 3 { // all between two of its readings
			ring = authtest.Must(ring.Replace(ctx, store))
		}
		if roll := authtest.Must(Call(ctx, store)); !slices.Equal(roll.InStep(ring), []string{"a"}) {
			t.Fatalf("the server has %s", h.Ring(SigningKey).step())
		}

		if err := errors.Join(store.Delete(ctx, state.SigningKey), store.Delete(ctx, replacedRecord)); err != nil {
			t.Fatal(err)
		}
		foreign := authtest.Must(Open(ctx, store, SigningKey))
		roll := authtest.Must(Call(ctx, store))
		if h.Ring(SigningKey).Accepts(foreign.New.ID) || h.Current() || !slices.Equal(roll.OutOfStep(foreign), []string{"a"}) {
			t.Errorf("the server has %s, and those out of step are %q", h.Ring(SigningKey).step(), roll.OutOfStep(foreign))
		}
	})
}

func TestARollCallNamesTheSilentAndKeepsUsesAcrossRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), authtest.Must(state.OpenDir(t.TempDir()))
		a, stopA := startHolder(t, store, "a")
		b, _ := startHolder(t, store, "b")
		if err := (answer{Replica: "killed"}).save(ctx, store); err != nil {
			t.Fatal(err)
		}
		for name, value := range map[string]string{"a": "{}", "b": "{}", "killed": "{}", "older": "{}", "gone": `{"stopped":true}`} {
			if err := store.Put(ctx, "replicas/"+name, []byte(value)); err != nil {
				t.Fatal(err)
			}
		}
		ring := authtest.Must(a.Ring(ClientCA).Stage(ctx, store))
		roll := authtest.Must(Call(ctx, store))
		if roll.Unknown() != 1 {
			t.Errorf("%d replicas are unknown", roll.Unknown())
		}
		if !slices.Equal(roll.Silent(), []string{"killed"}) || !slices.Equal(roll.InStep(ring), []string{"a", "b"}) {
			t.Fatalf("silent: %q, in step: %q", roll.Silent(), roll.InStep(ring))
		}

		b.NoteUse(ClientCA, "moved", ring.Old.ID)
		b.NoteUse(ClientCA, "fell back", ring.New.ID)
		time.Sleep(time.Second)
		a.NoteUse(ClientCA, "moved", ring.New.ID)
		a.NoteUse(ClientCA, "fell back", ring.Old.ID)
		for i := range 2 * maxUses {
			b.NoteUse(ClientCA, fmt.Sprint(i), ring.Old.ID)
		}
		stopA()
		startHolder(t, store, "a")
		roll = authtest.Must(Call(ctx, store))
		uses := roll.Uses(ring)
		for caller, want := range map[string]bool{"moved": true, "fell back": false} {
			if at, usedNew := uses.Of(caller); at.IsZero() || usedNew != want {
				t.Errorf("%s: seen at %s, with the new version: %t", caller, at, usedNew)
			}
		}
		if len(uses.Last) != maxUses {
			t.Errorf("%d uses are kept", len(uses.Last))
		}

		if err := roll.Forget(ctx, store, Keys()); err != nil {
			t.Fatal(err)
		}
		if silent := authtest.Must(Call(ctx, store)).Silent(); len(silent) > 0 {
			t.Errorf("still waiting for %q", silent)
		}
	})
}

// A command that was suspended has lost its Lease, and does not know it.
func TestACommandThatWasOvertakenBringsNoKeyBack(t *testing.T) {
	ctx, store := t.Context(), authtest.Must(state.OpenDir(t.TempDir()))
	leaked := authtest.Must(Open(ctx, store, SigningKey))
	staged := authtest.Must(leaked.Stage(ctx, store))
	fresh := authtest.Must(staged.Replace(ctx, store))
	for name, step := range map[string]func(context.Context, state.Store) (*Ring, error){
		"Stage": leaked.Stage, "Switch": staged.Switch, "Finish": staged.Finish, "Replace": staged.Replace,
	} {
		_, err := step(ctx, store)
		if stored := authtest.Must(Read(ctx, store, SigningKey)); err == nil || stored.step() != fresh.step() {
			t.Errorf("%s gave %v, and left %s", name, err, stored.step())
		}
	}
}
