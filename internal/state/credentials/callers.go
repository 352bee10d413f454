package credentials

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/state"
)

const (
	callersPrefix = "callers/"
	// CallersRememberedFor is how long after its last request a caller is known.
	CallersRememberedFor = 90 * 24 * time.Hour
	// A source's callers fill a few records of bounded size, however many they are.
	recordsPerSource = 4
	callersBytes     = 400 << 10
)

// Caller is a user whom a server has authenticated, with one of its verified addresses.
type Caller struct {
	User  string    `json:"user"`
	Email string    `json:"email,omitempty"`
	Seen  time.Time `json:"seen"`
}

// callersRecord holds a part of one source's callers, the latest first.
type callersRecord struct {
	Source  string   `json:"source"`
	Part    int      `json:"part"`
	Callers []Caller `json:"callers"`
}

func (r callersRecord) key() string { return callersPrefix + r.Source + "/" + strconv.Itoa(r.Part) }

func partOf(user string) int { return int(digest.Of(user)[0]) % recordsPerSource }

// KnownCallers returns the callers of a source, in no order.
func KnownCallers(ctx context.Context, store state.Store, source string) (callers []Caller, err error) {
	records, err := list[callersRecord](ctx, store, callersPrefix+source+"/")
	for _, record := range records {
		callers = append(callers, record.Callers...)
	}
	return callers, err
}

// FindCallers returns the callers of a source who have a name as their user or
// their address, in any letter case.
func FindCallers(ctx context.Context, store state.Store, source, name string) ([]Caller, error) {
	callers, err := KnownCallers(ctx, store, source)
	if err != nil {
		return nil, err
	}
	wanted := userSubject(source, name)
	var found []Caller
	for _, caller := range callers {
		if userSubject(source, caller.User) == wanted || userSubject(source, caller.Email) == wanted {
			found = append(found, caller)
		}
	}
	slices.SortFunc(found, func(a, b Caller) int { return strings.Compare(a.User, b.User) })
	return found, nil
}

// addCallers joins fresh with its stored record. The callers' lock must be held.
func addCallers(ctx context.Context, store state.Store, fresh callersRecord) error {
	stored, err := get[callersRecord](ctx, store, fresh.key())
	if err != nil && !errors.Is(err, state.ErrNotFound) {
		return err
	}
	all := slices.Concat(fresh.Callers, stored.Callers)
	slices.SortStableFunc(all, func(a, b Caller) int { return b.Seen.Compare(a.Seen) })

	joined := callersRecord{Source: fresh.Source, Part: fresh.Part}
	listed := map[[2]string]bool{}
	size := 0
	for _, caller := range all {
		names := [2]string{caller.User, caller.Email}
		if listed[names] {
			continue
		}
		encoded, err := json.Marshal(caller)
		if err != nil {
			return err
		}
		size += len(encoded)
		if size > callersBytes || time.Since(caller.Seen) > CallersRememberedFor {
			break
		}
		listed[names] = true
		joined.Callers = append(joined.Callers, caller)
	}
	return save(ctx, store.Put, joined)
}

// CollectCallers deletes the records whose callers are all forgotten, such as
// those of a source that was removed.
func CollectCallers(ctx context.Context, store state.Store) error {
	records, err := list[callersRecord](ctx, store, callersPrefix)
	if err != nil {
		return err
	}
	for _, record := range records {
		if len(record.Callers) > 0 && time.Since(record.Callers[0].Seen) <= CallersRememberedFor {
			continue
		}
		if err := store.Delete(ctx, record.key()); err != nil && !errors.Is(err, state.ErrNotFound) {
			return fmt.Errorf("delete %s: %w", record.key(), err)
		}
	}
	return nil
}
