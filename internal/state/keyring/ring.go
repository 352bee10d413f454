package keyring

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
)

const (
	// replacedRecord lists, for each key, the IDs that rotations have ended.
	replacedRecord = "keys/replaced"
	maxReplaced    = 64
)

// Ring is what is in force of one key. Nobody changes it.
type Ring struct {
	Key Key
	// Old is nil outside an overlap.
	Old, New *Version
	// Started is when the overlap began.
	Started time.Time
	// Staged means that a replica may not accept New yet, so nothing is issued under it.
	Staged bool
	// Replaced are the IDs that earlier rotations ended.
	Replaced []string
}

// overlap is a key's record, after state.TwoKeys, while it has two values.
type overlap struct {
	Old     []byte    `json:"old"`
	New     []byte    `json:"new"`
	Started time.Time `json:"started"`
	Staged  bool      `json:"staged,omitempty"`
}

// Target is the version to issue under, and for clients to move to.
func (r *Ring) Target() *Version {
	if r.Staged {
		return r.Old
	}
	return r.New
}

// Accepted returns the versions in force, the new one first.
func (r *Ring) Accepted() []*Version {
	if r.Old == nil {
		return []*Version{r.New}
	}
	return []*Version{r.New, r.Old}
}

// Accepts reports whether the version with that ID is in force.
func (r *Ring) Accepts(id string) bool {
	return slices.ContainsFunc(r.Accepted(), func(v *Version) bool { return v.ID == id })
}

// PEM returns the certificates of a CA's versions, for clients to trust.
func (r *Ring) PEM() (bundle []byte) {
	for _, version := range r.Accepted() {
		bundle = append(bundle, version.CA.PEM()...)
	}
	return bundle
}

// step names the versions and how far their rotation has come.
func (r *Ring) step() string {
	if r.Old == nil {
		return r.New.ID
	}
	return fmt.Sprintf("%s to %s, staged: %t", r.Old.ID, r.New.ID, r.Staged)
}

// continues reports whether r is earlier, or was made from it by rotations.
func (r *Ring) continues(earlier *Ring) bool {
	return slices.ContainsFunc(earlier.Accepted(), func(v *Version) bool {
		return r.Accepts(v.ID) || slices.Contains(r.Replaced, v.ID)
	})
}

// Open is Read, but creates the key if the store has none. Processes that race
// all get the same one.
func Open(ctx context.Context, store state.Store, key Key) (*Ring, error) {
	ring, err := Read(ctx, store, key)
	if !errors.Is(err, state.ErrNotFound) {
		return ring, err
	}
	secret, err := key.generate(ctx)
	if err == nil {
		err = store.Create(ctx, key.record(), secret)
	}
	if err != nil && !errors.Is(err, state.ErrExists) {
		return nil, fmt.Errorf("create the %s: %w", key, err)
	}
	return Read(ctx, store, key)
}

// Read returns what the store holds of a key, or state.ErrNotFound.
func Read(ctx context.Context, store state.Store, key Key) (*Ring, error) {
	value, err := store.Get(ctx, key.record())
	if err != nil {
		return nil, fmt.Errorf("read the %s: %w", key, err)
	}
	ring, err := decode(ctx, key, value)
	if err != nil {
		return nil, err
	}
	// The list is written before the key, and so is read after it.
	replaced, err := readReplaced(ctx, store)
	if err != nil {
		return nil, err
	}
	ring.Replaced = slices.DeleteFunc(replaced[key], ring.Accepts)
	return ring, nil
}

func decode(ctx context.Context, key Key, value []byte) (ring *Ring, err error) {
	stored := overlap{New: value}
	encoded, overlapping := bytes.CutPrefix(value, []byte(state.TwoKeys))
	if overlapping && json.Unmarshal(encoded, &stored) != nil {
		return nil, damaged(key.record())
	}
	ring = &Ring{Key: key, Started: stored.Started, Staged: stored.Staged}
	ring.New, err = key.parse(ctx, stored.New)
	if err == nil && overlapping {
		ring.Old, err = key.parse(ctx, stored.Old)
	}
	return ring, err
}

func (r *Ring) save(ctx context.Context, store state.Store) error {
	value := r.New.Secret
	if r.Old != nil {
		encoded, err := json.Marshal(overlap{Old: r.Old.Secret, New: r.New.Secret, Started: r.Started, Staged: r.Staged})
		if err != nil {
			return err
		}
		value = append([]byte(state.TwoKeys), encoded...)
	}
	if err := store.Put(ctx, r.Key.record(), value); err != nil {
		return fmt.Errorf("store the %s: %w", r.Key, err)
	}
	return nil
}

func readReplaced(ctx context.Context, store state.Store) (map[Key][]string, error) {
	replaced := map[Key][]string{}
	value, err := store.Get(ctx, replacedRecord)
	switch {
	case errors.Is(err, state.ErrNotFound):
	case err != nil:
		return nil, fmt.Errorf("read the list of replaced keys: %w", err)
	case json.Unmarshal(value, &replaced) != nil, replaced == nil:
		return nil, damaged(replacedRecord)
	}
	return replaced, nil
}
