package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/internal/recent"
)

const (
	// concurrency bounds the requests in flight to the apiserver.
	concurrency = 16
	// writeTimeout is past the 30 s that an admission webhook may take.
	writeTimeout = 35 * time.Second
)

// Action is what Apply does to one object.
type Action string

// The actions.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Deleted   Action = "deleted"
	Released  Action = "released"
	Unchanged Action = "unchanged"
	// PassedOver is for an object that cannot be created, because its namespace is terminating.
	PassedOver Action = "passed over"
	// Waiting is for a role or a binding whose namespace, or its baseline, is not there yet.
	Waiting Action = "left waiting"
)

// Change is what became of one object.
type Change struct {
	Action Action
	Object string
	// Namespace and Tenant are those of the object, if it has them.
	Namespace, Tenant string

	// live marks what the digest of the files' RBAC does not cover.
	live bool
}

// Failure is a change that could not be made.
type Failure struct {
	Change
	Err error
}

// Failures is Apply's error, unless it was stopped.
type Failures []Failure

func (failures Failures) Error() string {
	const shown = 10
	return fmt.Sprintf("%d of the objects failed; mend the cause and run it again:\n%v", len(failures), errors.Join(failures[:min(shown, len(failures))].Unwrap()...))
}

func (failures Failures) Unwrap() (errs []error) {
	for _, f := range failures {
		errs = append(errs, fmt.Errorf("%s: %w", f.Object, f.Err))
	}
	return errs
}

// task is the work on one object.
type task struct {
	Change
	// goal tells a retry of the same work from new work on that object.
	goal string
	do   func(context.Context) (Action, error)
}

// run does tasks in any order, and goes on past those that fail.
func (a *applier) run(ctx context.Context, tasks []task) {
	var mu sync.Mutex
	var changes []Change
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, t := range tasks {
		group.Go(func() error {
			var err error
			t.Action, err = a.plan.memory.retries.try(ctx, t)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				a.failures = append(a.failures, Failure{t.Change, err})
			} else {
				changes = append(changes, t.Change)
			}
			return nil
		})
	}
	_ = group.Wait() // failures are collected above
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Object, b.Object) })
	a.changes = append(a.changes, changes...)
}

func (a *applier) err(ctx context.Context) error {
	if len(a.failures) == 0 {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("stopped before the end: %w; run it again", ctx.Err())
	}
	return a.failures
}

// retries spaces out a task that keeps failing, so that it neither floods the
// apiserver nor slows every pass.
type retries struct {
	mu     sync.Mutex
	failed recent.Map[string, retry]
}

type retry struct {
	action Action
	err    error
	pause  time.Duration
	at     time.Time
}

const firstPause, longestPause = 250 * time.Millisecond, 2 * time.Minute

// try returns a task's last result while its pause lasts.
func (r *retries) try(ctx context.Context, t task) (action Action, err error) {
	key := t.Object + " " + t.goal
	r.mu.Lock()
	last, _ := r.failed.Last(key)
	r.mu.Unlock()
	if time.Now().After(last.at) {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		started := time.Now()
		action, err = t.do(ctx)
		// A conflict passes with the next look at the object.
		if err == nil || apierrors.IsConflict(err) {
			return action, err
		}
		// What fails slowly holds up a pass, so it waits the longer.
		pause := max(min(2*last.pause, longestPause), firstPause, 10*time.Since(started))
		last = retry{action, err, pause, time.Now().Add(pause)}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed.Keep(key, last)
	return last.action, last.err
}
