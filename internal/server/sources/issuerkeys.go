package sources

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
)

const (
	issuersPrefix = "issuers/"
	// Unchanged keys are stored again once a day, so that their age shows
	// whether any replica still fetches them.
	keysRewriteAfter = 24 * time.Hour
	keysUsableFor    = 30 * 24 * time.Hour
)

// keptKeys is an issuer's record in the store.
type keptKeys struct {
	Issuer  string          `json:"issuer"`
	Fetched time.Time       `json:"fetched"`
	KeySet  json.RawMessage `json:"keySet"`
}

// keyKeeper copies issuers' public keys to and from the store, out of the way
// of requests.
type keyKeeper struct {
	store  state.Store
	logger *slog.Logger
	wake   chan struct{}

	mu      sync.Mutex
	known   map[string]keptKeys
	unsaved map[string]bool
}

func newKeyKeeper(store state.Store, logger *slog.Logger) *keyKeeper {
	return &keyKeeper{store: store, logger: logger, wake: make(chan struct{}, 1), known: map[string]keptKeys{}, unsaved: map[string]bool{}}
}

func (k *keyKeeper) read(ctx context.Context) (map[string]keptKeys, error) {
	values, err := k.store.List(ctx, issuersPrefix)
	if err != nil {
		return nil, fmt.Errorf("read the issuers' keys: %w", err)
	}
	records := make(map[string]keptKeys, len(values))
	for key, value := range values {
		var kept keptKeys
		if json.Unmarshal(value, &kept) != nil {
			return nil, fmt.Errorf("%w: the record %s is damaged; restore the state from a backup", state.ErrUnusable, key)
		}
		records[key] = kept
	}
	return records, nil
}

func (k *keyKeeper) load(ctx context.Context) error {
	records, err := k.read(ctx)
	if err != nil {
		return err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.known = records
	return nil
}

// restore gives the last known keys to the issuers that have none.
func (k *keyKeeper) restore(set *Set) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range set.sources {
		if s.issuer == nil {
			continue
		}
		if kept := k.known[s.issuer.storeKey]; time.Since(kept.Fetched) < keysUsableFor {
			if err := s.issuer.RestoreKeys(kept.KeySet); err != nil {
				k.logger.Warn("cannot use the issuer's stored keys", "source", s.Name, "error", err)
			}
		}
	}
}

func (k *keyKeeper) keep(key string, fetched keptKeys) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if kept := k.known[key]; !bytes.Equal(kept.KeySet, fetched.KeySet) || fetched.Fetched.Sub(kept.Fetched) > keysRewriteAfter {
		k.known[key], k.unsaved[key] = fetched, true
		select {
		case k.wake <- struct{}{}:
		default:
		}
	}
}

func (k *keyKeeper) run(ctx context.Context) {
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.wake:
		case <-retry:
		}
		if err := k.save(ctx); err != nil && ctx.Err() == nil {
			k.logger.Warn("cannot store an issuer's keys, which a restart during its outage would need", "error", err)
			retry = time.After(30 * time.Second)
		}
	}
}

func (k *keyKeeper) save(ctx context.Context) error {
	k.mu.Lock()
	pending := make(map[string]keptKeys, len(k.unsaved))
	for key := range k.unsaved {
		pending[key] = k.known[key]
	}
	k.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for key, kept := range pending {
		value, err := json.Marshal(kept)
		if err == nil {
			err = k.store.Put(ctx, key, value)
		}
		if err != nil {
			return err
		}
		k.mu.Lock()
		if k.known[key].Fetched.Equal(kept.Fetched) {
			delete(k.unsaved, key)
		}
		k.mu.Unlock()
	}
	return nil
}

// collect forgets the keys that nobody has fetched for too long.
func (k *keyKeeper) collect(ctx context.Context) error {
	records, err := k.read(ctx)
	if err != nil {
		return err
	}
	for key, kept := range records {
		if time.Since(kept.Fetched) < keysUsableFor {
			continue
		}
		if err := k.store.Delete(ctx, key); err != nil && !errors.Is(err, state.ErrNotFound) {
			return fmt.Errorf("delete %s: %w", key, err)
		}
		k.mu.Lock()
		if !k.unsaved[key] {
			delete(k.known, key)
		}
		k.mu.Unlock()
	}
	return nil
}
