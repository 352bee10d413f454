package sources

import (
	"context"
	"errors"
	"time"

	"gatehouse.dev/gatehouse/internal/state/credentials"
)

const (
	collectInterval = time.Hour
	// retention is how long a record is kept after the last stream that its
	// token could have opened. It covers the clocks of replicas, too.
	retention = 24 * time.Hour
)

// collect deletes expired records from the store, until ctx ends.
func (m *Manager) collect(ctx context.Context) {
	// Not at once: a start has better uses for the store.
	for wait := time.Minute; ; wait = collectInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if set := m.active.Load(); set != nil {
			m.collectOnce(ctx, set.spec.StreamGrace)
		}
	}
}

func (m *Manager) collectOnce(ctx context.Context, streamGrace *time.Duration) {
	before := time.Now().Add(-retention)
	if streamGrace != nil {
		before = before.Add(-*streamGrace)
	}
	round, cancel := context.WithTimeout(ctx, collectInterval)
	defer cancel()
	deleted, err := credentials.Collect(round, m.options.Store, before)
	err = errors.Join(err, m.keys.collect(round), credentials.CollectCallers(round, m.options.Store))
	if err != nil && ctx.Err() == nil {
		m.options.Logger.Warn("cannot collect expired records", "error", err)
	}
	if deleted > 0 {
		m.options.Logger.Info("collected expired records", "count", deleted)
	}
}
