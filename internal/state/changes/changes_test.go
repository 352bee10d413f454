package changes

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// replica delivers to a disk that can be full.
type replica struct {
	full    atomic.Bool
	refused atomic.Int32
	stop    func()

	mu   sync.Mutex
	text bytes.Buffer
}

func (r *replica) Write(p []byte) (int, error) {
	if r.full.Load() {
		r.refused.Add(1)
		return 0, errors.New("no space left on device")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *replica) events(t *testing.T) (events []auditv1.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for line := range bytes.Lines(r.text.Bytes()) {
		var event auditv1.Event
		decoder := json.NewDecoder(bytes.NewReader(line))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&event); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		events = append(events, event)
	}
	return events
}

func (r *replica) start(t *testing.T, store state.Store) *replica {
	quiet := slog.New(slog.DiscardHandler)
	log := audit.NewLog(r, quiet)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = log.Run(ctx) })
	running.Go(func() { Deliver(ctx, store, log, quiet) })
	r.stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(r.stop)
	return r
}

func waiting(t *testing.T, store state.Store) int {
	return len(authtest.Must(store.List(t.Context(), prefix)))
}

func revoke(t *testing.T, store state.Store, name string) {
	t.Helper()
	change := audit.Change{By: audit.Author{Source: "corp", User: "alice"}, Verb: "revoke", Resource: "users", Name: name}
	if err := Make(t.Context(), store, change, func(*audit.Change) error { return nil }); err != nil {
		t.Fatal(err)
	}
}

func TestEachChangeReachesOneReplicasLogOnce(t *testing.T) {
	store := authtest.Must(state.OpenDir(t.TempDir()))
	const name = "bob\n{\"kind\":\"Event\"}"
	revoke(t, store, name) // while no server runs
	a, b := new(replica).start(t, store), new(replica).start(t, store)
	for i := range 10 {
		revoke(t, store, fmt.Sprint(i))
	}
	authtest.Eventually(t, "nothing waits", func() bool { return waiting(t, store) == 0 })

	seen := map[string]int{}
	for _, event := range append(a.events(t), b.events(t)...) {
		seen[fmt.Sprint(event.User.Username, " ", event.ObjectRef.Name, " ", event.Stage)]++
	}
	if len(seen) != 22 || seen["corp:alice "+name+" RequestReceived"] != 1 {
		t.Errorf("got %v", seen)
	}
	for event, count := range seen {
		if count != 1 {
			t.Errorf("%s was written %d times", event, count)
		}
	}
}

func TestAChangeWaitsInTheStateWhileTheLogCannotBeWritten(t *testing.T) {
	store := authtest.Must(state.OpenDir(t.TempDir()))
	revoke(t, store, "bob")
	killed, patient := new(replica), new(replica)
	for _, r := range []*replica{killed, patient} {
		r.full.Store(true)
		r.start(t, store)
		authtest.Eventually(t, "the disk refuses", func() bool { return r.refused.Load() > 2 })
		if got := waiting(t, store); got != 2 {
			t.Fatalf("%d of 2 records are left", got)
		}
		killed.stop()
	}
	patient.full.Store(false)
	authtest.Eventually(t, "nothing waits", func() bool { return waiting(t, store) == 0 })
	if events := patient.events(t); len(events) != 2 || events[0].Stage != auditv1.StageRequestReceived || events[0].AuditID != events[1].AuditID {
		t.Errorf("got %+v", events)
	}
}

type readOnly struct{ state.Store }

func (readOnly) Create(context.Context, string, []byte) error { return errors.New("read-only") }

func TestAChangeIsRecordedFirstOrIsNotMade(t *testing.T) {
	store := authtest.Must(state.OpenDir(t.TempDir()))
	err := Make(t.Context(), readOnly{store}, audit.Change{}, func(*audit.Change) error {
		t.Error("the change was made")
		return nil
	})
	if err == nil || !strings.Contains(err.Error(), "changed nothing") {
		t.Errorf("got %v", err)
	}

	failure := errors.New("no such token")
	err = Make(t.Context(), store, audit.Change{Verb: "revoke", Resource: "tokens"}, func(*audit.Change) error {
		if waiting(t, store) != 1 {
			t.Error("a crash now would leave no record")
		}
		return failure
	})
	if !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	if err := store.Put(t.Context(), prefix+"damaged", []byte("{")); err != nil {
		t.Fatal(err)
	}
	r := new(replica).start(t, store)
	authtest.Eventually(t, "only the damaged record waits", func() bool { return waiting(t, store) == 1 })
	if last := r.events(t)[1]; last.ResponseStatus.Code != 500 || last.Annotations["gatehouse.dev/failure"] != "no such token" {
		t.Errorf("got %+v", last)
	}
}
