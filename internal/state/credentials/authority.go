package credentials

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// Authority is a server's side of the package. It follows the store in memory.
type Authority struct {
	store   state.Store
	logger  *slog.Logger
	changed func()

	keys      *keyring.Holder
	signing   atomic.Pointer[signingKeys]
	clientCAs atomic.Pointer[clientCAs]
	tokens    atomic.Pointer[map[string]*storedToken]
	revoked   atomic.Pointer[Revoked]
	// enrollments are for reporting only.
	enrollments atomic.Pointer[[]tokenRecord]
	// failing counts the watches whose last reading failed.
	failing atomic.Int32

	lookedUp   *digest.Cache[lookup]
	lookups    singleflight.Group
	lookupRate *rate.Limiter
}

// NewAuthority returns an Authority that calls changed after each change of
// the keys, the tokens or the revocations.
func NewAuthority(store state.Store, logger *slog.Logger, changed func()) *Authority {
	return &Authority{
		store:      store,
		logger:     logger,
		changed:    changed,
		keys:       keyring.NewHolder(store, logger),
		lookedUp:   digest.NewCache[lookup](lookupCacheSize),
		lookupRate: rate.NewLimiter(lookupsPerSecond, lookupBurst),
	}
}

// Ready reports whether the keys, tokens and revocations have been read.
func (a *Authority) Ready() bool {
	return a.keys.Ring(keyring.ClientCA) != nil && a.tokens.Load() != nil && a.revoked.Load() != nil
}

// Current reports whether changes in the store are reaching this process.
func (a *Authority) Current() bool { return a.Ready() && a.failing.Load() == 0 && a.keys.Current() }

// Revoked reports whether id is revoked. Until that is known, everybody is.
func (a *Authority) Revoked(id *authn.Identity) bool {
	revoked := a.revoked.Load()
	return revoked == nil || revoked.Covers(id)
}

// Run follows the store until ctx ends. It waits out an outage, but returns an
// error if the state is unusable from the start. Later faults leave the last
// good reading in force.
func (a *Authority) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return Await(ctx, a.logger, a.openKeys) })
	group.Go(func() error {
		return follow(ctx, a, tokensPrefix, func(records []tokenRecord) error {
			tokens := make(map[string]*storedToken, len(records))
			for _, r := range records {
				tokens[r.ID] = newStoredToken(r)
			}
			a.tokens.Store(&tokens)
			return nil
		})
	})
	group.Go(func() error {
		return follow(ctx, a, revocationsPrefix, func(records []Revocation) error { return a.installRevocations(ctx, records) })
	})
	group.Go(func() error {
		a.followEnrollments(ctx)
		return nil
	})
	group.Go(func() error {
		a.keys.Run(ctx)
		return nil
	})
	return group.Wait()
}

// installRevocations lifts one only while the store still has this process's
// signing key, or one that it was rotated to. A directory that was made anew, or
// a namespace that is being deleted, also reads as having no revocations.
func (a *Authority) installRevocations(ctx context.Context, records []Revocation) error {
	next := NewRevoked(records)
	if before := a.revoked.Load(); before != nil && a.keys.Ring(keyring.SigningKey) != nil {
		both := maps.Clone(next)
		maps.Copy(both, *before)
		someLifted := len(both) > len(next)
		if someLifted {
			a.revoked.Store(&both)
			_, err := a.keys.Reread(ctx, keyring.SigningKey)
			if errors.Is(err, keyring.ErrReplaced) {
				return fmt.Errorf("%w, so its former revocations hold until a restart; restore it from a backup", err)
			}
			if err != nil {
				return fmt.Errorf("confirm that revocations were lifted: %w; they hold until the next revoke, unrevoke or restart", err)
			}
		}
	}
	a.revoked.Store(&next)
	return nil
}

func follow[T record](ctx context.Context, a *Authority, prefix string, install func([]T) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		loaded, failing bool
		fatal           error
	)
	a.store.Watch(ctx, prefix, func(values map[string][]byte, err error) {
		var records []T
		if err == nil {
			records, err = decodeAll[T](values)
		}
		if err == nil && ctx.Err() == nil {
			loaded = true
			err = install(records)
			defer a.changed()
		}
		switch {
		case ctx.Err() != nil:
		case err == nil:
			if failing {
				a.failing.Add(-1)
				a.logger.Info("the state can be read again", "records", prefix)
			}
			failing = false
		case !loaded && errors.Is(err, state.ErrUnusable):
			fatal = err
			stop()
		default:
			if !failing {
				a.failing.Add(1)
			}
			failing = true
			a.logger.Error("cannot read the state; changes to it take effect once it can be read", "records", prefix, "error", err)
		}
	})
	return fatal
}

// Await calls read until it succeeds, ctx ends or it finds the state unusable,
// and returns an error only for the last of these.
func Await(ctx context.Context, logger *slog.Logger, read func(context.Context) error) error {
	for logged := false; ; logged = true {
		attempt, cancel := context.WithTimeout(ctx, 30*time.Second)
		err := read(attempt)
		cancel()
		if err == nil || errors.Is(err, state.ErrUnusable) {
			return err
		}
		if !logged && ctx.Err() == nil {
			logger.Warn("waiting for the state store", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

func refuse(reason authn.Reason, format string, args ...any) *authn.Error {
	return &authn.Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func storeUnavailable(cause error) *authn.Error {
	return &authn.Error{Reason: authn.ReasonUnavailable, Message: "Gatehouse cannot use its state store now; try again later", Cause: cause}
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
