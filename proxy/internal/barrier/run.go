package barrier

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"sync"
	"time"
)

const (
	// tick is how soon a failed step is tried again, and a silent replica noticed.
	tick = time.Second
	// stepTimeout bounds the calls of one step, and stopTimeout the last write.
	stepTimeout = 15 * time.Second
	stopTimeout = 3 * time.Second
)

// Run keeps the record in the state, and follows the other replicas', until ctx
// ends. End it once the process serves no more, since it then says so.
func (b *Book) Run(ctx context.Context) {
	if b.awaitViews(ctx) != nil {
		return
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	if b.Store == nil {
		b.load(nil, nil)
	} else {
		watcher.Go(func() { b.Store.Watch(ctx, prefix, b.load) })
	}
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	failing := false
	for {
		err := b.step(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			b.Logger.Warn("cannot keep this replica's record, so watches may be refused", "error", err)
		}
		failing = err != nil
		woken := b.woken
		if failing {
			woken = nil
		}
		select {
		case <-ctx.Done():
			b.stop(ctx)
			return
		case <-woken:
		case <-ticker.C:
		}
	}
}

func (b *Book) awaitViews(ctx context.Context) error {
	for {
		b.mu.Lock()
		known := b.views != nil
		b.mu.Unlock()
		if known {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-b.woken:
		}
	}
}

// step retires the dead, raises the barriers that are due, and saves the record.
// The dead records go last, so that nothing of them is lost on the way.
func (b *Book) step(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	b.mu.Lock()
	b.followExpiry()
	loaded := b.loaded
	var dead []string
	if loaded {
		dead = b.findDead()
	}
	for _, key := range dead {
		b.inherit(b.peers[key])
	}
	b.mu.Unlock()
	if !loaded {
		return nil
	}
	if err := b.raise(ctx); err != nil {
		return fmt.Errorf("read the cluster's resourceVersion: %w", err)
	}
	if err := b.save(ctx); err != nil {
		return fmt.Errorf("write %s: %w", b.key, err)
	}
	b.mu.Lock()
	unsaved := b.unsaved
	b.mu.Unlock()
	if unsaved {
		return nil // the next step is due at once
	}
	for _, key := range dead {
		if err := b.Store.Delete(ctx, key); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("delete %s: %w", key, err)
		}
		b.mu.Lock()
		delete(b.peers, key)
		b.mu.Unlock()
	}
	return nil
}

// raise gives each bucket that is due its barrier.
func (b *Book) raise(ctx context.Context) error {
	b.mu.Lock()
	_, hasStarted := b.own.Barriers[othersBucket]
	if len(b.due) == 0 && hasStarted && b.registered {
		b.mu.Unlock()
		return nil
	}
	raising := b.due
	b.raising, b.due = raising, map[bucket]uint64{}
	b.mu.Unlock()

	b.EndStreams()
	b.mu.Lock()
	// What an earlier policy has handed out is known only now.
	views := maps.Clone(raising)
	maps.DeleteFunc(views, func(key bucket, _ uint64) bool { return key >= viewBuckets })
	b.collectNewestSent(views)
	maps.Copy(raising, views)
	b.mu.Unlock()
	revision, err := b.Revision(ctx)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.raising = nil
	if err != nil {
		for key, sent := range raising {
			b.due[key] = max(b.due[key], sent)
		}
		return err
	}
	b.setBarriers(raising, revision)
	b.announce()
	return nil
}

func (b *Book) setBarriers(sent map[bucket]uint64, revision uint64) {
	now := time.Now().Unix()
	// A client may hold any older version, from an object or from before a restart.
	// The current one is let pass unless it is known to have been handed out, or on
	// an idle cluster no watch could follow the next list.
	atLeast := max(revision, 1) - 1
	if _, known := b.own.Barriers[othersBucket]; !known {
		b.own.Barriers[othersBucket] = barrier{Version: atLeast, Raised: now} // for a process that kept no record
	}
	atLeast = max(atLeast, b.own.Barriers[othersBucket].Version)
	if len(b.peers) > 0 || sent[othersBucket] != 0 {
		atLeast = Unseen
	}
	for key, version := range sent {
		b.own.Barriers[key] = later(b.own.Barriers[key], barrier{Version: max(version, atLeast), Raised: now})
	}
	// This also lowers the barriers of a cluster that was restored to an earlier version.
	for key, raised := range b.own.Barriers {
		raised.Version = min(raised.Version, revision)
		b.own.Barriers[key] = raised
	}
	b.unsaved = true
}

func (b *Book) save(ctx context.Context) error {
	b.mu.Lock()
	// New views must not be saved without their barriers.
	if !b.unsaved || len(b.due) > 0 {
		b.mu.Unlock()
		return nil
	}
	b.unsaved = false
	encoded, err := json.Marshal(b.own)
	b.mu.Unlock()
	if err == nil && b.Store != nil {
		err = b.Store.Put(ctx, b.key, encoded)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.unsaved = true
		return err
	}
	b.registered = true
	b.announce()
	return nil
}

// stop spares the other replicas the wait for an answer.
func (b *Book) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	b.mu.Lock()
	b.own.Stopped, b.unsaved = true, true
	registered := b.registered
	b.mu.Unlock()
	if !registered {
		return
	}
	err := b.raise(ctx)
	if err == nil {
		err = b.save(ctx)
	}
	if err != nil {
		b.Logger.Warn("cannot record that this replica has stopped", "error", err)
	}
}
