package approvals

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
)

// The store's keys, each followed by the request's ID.
const (
	prefix         = "access/"
	requestsPrefix = prefix + "requests/"
	answersPrefix  = prefix + "answers/"
	endsPrefix     = prefix + "ends/"
)

// Record is a Request, an Answer or an End. It knows the key that it belongs
// under, which shows that it is whole.
type Record interface{ key() string }

func (r Request) key() string { return requestsPrefix + r.ID }
func (a Answer) key() string  { return answersPrefix + a.ID }
func (e End) key() string     { return endsPrefix + e.ID }

// Create stores a record, or returns state.ErrExists if another came first.
func Create(ctx context.Context, store state.Store, r Record) error {
	value, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return store.Create(ctx, r.key(), value)
}

// Cases are by ID.
type Cases map[string]Case

// Get returns one case, or state.ErrNotFound.
func Get(ctx context.Context, store state.Store, id string) (Case, error) {
	values := map[string][]byte{}
	for _, key := range []string{requestsPrefix + id, answersPrefix + id, endsPrefix + id} {
		value, err := store.Get(ctx, key)
		if errors.Is(err, state.ErrNotFound) {
			break // each follows the one before
		}
		if err != nil {
			return Case{}, err
		}
		values[key] = value
	}
	cases, err := assemble(values)
	if err == nil && len(cases) == 0 {
		err = state.ErrNotFound
	}
	return cases[id], err
}

// List returns every case.
func List(ctx context.Context, store state.Store) (Cases, error) {
	values, err := store.List(ctx, prefix)
	if err != nil {
		return nil, fmt.Errorf("read the requests for access: %w", err)
	}
	return assemble(values)
}

// Watch calls changed with what List would return, as the store's Watch does.
func Watch(ctx context.Context, store state.Store, changed func(Cases, error)) {
	store.Watch(ctx, prefix, func(values map[string][]byte, err error) {
		if err != nil {
			changed(nil, err)
			return
		}
		changed(assemble(values))
	})
}

// assemble passes over an answer or an end without its request.
func assemble(values map[string][]byte) (Cases, error) {
	cases := Cases{}
	for key := range values {
		id, isRequest := strings.CutPrefix(key, requestsPrefix)
		if !isRequest {
			continue
		}
		request, requestErr := decode[Request](values, key)
		answer, answerErr := decode[Answer](values, answersPrefix+id)
		end, endErr := decode[End](values, endsPrefix+id)
		if err := errors.Join(requestErr, answerErr, endErr); err != nil {
			return nil, err
		}
		cases[id] = Case{Request: *request, Answer: answer, End: end}
	}
	return cases, nil
}

// decode returns nil for a key that has no value.
func decode[T Record](values map[string][]byte, key string) (*T, error) {
	value, exists := values[key]
	if !exists {
		return nil, nil
	}
	var decoded T
	if err := json.Unmarshal(value, &decoded); err != nil || decoded.key() != key {
		return nil, fmt.Errorf("%w: the record %s is damaged; restore the state from a backup", state.ErrUnusable, key)
	}
	return &decoded, nil
}

// Collect deletes the cases that were over before a time. A request goes first,
// so that a crash leaves nothing that could be answered again, and a later call
// deletes the rest.
func Collect(ctx context.Context, store state.Store, before time.Time) error {
	values, err := store.List(ctx, prefix)
	if err != nil {
		return err
	}
	cases, err := assemble(values)
	if err != nil {
		return err
	}
	for id, c := range cases {
		if !c.Over().Before(before) {
			continue
		}
		if err := deleteIfPresent(ctx, store, requestsPrefix+id); err != nil {
			return err
		}
		delete(cases, id)
	}
	for key := range values {
		id := key[strings.LastIndex(key, "/")+1:]
		if _, kept := cases[id]; kept {
			continue
		}
		// A directory's listing can have an answer, and miss the request that came just before it.
		_, err := store.Get(ctx, requestsPrefix+id)
		if errors.Is(err, state.ErrNotFound) {
			err = deleteIfPresent(ctx, store, key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func deleteIfPresent(ctx context.Context, store state.Store, key string) error {
	err := store.Delete(ctx, key)
	if errors.Is(err, state.ErrNotFound) {
		return nil
	}
	return err
}
