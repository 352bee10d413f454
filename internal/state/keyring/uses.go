package keyring

import (
	"maps"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
)

// maxUses keeps the uses of all three keys within one record.
const maxUses = 5000

// Uses says which version each caller used last during one overlap.
type Uses struct {
	// New is the ID of the overlap's new version.
	New string `json:"new"`
	// Last holds Unix milliseconds by a digest of the caller. They are negative for the old version.
	Last map[string]int64 `json:"last"`
}

// Of returns when a caller was last seen, and whether with the new version.
// The time is zero for one that was not seen.
func (u Uses) Of(caller string) (at time.Time, usedNew bool) {
	last, seen := u.Last[digest.Of(caller).Short()]
	if !seen {
		return time.Time{}, false
	}
	return time.UnixMilli(magnitude(last)), last > 0
}

// add takes in another replica's uses, if they are of the same overlap.
func (u Uses) add(other Uses) {
	if other.New != u.New {
		return
	}
	for caller, last := range other.Last {
		if magnitude(last) > magnitude(u.Last[caller]) {
			u.Last[caller] = last
		}
	}
}

func magnitude(n int64) int64 { return max(n, -n) }

// uses are one replica's, for the keys that are in an overlap.
type uses struct {
	mu    sync.Mutex
	byKey map[Key]Uses
	// unsaved says that a caller is new, or has changed its version.
	unsaved bool
}

// NoteUse remembers which version of a key a caller has. It does nothing
// outside an overlap, and never waits for the store.
func (h *Holder) NoteUse(key Key, caller, versionID string) {
	name := digest.Of(caller).Short()
	h.uses.mu.Lock()
	defer h.uses.mu.Unlock()
	current, overlapping := h.uses.byKey[key]
	before, known := current.Last[name]
	full := !known && len(current.Last) >= maxUses
	if !overlapping || full {
		return
	}
	now := time.Now().UnixMilli()
	if versionID != current.New {
		now = -now
	}
	current.Last[name] = now
	changedVersion := (before > 0) != (now > 0)
	h.uses.unsaved = h.uses.unsaved || !known || changedVersion
}

// follow starts afresh with each overlap, and forgets one that has ended.
func (u *uses) follow(ring *Ring) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byKey == nil {
		u.byKey = map[Key]Uses{}
	}
	switch {
	case ring.Old == nil:
		delete(u.byKey, ring.Key)
	case u.byKey[ring.Key].New != ring.New.ID:
		u.byKey[ring.Key] = Uses{New: ring.New.ID, Last: map[string]int64{}}
	}
}

// take returns a copy to save, with what an earlier process of this replica had saved.
func (u *uses) take(earlier map[Key]Uses) map[Key]Uses {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.unsaved = false
	taken := map[Key]Uses{}
	for key, current := range u.byKey {
		if len(current.Last)+len(earlier[key].Last) <= maxUses {
			current.add(earlier[key])
		}
		if len(current.Last) > 0 {
			taken[key] = Uses{New: current.New, Last: maps.Clone(current.Last)}
		}
	}
	return taken
}

func (u *uses) hasUnsaved() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.unsaved
}
