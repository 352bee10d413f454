package keyring

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
)

// Lock keeps other commands from rotating, or from calling the roll. Hold it
// from before a Ring is read until after the last of the calls in this file.
func Lock(ctx context.Context, store state.Store) (unlock func(), err error) {
	return store.Lock(ctx, "rotation")
}

// Stage adds a new version, which replicas accept and do not hand out yet.
func (r *Ring) Stage(ctx context.Context, store state.Store) (*Ring, error) {
	if r.Old != nil {
		return nil, fmt.Errorf("the %s is already being rotated", r.Key)
	}
	fresh, err := r.fresh(ctx)
	if err != nil {
		return nil, err
	}
	next := &Ring{Key: r.Key, Old: r.New, New: fresh, Started: time.Now().UTC(), Staged: true}
	return next, r.moveTo(ctx, store, next)
}

// Switch has replicas hand out the staged version.
func (r *Ring) Switch(ctx context.Context, store state.Store) (*Ring, error) {
	next := *r
	next.Staged = false
	return &next, r.moveTo(ctx, store, &next)
}

// Finish ends the old version.
func (r *Ring) Finish(ctx context.Context, store state.Store) (*Ring, error) {
	return r.keepOnly(ctx, store, r.New)
}

// Replace ends every version at once. During an overlap that includes the new
// one, which whoever read the state has too.
func (r *Ring) Replace(ctx context.Context, store state.Store) (*Ring, error) {
	fresh, err := r.fresh(ctx)
	if err != nil {
		return nil, err
	}
	return r.keepOnly(ctx, store, fresh)
}

func (r *Ring) fresh(ctx context.Context) (*Version, error) {
	secret, err := r.Key.generate(ctx)
	if err != nil {
		return nil, fmt.Errorf("make a new %s: %w", r.Key, err)
	}
	return r.Key.parse(ctx, secret)
}

// keepOnly lists the others as replaced first. By that list a replica that
// missed the overlap knows the kept version for its own.
func (r *Ring) keepOnly(ctx context.Context, store state.Store, kept *Version) (*Ring, error) {
	if err := r.checkStored(ctx, store); err != nil {
		return nil, err
	}
	replaced, err := readReplaced(ctx, store)
	if err != nil {
		return nil, err
	}
	ids := replaced[r.Key]
	for _, version := range r.Accepted() {
		if version != kept && !slices.Contains(ids, version.ID) {
			ids = append(ids, version.ID)
		}
	}
	replaced[r.Key] = ids[max(0, len(ids)-maxReplaced):]
	value, err := json.Marshal(replaced)
	if err == nil {
		err = store.Put(ctx, replacedRecord, value)
	}
	if err != nil {
		return nil, fmt.Errorf("store the list of replaced keys: %w", err)
	}
	next := &Ring{Key: r.Key, New: kept}
	return next, r.moveTo(ctx, store, next)
}

func (r *Ring) moveTo(ctx context.Context, store state.Store, next *Ring) error {
	if err := r.checkStored(ctx, store); err != nil {
		return err
	}
	return next.save(ctx, store)
}

// checkStored fails if the store has moved on from r. A command that was
// suspended or cut off from the apiserver loses its lock without knowing, and
// would write back a key that another has ended since.
func (r *Ring) checkStored(ctx context.Context, store state.Store) error {
	stored, err := Read(ctx, store, r.Key)
	if err != nil {
		return err
	}
	if stored.step() != r.step() {
		return fmt.Errorf("another command has changed the %[1]s meanwhile; see `gatehouse rotate %[1]s --status`", r.Key)
	}
	return nil
}
