package changes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/state"
)

const (
	retryAfter = 2 * time.Second
	// roundTimeout outlasts the lock of a replica that has died.
	roundTimeout = time.Minute
)

// Deliver moves the waiting records into log, until ctx ends. Every replica
// runs it, and each record goes to the log of one of them.
func Deliver(ctx context.Context, store state.Store, log *audit.Log, logger *slog.Logger) {
	waiting := make(chan struct{}, 1)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	watcher.Go(func() {
		store.Watch(ctx, prefix, func(records map[string][]byte, err error) {
			if len(records) == 0 && !errors.Is(err, state.ErrUnusable) {
				return // the watch reports again when an outage ends
			}
			select {
			case waiting <- struct{}{}:
			default:
			}
		})
	})

	c := &courier{store: store, log: log, queued: map[string]bool{}}
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-waiting:
		case <-retry:
		}
		err := c.round(ctx)
		wasFailing := retry != nil
		if err != nil && !wasFailing && ctx.Err() == nil {
			logger.Error("cannot move changes of access from the state to the audit log; they wait in the state", "error", err)
		}
		retry = nil
		if err != nil {
			retry = time.After(retryAfter)
		}
	}
}

type courier struct {
	store state.Store
	log   *audit.Log
	// queued are the keys that the log has been given. It keeps what it cannot
	// write, so giving them again would repeat them.
	queued map[string]bool
}

func (c *courier) round(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	// A replica that cannot write leaves the records to one that can.
	if err := c.log.Sync(ctx); err != nil {
		return err
	}
	unlock, err := c.store.Lock(ctx, "changes")
	if err != nil {
		return err
	}
	defer unlock()
	records, err := c.store.List(ctx, prefix)
	if err != nil {
		return err
	}
	maps.DeleteFunc(c.queued, func(key string, _ bool) bool { return records[key] == nil })
	damage := c.queue(records)
	if err := c.log.Sync(ctx); err != nil {
		return err
	}
	for key := range c.queued {
		err := c.store.Delete(ctx, key)
		if err != nil && !errors.Is(err, state.ErrNotFound) {
			return err
		}
		delete(c.queued, key)
	}
	return damage
}

// queue gives the log the new records, oldest first. One that cannot be read
// stays in the store, and holds up no other.
func (c *courier) queue(records map[string][]byte) (damage error) {
	var events []audit.ChangeEvent
	for key, value := range records {
		if c.queued[key] {
			continue
		}
		var event audit.ChangeEvent
		if err := json.Unmarshal(value, &event); err != nil || event.ID == "" {
			damage = fmt.Errorf("%w: the record %s is damaged", state.ErrUnusable, key)
			continue
		}
		events = append(events, event)
		c.queued[key] = true
	}
	slices.SortFunc(events, func(a, b audit.ChangeEvent) int { return a.Time().Compare(b.Time()) })
	for _, event := range events {
		c.log.AddChange(event)
	}
	return damage
}
