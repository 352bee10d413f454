package endpoints

import (
	"context"
	"net/http"
	"net/netip"
	"runtime"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/ration"
	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/internal/server/sources"
)

const (
	maxHashWaiters       = 256
	maxWaitersPerNetwork = 64
	familiarSize         = 16384
	maxHashWait          = 20 * time.Second
)

// guessLimiter rations guesses, and the processors that hashing takes from the
// proxy. Only failures count, and unknown users count like known ones.
type guessLimiter struct {
	hashing, waiting chan struct{}

	perUserAtAddress, perAddress, perUser *ration.Limiter
	// familiar holds the addresses at which a user has signed in. They are
	// exempt from perUser, so that guessing from elsewhere locks nobody out.
	familiar *digest.Cache[struct{}]

	mu sync.Mutex
	// waiters counts those in waiting, by network.
	waiters map[string]int
}

func newGuessLimiter() *guessLimiter {
	return &guessLimiter{
		hashing:          make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)),
		waiting:          make(chan struct{}, maxHashWaiters),
		waiters:          map[string]int{},
		perUserAtAddress: ration.NewLimiter(12*time.Second, 5),
		perAddress:       ration.NewLimiter(2*time.Second, 30),
		perUser:          ration.NewLimiter(6*time.Second, 20),
		familiar:         digest.NewCache[struct{}](familiarSize),
	}
}

// check returns the first source and user that one of the logins matches.
func (g *guessLimiter) check(ctx context.Context, files []sources.PasswordSource, logins []login, from netip.Addr) (*sources.PasswordSource, string, error) {
	network := ration.NetworkOf(from)
	if err := g.limit(logins, network); err != nil {
		return nil, "", err
	}
	release, err := g.acquire(ctx, network)
	if err != nil {
		return nil, "", err
	}
	defer release()
	// Again, for the guesses that failed while this one waited.
	if err := g.limit(logins, network); err != nil {
		return nil, "", err
	}

	for _, l := range logins {
		for _, file := range files {
			if file.Matches(l.user, l.password) {
				g.familiar.Add(digest.Of(network+l.user), struct{}{})
				return &file, l.user, nil
			}
		}
	}
	g.perAddress.Charge(network)
	for i, l := range logins {
		if i == 0 || l.user != logins[0].user {
			g.perUserAtAddress.Charge(network + l.user)
			g.perUser.Charge(l.user)
		}
	}
	return nil, "", unauthorized("the user name or the password is wrong")
}

func (g *guessLimiter) limit(logins []login, network string) error {
	wait := g.perAddress.Wait(network)
	for _, l := range logins {
		wait = max(wait, g.perUserAtAddress.Wait(network+l.user))
		if !g.familiar.Contains(digest.Of(network + l.user)) {
			wait = max(wait, g.perUser.Wait(l.user))
		}
	}
	if wait > 0 {
		return tooMany("too many wrong passwords for this user, or from this address", wait)
	}
	return nil
}

func (g *guessLimiter) acquire(ctx context.Context, network string) (release func(), err error) {
	busy := &refusal.Refusal{Code: http.StatusServiceUnavailable, OAuthCode: codeUnavailable, RetryAfter: time.Second,
		Message: "too many passwords are being checked; try again shortly"}
	ahead := g.countWaiter(network, 1)
	defer g.countWaiter(network, -1)
	if ahead >= maxWaitersPerNetwork {
		return nil, busy
	}
	select {
	case g.waiting <- struct{}{}:
		defer func() { <-g.waiting }()
	default:
		return nil, busy
	}
	ctx, cancel := context.WithTimeout(ctx, maxHashWait)
	defer cancel()
	select {
	case g.hashing <- struct{}{}:
		return func() { <-g.hashing }, nil
	case <-ctx.Done():
		return nil, busy
	}
}

// countWaiter changes a network's count of waiters, and returns what it was.
func (g *guessLimiter) countWaiter(network string, change int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	before := g.waiters[network]
	g.waiters[network] += change
	if g.waiters[network] == 0 {
		delete(g.waiters, network)
	}
	return before
}
