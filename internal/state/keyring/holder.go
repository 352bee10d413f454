package keyring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
)

const (
	retryAfter  = 2 * time.Second
	readTimeout = 30 * time.Second
)

// ErrReplaced means that the store's key does not come from the one in memory.
var ErrReplaced = fmt.Errorf("%w: it was emptied or replaced", state.ErrUnusable)

// Holder keeps one server's keys in step with the store.
type Holder struct {
	store   state.Store
	logger  *slog.Logger
	failing atomic.Bool
	uses    uses
	// changed wakes Answer.
	changed chan struct{}

	// mu is held from a reading until it is installed, so that none overtakes a later one.
	mu   sync.Mutex
	held map[Key]*held
	// call is the latest roll call that the keys have been read after.
	call string
}

type held struct {
	ring    atomic.Pointer[Ring]
	install func(*Ring) error
}

// NewHolder returns a Holder that holds no key yet.
func NewHolder(store state.Store, logger *slog.Logger) *Holder {
	h := &Holder{store: store, logger: logger, changed: make(chan struct{}, 1), held: map[Key]*held{}}
	for _, key := range Keys() {
		h.held[key] = &held{}
	}
	return h
}

// Hold opens a key and installs it. While Run runs, each change is installed too.
func (h *Holder) Hold(ctx context.Context, key Key, install func(*Ring) error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	ring, err := Open(ctx, h.store, key)
	if err != nil {
		return err
	}
	h.held[key].install = install
	return h.install(ring)
}

// Ring returns what is in force of a key, or nil if it is not held.
func (h *Holder) Ring(key Key) *Ring { return h.held[key].ring.Load() }

// Current reports whether rotations are reaching this process.
func (h *Holder) Current() bool { return !h.failing.Load() }

func (h *Holder) install(ring *Ring) error {
	held := h.held[ring.Key]
	if err := held.install(ring); err != nil {
		return err
	}
	held.ring.Store(ring)
	h.uses.follow(ring)
	signal(h.changed)
	return nil
}

// Reread returns the store's value of a held key, or ErrReplaced.
func (h *Holder) Reread(ctx context.Context, key Key) (*Ring, error) {
	before := h.Ring(key)
	ring, err := Read(ctx, h.store, key)
	switch {
	case errors.Is(err, state.ErrNotFound):
		return nil, ErrReplaced
	case err != nil:
		return nil, err
	case !ring.continues(before):
		return nil, ErrReplaced
	}
	return ring, nil
}

// Run follows the store until ctx ends. A fault leaves the keys as they are.
func (h *Holder) Run(ctx context.Context) {
	stale := make(chan struct{}, 1)
	var watchers sync.WaitGroup
	defer watchers.Wait()
	for _, prefix := range []string{"keys/", "ca/"} {
		watchers.Go(func() { h.store.Watch(ctx, prefix, func(map[string][]byte, error) { signal(stale) }) })
	}
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-stale:
		case <-retry:
		}
		err := h.refresh(ctx)
		wasFailing := h.failing.Swap(err != nil)
		if err != nil && !wasFailing && ctx.Err() == nil {
			h.logger.Error("cannot follow the keys in the state; those in memory stay in force", "error", err)
		}
		retry = nil
		if err != nil {
			retry = time.After(retryAfter)
		}
	}
}

func (h *Holder) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	h.mu.Lock()
	defer h.mu.Unlock()
	call, callErr := h.store.Get(ctx, callRecord)
	// No fault keeps another key from being replaced.
	var faults []error
	for _, key := range Keys() {
		faults = append(faults, h.refreshKey(ctx, key))
	}
	if callErr != nil && !errors.Is(callErr, state.ErrNotFound) {
		faults = append(faults, callErr)
	}
	err := errors.Join(faults...)
	// After an outage, the answer waits for the next attempt.
	hasRead := err == nil || errors.Is(err, state.ErrUnusable)
	if hasRead && string(call) != h.call {
		h.call = string(call)
		signal(h.changed)
	}
	return err
}

func (h *Holder) refreshKey(ctx context.Context, key Key) error {
	before := h.Ring(key)
	if before == nil {
		return nil
	}
	ring, err := h.Reread(ctx, key)
	if err != nil {
		return err
	}
	if ring.step() == before.step() && slices.Equal(ring.Replaced, before.Replaced) {
		return nil
	}
	if err := h.install(ring); err != nil {
		return err
	}
	h.logger.Info("following a rotation", "key", key, "in_force", ring.step())
	return nil
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
