package server

import (
	"context"
	"errors"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
)

// stateCheckInterval is how soon a running server names a lost state, and sets
// a mark that it could not set before.
const stateCheckInterval = 10 * time.Second

// restoreQuiet is how long a state that was lost must gain no record before it is used.
const restoreQuiet = 3 * time.Second

// watchState holds back the parts that use the store until it is known to be
// new or whole, and then keeps an eye on it.
func (s *server) watchState(ctx context.Context) error {
	faults := repeatFilter{}
	wasLost := false
	for {
		err := s.store.Begin(ctx)
		if err == nil && wasLost {
			if !s.awaitRestore(ctx) {
				return nil
			}
			err = s.store.Begin(ctx) // the restore may have been undone meanwhile
		}
		if err == nil {
			break
		}
		if errors.Is(err, state.ErrUnusable) {
			return err
		}
		s.stateLost.Store(errors.Is(err, state.ErrLost))
		wasLost = wasLost || errors.Is(err, state.ErrLost)
		switch {
		case ctx.Err() != nil || !faults.due(err):
		case errors.Is(err, state.ErrLost):
			s.Logger.Error("admitting nobody", "error", err)
		default:
			s.Logger.Warn("waiting for the state store", "error", err)
		}
		if !sleep(ctx, time.Second) {
			return nil
		}
	}
	s.stateLost.Store(false)

	marked := s.markState(ctx, true)
	close(s.stateBegun)
	for sleep(ctx, stateCheckInterval) {
		err := s.store.Verify(ctx)
		if errors.Is(err, state.ErrLost) && faults.due(err) {
			s.Logger.Error("serving with the keys and revocations in memory, which a restart will lose", "error", err)
		}
		if err == nil && !marked {
			marked = s.markState(ctx, false)
		}
	}
	return nil
}

// awaitRestore waits until records have stopped arriving, and reports false if
// ctx ended first. A restore writes them one by one and in no order, so with the
// key alone a server would make new CAs, and admit those who are revoked.
func (s *server) awaitRestore(ctx context.Context) bool {
	s.Logger.Info("the state has its key again; waiting for the rest of its records")
	before := -1
	for {
		records, err := s.store.List(ctx, "")
		// The parts that read a damaged record say so themselves.
		if errors.Is(err, state.ErrUnusable) {
			return true
		}
		if err == nil && len(records) == before {
			return true
		}
		before = len(records)
		if !sleep(ctx, restoreQuiet) {
			return false
		}
	}
}

func (s *server) markState(ctx context.Context, warn bool) bool {
	err := s.store.Mark.Set(ctx)
	if err != nil && warn && ctx.Err() == nil {
		s.Logger.Warn("cannot mark the state as used", "error", err)
	}
	return err == nil
}

// onceStateIsKnown delays a part that would otherwise make keys in a lost state.
func (s *server) onceStateIsKnown(ctx context.Context, run func(context.Context) error) error {
	select {
	case <-s.stateBegun:
		return run(ctx)
	case <-ctx.Done():
		return nil
	}
}

// repeatFilter lets an error be logged when it is new, and then once a minute.
type repeatFilter struct {
	last string
	at   time.Time
}

func (r *repeatFilter) due(err error) bool {
	if err.Error() == r.last && time.Since(r.at) < time.Minute {
		return false
	}
	r.last, r.at = err.Error(), time.Now()
	return true
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
