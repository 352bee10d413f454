package state

import (
	"context"
	"crypto/rand"
	"errors"
)

const keyBytes = 32

// SharedKey returns the random key under name, and creates it if the store has
// none. Processes that race all get the same one.
func SharedKey(ctx context.Context, store Store, name string) ([]byte, error) {
	key, err := store.Get(ctx, name)
	if errors.Is(err, ErrNotFound) {
		key = make([]byte, keyBytes)
		rand.Read(key)
		err = store.Create(ctx, name, key)
		if errors.Is(err, ErrExists) {
			key, err = store.Get(ctx, name)
		}
	}
	if err != nil {
		return nil, err
	}
	if len(key) != keyBytes {
		return nil, damaged("the record "+name, "it does not hold a whole key")
	}
	return key, nil
}
