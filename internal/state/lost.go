package state

import (
	"context"
	"errors"
	"fmt"
)

// SigningKey is the record of the key that signs tokens. Every store that a
// server has run on holds it, so a store without it is either new or lost.
const SigningKey = "keys/tokens"

var (
	// ErrLost means that a store is empty though a server has run on it. New
	// keys would admit everybody who was revoked, so only Reset makes them.
	ErrLost = errors.New("the state is lost")
	// ErrNoMark means that there is nowhere to keep a mark, so a loss would go unnoticed.
	ErrNoMark = errors.New("a lost state would be taken for a first start")
)

// Mark remembers that a server has run on a store. It is kept outside the
// store, in order to outlive it.
type Mark interface {
	// IsSet reports false if there is nowhere to keep the mark.
	IsSet(ctx context.Context) (bool, error)
	// Set returns ErrNoMark if there is nowhere to keep it.
	Set(ctx context.Context) error
}

// Marked is a store with its mark.
type Marked struct {
	Store
	Mark Mark
	// Place names the store for people.
	Place string
}

// Verify returns ErrLost for a lost store, and nil for a new or a whole one.
func (m Marked) Verify(ctx context.Context) error {
	_, err := m.Get(ctx, SigningKey)
	if err == nil || errors.Is(err, ErrUnusable) {
		return err
	}
	used, markErr := m.Mark.IsSet(ctx)
	if !errors.Is(err, ErrNotFound) {
		if used {
			return fmt.Errorf("%w; %s has been used before, so if it was deleted, restore it from a backup", err, m.Place)
		}
		return err
	}
	if markErr != nil || !used {
		return markErr
	}
	// A replica that started at the same time may have made the key and set the
	// mark since the first reading. It does so in that order, so this reading decides.
	_, err = m.Get(ctx, SigningKey)
	if errors.Is(err, ErrNotFound) {
		return m.lost()
	}
	return err
}

func (m Marked) lost() error {
	return fmt.Errorf("%w: Gatehouse has run on %s, which now holds no keys; stop Gatehouse and restore it from a backup, "+
		"or make its revocations again with `gatehouse revoke` and then run `gatehouse state reset`", ErrLost, m.Place)
}

// Begin verifies the store for a server, and gives a new one its key. The
// server may set the mark once Begin has succeeded.
func (m Marked) Begin(ctx context.Context) error {
	if err := m.Verify(ctx); err != nil {
		return err
	}
	key, err := m.Get(ctx, SigningKey)
	if err == nil && formatOf(key) == twoKeysFormat {
		return nil
	}
	_, err = SharedKey(ctx, m.Store, SigningKey)
	return err
}

// Reset lets servers start on a lost store. It refuses any other, and deletes nothing.
func (m Marked) Reset(ctx context.Context) error {
	err := m.Verify(ctx)
	if err == nil {
		return fmt.Errorf("changed nothing: the state in %s is not lost, and `gatehouse serve` starts on it as it is", m.Place)
	}
	if !errors.Is(err, ErrLost) {
		return err
	}
	_, err = SharedKey(ctx, m.Store, SigningKey)
	return err
}
