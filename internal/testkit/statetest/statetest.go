// Package statetest is the conformance test that every state.Store must pass.
package statetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/internal/state"
)

const patience = 90 * time.Second

// Subject is an empty store under test.
type Subject struct {
	// A and B reach it as two processes would.
	A, B state.Store
	// Corrupt replaces the stored bytes of every record with what edit makes of them.
	Corrupt func(edit func([]byte) []byte)
}

// Run tests the stores that open makes, one for each case.
func Run(t *testing.T, open func(*testing.T) Subject) {
	for name, test := range map[string]func(*testing.T, Subject){
		"ReadsSeeWrites":           readsSeeWrites,
		"KeysAndValuesStayAsGiven": keysAndValuesStayAsGiven,
		"OneRacerWins":             oneRacerWins,
		"WatchFollowsItsPrefix":    watchFollowsItsPrefix,
		"LocksExclude":             locksExclude,
		"DamageIsNeverAbsence":     damageIsNeverAbsence,
		"WatchReportsDamage":       watchReportsDamage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func wantValue(t *testing.T, store state.Store, key, value string) {
	t.Helper()
	if got, err := store.Get(t.Context(), key); err != nil || string(got) != value {
		t.Fatalf("%q holds %.40q, %v; want %.40q", key, got, err, value)
	}
}

func readsSeeWrites(t *testing.T, s Subject) {
	ctx := t.Context()
	_, err := s.A.Get(ctx, "a/b")
	want(t, err, state.ErrNotFound)
	want(t, err, fs.ErrNotExist)
	want(t, s.A.Delete(ctx, "a/b"), state.ErrNotFound)

	want(t, s.A.Create(ctx, "a/b", []byte("1")), nil)
	want(t, s.B.Create(ctx, "a/b", []byte("2")), state.ErrExists)
	wantValue(t, s.B, "a/b", "1")
	want(t, s.B.Put(ctx, "a/b", []byte("3")), nil)
	wantValue(t, s.A, "a/b", "3")
	want(t, s.A.Delete(ctx, "a/b"), nil)
	_, err = s.B.Get(ctx, "a/b")
	want(t, err, state.ErrNotFound)

	if err := s.A.Put(ctx, "a/large", make([]byte, 2<<20)); err == nil {
		t.Error("stored a value that a Secret cannot hold")
	}
}

func keysAndValuesStayAsGiven(t *testing.T, s Subject) {
	stored := map[string][]byte{"t/empty": {}, "t/binary": {0, '\n', 0xff}, "t/large": bytes.Repeat([]byte("x"), 500<<10)}
	for _, key := range []string{"t", "t/a", "t/A", "T/a", "t/a/b", "t/ab", "tt/a", "t-/a", "t/../../x", "/", "con", "é/\n\"*\\:\xff", strings.Repeat("k", 2000)} {
		stored[key] = []byte(key)
	}
	for key, value := range stored {
		want(t, s.A.Put(t.Context(), key, value), nil)
	}
	for key, value := range stored {
		wantValue(t, s.B, key, string(value))
	}
	for _, prefix := range []string{"", "t", "t/", "t/a", "t/a/", "T/", "é/", "none/"} {
		expected := maps.Clone(stored)
		maps.DeleteFunc(expected, func(key string, _ []byte) bool { return !strings.HasPrefix(key, prefix) })
		if got, err := s.B.List(t.Context(), prefix); err != nil || !maps.EqualFunc(got, expected, bytes.Equal) {
			t.Errorf("prefix %q lists %d keys, %v; want %d", prefix, len(got), err, len(expected))
		}
	}
}

// race runs an operation eight times at once, through both stores, and counts its successes.
func race(t *testing.T, s Subject, lost error, operation func(state.Store) error) int32 {
	var won atomic.Int32
	var racers sync.WaitGroup
	for i := range 8 {
		racers.Go(func() {
			if err := operation([]state.Store{s.A, s.B}[i%2]); err == nil {
				won.Add(1)
			} else if !errors.Is(err, lost) {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	return won.Load()
}

func oneRacerWins(t *testing.T, s Subject) {
	ctx := t.Context()
	for range 5 {
		created := race(t, s, state.ErrExists, func(store state.Store) error { return store.Create(ctx, "once", nil) })
		deleted := race(t, s, state.ErrNotFound, func(store state.Store) error { return store.Delete(ctx, "once") })
		put := race(t, s, nil, func(store state.Store) error { return store.Put(ctx, "often", nil) })
		if created != 1 || deleted != 1 || put != 8 {
			t.Fatalf("%d created, %d deleted and %d put; want 1, 1 and 8", created, deleted, put)
		}
		want(t, s.A.Delete(ctx, "often"), nil)
	}
}

// Watcher holds the latest result of a Watch.
type Watcher struct {
	t      *testing.T
	mu     sync.Mutex
	values map[string][]byte
	err    error
}

// Watch follows a prefix until the test ends, and requires that Watch then returns.
func Watch(t *testing.T, store state.Store, prefix string) *Watcher {
	w := &Watcher{t: t}
	var running sync.WaitGroup
	running.Go(func() {
		store.Watch(t.Context(), prefix, func(values map[string][]byte, err error) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.values, w.err = values, err
		})
	})
	t.Cleanup(running.Wait)
	return w
}

// Await waits until the latest result meets a condition.
func (w *Watcher) Await(condition func(map[string][]byte, error) bool) {
	w.t.Helper()
	var values map[string][]byte
	var err error
	met := func(context.Context) (bool, error) {
		w.mu.Lock()
		values, err = w.values, w.err
		w.mu.Unlock()
		hasResult := values != nil || err != nil
		return hasResult && condition(values, err), nil
	}
	if wait.PollUntilContextTimeout(w.t.Context(), 10*time.Millisecond, patience, true, met) != nil {
		w.t.Fatalf("the watch stays at %d keys and error %v", len(values), err)
	}
}

// AwaitValues waits until the watch has delivered exactly these values.
func (w *Watcher) AwaitValues(expected map[string]string) {
	w.t.Helper()
	w.Await(func(values map[string][]byte, err error) bool {
		return err == nil && maps.EqualFunc(values, expected, func(a []byte, b string) bool { return string(a) == b })
	})
}

func watchFollowsItsPrefix(t *testing.T, s Subject) {
	ctx := t.Context()
	watcher := Watch(t, s.B, "t/a")
	watcher.AwaitValues(nil)
	want(t, s.A.Put(ctx, "t/other", nil), nil)
	want(t, s.A.Put(ctx, "t/a1", []byte("0")), nil)
	watcher.AwaitValues(map[string]string{"t/a1": "0"})
	Watch(t, s.B, "t/").AwaitValues(map[string]string{"t/a1": "0", "t/other": ""})
	// Values of one size in quick succession look alike to a file system.
	for i := range 10 {
		want(t, s.A.Put(ctx, "t/a1", fmt.Append(nil, i)), nil)
	}
	watcher.AwaitValues(map[string]string{"t/a1": "9"})
	want(t, s.A.Create(ctx, "t/a2", []byte("x")), nil)
	want(t, s.A.Delete(ctx, "t/a1"), nil)
	watcher.AwaitValues(map[string]string{"t/a2": "x"})
}

func locksExclude(t *testing.T, s Subject) {
	waited, cancel := context.WithCancel(t.Context())
	unlock, err := s.A.Lock(waited, "job")
	want(t, err, nil)
	cancel() // the lock outlives it
	for _, store := range []state.Store{s.A, s.B} {
		brief, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		_, err = store.Lock(brief, "job")
		cancel()
		want(t, err, context.DeadlineExceeded)
	}
	other, err := s.B.Lock(t.Context(), "another job")
	want(t, err, nil)
	other()
	unlock()
	unlock()

	want(t, s.A.Put(t.Context(), "job", nil), nil)
	race(t, s, nil, func(store state.Store) error {
		unlock, err := store.Lock(t.Context(), "job")
		if err != nil {
			return err
		}
		defer unlock()
		count, err := store.Get(t.Context(), "job")
		return errors.Join(err, store.Put(t.Context(), "job", append(count, 'x')))
	})
	wantValue(t, s.B, "job", "xxxxxxxx")
}

func damageIsNeverAbsence(t *testing.T, s Subject) {
	replace := func(old, with string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.Replace(data, []byte(old), []byte(with), 1) }
	}
	for name, c := range map[string]struct {
		edit    func([]byte) []byte
		message string
	}{
		"emptied":       {func([]byte) []byte { return nil }, "is damaged"},
		"cut short":     {func(data []byte) []byte { return data[:len(data)-1] }, "is damaged"},
		"value changed": {replace("value", "valuE"), "is damaged"},
		"key changed":   {replace("alice", "alicE"), "is damaged"},
		"newer":         {replace("gatehouse-state 1", "gatehouse-state 2"), "from a newer Gatehouse"},
	} {
		want(t, s.A.Put(t.Context(), "revoked/alice", []byte("value")), nil)
		s.Corrupt(c.edit)
		_, getErr := s.B.Get(t.Context(), "revoked/alice")
		_, listErr := s.B.List(t.Context(), "revoked/")
		for _, err := range []error{getErr, listErr} {
			if !errors.Is(err, state.ErrUnusable) || errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), c.message) {
				t.Errorf("%s: got %v, want %q", name, err, c.message)
			}
		}
		if s.B.Create(t.Context(), "revoked/alice", nil) == nil {
			t.Errorf("%s: Create replaced the record", name)
		}
	}
}

func watchReportsDamage(t *testing.T, s Subject) {
	want(t, s.A.Put(t.Context(), "revoked/alice", []byte("1")), nil)
	watcher := Watch(t, s.B, "revoked/")
	watcher.AwaitValues(map[string]string{"revoked/alice": "1"})
	s.Corrupt(func(data []byte) []byte { return append(data, 0) })
	watcher.Await(func(values map[string][]byte, err error) bool {
		return values == nil && errors.Is(err, state.ErrUnusable)
	})
	s.Corrupt(func(data []byte) []byte { return data[:len(data)-1] })
	watcher.AwaitValues(map[string]string{"revoked/alice": "1"})
}
