// Package changes carries the record of a change of access to the audit log.
// The change may be made by a command, on another machine and while no server
// runs, so its record waits in the state until a server has written it.
//
// It trusts the store, and what an author says of itself. It guarantees that no
// change is made before its record is stored, and that a record leaves the
// store only once an audit log holds it. A crash in between repeats a record,
// under the same ID.
package changes

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/state"
)

const (
	prefix = "changes/"
	// storeTimeout bounds a write that must go on when its caller has left.
	storeTimeout = 15 * time.Second
)

// Make stores the record of a change, calls apply, and stores the outcome.
// Apply may add to the change what is known only afterwards, such as an ID.
//
// It returns apply's error, or its own if apply was not called. If the outcome
// cannot be stored, the log shows the change as begun, as it does after a crash.
func Make(ctx context.Context, store state.Store, change audit.Change, apply func(*audit.Change) error) error {
	event := change.Begin()
	if err := save(ctx, store, event); err != nil {
		return fmt.Errorf("changed nothing, since the change cannot be recorded: %w", err)
	}
	err := apply(&event.Change)
	if err != nil {
		event.Failure = err.Error()
	}
	event.Ended = time.Now().UTC()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	_ = save(ctx, store, event) // the change stands, and its author must be told so
	return err
}

func save(ctx context.Context, store state.Store, event audit.ChangeEvent) error {
	value, err := json.Marshal(event)
	if err != nil {
		return err
	}
	stage := "/ended"
	if event.Ended.IsZero() {
		stage = "/begun"
	}
	return store.Create(ctx, prefix+event.ID+stage, value)
}
