package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/ration"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"golang.org/x/time/rate"
)

const (
	collectInterval = time.Hour
	// retention is how long a record is kept after the last stream that its
	// token could have opened. It covers the clocks of replicas, too.
	retention = 24 * time.Hour
)

// Options are what a Manager needs for its whole life.
type Options struct {
	Store state.Store
	// Kube reaches the apiserver that reviews ServiceAccount tokens.
	Kube *kube.Client
	// Logger and Metrics may be nil.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
	// Changed, if set, is called when a caller may have lost access without a
	// reload: tokens or revocations changed, or an issuer withdrew a key. It
	// must not block.
	Changed func()
}

// Manager holds what outlives a reload, and the Set in force.
type Manager struct {
	options   Options
	authority *credentials.Authority
	keys      *keyKeeper
	metrics   *metrics
	passwords *passwordGate
	sightings *credentials.Sightings
	// renewals are rationed by enrollment, and exchanges by user.
	renewals, exchanges *ration.Limiter
	// outageLog spaces the lines that requests can cause.
	outageLog rate.Sometimes

	active    atomic.Pointer[Set]
	activated chan struct{}
}

// New returns a Manager. It needs Run and an activated Set to become ready.
func New(options Options) *Manager {
	options.Logger = cmp.Or(options.Logger, slog.New(slog.DiscardHandler))
	if options.Changed == nil {
		options.Changed = func() {}
	}
	m := &Manager{
		options:   options,
		authority: credentials.NewAuthority(options.Store, options.Logger, options.Changed),
		keys:      newKeyKeeper(options.Store, options.Logger),
		passwords: newPasswordGate(),
		renewals:  ration.NewLimiter(time.Second, 30),
		exchanges: ration.NewLimiter(500*time.Millisecond, 200),
		sightings: credentials.NewSightings(options.Store, options.Logger),
		outageLog: rate.Sometimes{First: 10, Interval: 10 * time.Second},
		activated: make(chan struct{}, 1),
	}
	m.metrics = newMetrics(m)
	return m
}

// Activate puts a Set from Prepare in force.
func (m *Manager) Activate(set *Set) {
	m.active.Store(set)
	m.keys.restore(set)
	for _, s := range set.sources {
		for _, problem := range s.skipped {
			m.options.Logger.Warn("an entry of a source's file is left out", "source", s.Name, "problem", problem.Error())
		}
	}
	m.metrics.forgetAbsent(set)
	select {
	case m.activated <- struct{}{}:
	default:
	}
}

// Ready reports whether callers can be authenticated. Once true it stays so.
func (m *Manager) Ready() bool { return m.authority.Ready() && m.active.Load() != nil }

// Revoked reports, from memory, whether id's user, verified address or credential is revoked.
func (m *Manager) Revoked(id *authn.Identity) bool { return m.authority.Revoked(id) }

// Run follows the store and the issuers, and collects expired records, until
// ctx ends. It returns an error only for state that is damaged, or newer than
// this version, when it starts.
func (m *Manager) Run(ctx context.Context) error {
	// The stored keys come first, so that no ready Manager lacks them.
	if err := credentials.Await(ctx, m.options.Logger, m.keys.load); err != nil {
		return err
	}
	if set := m.active.Load(); set != nil {
		m.keys.restore(set)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return m.authority.Run(ctx) })
	for _, run := range []func(context.Context){m.keys.run, m.sightings.Run, m.runIssuers, m.collect} {
		group.Go(func() error { run(ctx); return nil })
	}
	return group.Wait()
}

// runIssuers runs each issuer for as long as it is in the active Set.
func (m *Manager) runIssuers(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	running := map[*issuer]context.CancelFunc{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.activated:
		}
		set, next := m.active.Load(), map[*issuer]context.CancelFunc{}
		for _, s := range set.sources {
			if s.issuer == nil {
				continue
			}
			next[s.issuer] = running[s.issuer]
			if next[s.issuer] == nil {
				ctx, stop := context.WithCancel(ctx)
				next[s.issuer] = stop
				group.Go(func() { s.issuer.Run(ctx) })
			}
			delete(running, s.issuer)
		}
		for _, stop := range running {
			stop()
		}
		running = next
	}
}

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

// review is an authn.Reviewer.
func (m *Manager) review(ctx context.Context, spec authenticationv1.TokenReviewSpec) (authenticationv1.TokenReviewStatus, error) {
	review, err := kube.Create(ctx, m.options.Kube, "/apis/authentication.k8s.io/v1/tokenreviews", &authenticationv1.TokenReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"},
		Spec:     spec,
	})
	switch {
	case err != nil:
		m.metrics.reviews.WithLabelValues("error").Inc()
		return authenticationv1.TokenReviewStatus{}, fmt.Errorf("review a token: %w; `gatehouse check --live` tries the upstream and its RBAC", err)
	case review.Status.Authenticated:
		m.metrics.reviews.WithLabelValues("authenticated").Inc()
	default:
		m.metrics.reviews.WithLabelValues("refused").Inc()
	}
	return review.Status, nil
}
