package sources

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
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
	reviews   *prometheus.CounterVec
	sightings *credentials.Sightings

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
		sightings: credentials.NewSightings(options.Store, options.Logger),
		activated: make(chan struct{}, 1),
	}
	m.registerMetrics()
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
	select {
	case m.activated <- struct{}{}:
	default:
	}
}

// Active returns the Set in force, or nil before the first Activate.
func (m *Manager) Active() *Set { return m.active.Load() }

// HelpURL returns the helpURL in force.
func (m *Manager) HelpURL() string { return cmp.Or(m.active.Load(), &Set{}).spec.HelpURL }

// Authority issues Gatehouse's own credentials.
func (m *Manager) Authority() *credentials.Authority { return m.authority }

// NoteCaller remembers a caller that no Set has authenticated, for `revoke`.
func (m *Manager) NoteCaller(id *authn.Identity) { m.sightings.Note(id) }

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
