package credentials

import (
	"context"
	"log/slog"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
)

const (
	notedCacheSize = 16384
	maxUnsaved     = 4096
	noteAgainAfter = 24 * time.Hour
	// A caller may be able to take new names at will, as a CI job does with each
	// branch, so the writes are rationed.
	saveEvery   = 15 * time.Second
	saveBurst   = 20
	saveTimeout = 30 * time.Second
)

type sighting struct{ source, user, email string }

// Sightings tells the store who is calling, out of the way of requests. It is
// how `revoke` knows a misspelt name, and which user has an address.
type Sightings struct {
	store  state.Store
	logger *slog.Logger
	noted  *lru.Cache[sighting, time.Time]
	wake   chan struct{}

	mu      sync.Mutex
	unsaved map[sighting]time.Time
}

// NewSightings returns Sightings that save nothing until Run is called.
func NewSightings(store state.Store, logger *slog.Logger) *Sightings {
	noted, _ := lru.New[sighting, time.Time](notedCacheSize) // it fails only for sizes below one
	return &Sightings{store: store, logger: logger, noted: noted, wake: make(chan struct{}, 1), unsaved: map[sighting]time.Time{}}
}

// Note remembers an authenticated caller. It never waits for the store.
func (s *Sightings) Note(id *authn.Identity) {
	if id.Source == config.BuiltinSource {
		return // its tokens are in the store already
	}
	seen := sighting{id.Source, id.User, id.Email}
	if at, ok := s.noted.Peek(seen); ok && time.Since(at) < noteAgainAfter {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unsaved) >= maxUnsaved {
		return // until its next request
	}
	now := time.Now()
	s.unsaved[seen] = now
	s.noted.Add(seen, now)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Run saves what is noted until ctx ends, and then tries briefly to save the rest.
func (s *Sightings) Run(ctx context.Context) {
	saves := rate.NewLimiter(rate.Every(saveEvery), saveBurst)
	var retry <-chan time.Time
	failing := false
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-retry:
		}
		if saves.Wait(ctx) != nil {
			break
		}
		err := s.save(ctx, saveTimeout)
		if err != nil && !failing && ctx.Err() == nil {
			s.logger.Warn("cannot store who is calling, so `revoke` may not know new callers", "error", err)
		}
		failing = err != nil
		if failing {
			retry = time.After(saveEvery)
		}
	}
	if !failing {
		_ = s.save(context.WithoutCancel(ctx), time.Second) // the next request of each is noted again
	}
}

func (s *Sightings) save(ctx context.Context, timeout time.Duration) error {
	s.mu.Lock()
	records := map[string]callersRecord{}
	for seen, at := range s.unsaved {
		record := callersRecord{Source: seen.source, Part: partOf(seen.user)}
		record.Callers = append(records[record.key()].Callers, Caller{User: seen.user, Email: seen.email, Seen: at.UTC().Truncate(time.Second)})
		records[record.key()] = record
	}
	s.mu.Unlock()
	if len(records) == 0 {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	unlock, err := s.store.Lock(ctx, "callers")
	if err != nil {
		return err
	}
	defer unlock()
	for _, record := range records {
		if err := addCallers(ctx, s.store, record); err != nil {
			return err
		}
		s.mu.Lock()
		for _, caller := range record.Callers {
			delete(s.unsaved, sighting{record.Source, caller.User, caller.Email})
		}
		s.mu.Unlock()
	}
	return nil
}
