package checked

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// queues holds a first-come, first-served semaphore for each key that is in use.
type queues[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*queue
}

type queue struct {
	turns *semaphore.Weighted
	// users counts those who wait and those who have their turn.
	users int
}

// enter waits for some of the key's turns, until ctx ends.
func (q *queues[K]) enter(ctx context.Context, key K, needed, turns int) (leave func(), err error) {
	q.mu.Lock()
	line := q.byKey[key]
	if line == nil {
		line = &queue{turns: semaphore.NewWeighted(int64(turns))}
		if q.byKey == nil {
			q.byKey = map[K]*queue{}
		}
		q.byKey[key] = line
	}
	line.users++
	q.mu.Unlock()

	if err := line.turns.Acquire(ctx, int64(needed)); err != nil {
		q.forget(key, line)
		return nil, err
	}
	return func() {
		line.turns.Release(int64(needed))
		q.forget(key, line)
	}, nil
}

func (q *queues[K]) forget(key K, line *queue) {
	q.mu.Lock()
	defer q.mu.Unlock()
	line.users--
	if line.users == 0 {
		delete(q.byKey, key)
	}
}
