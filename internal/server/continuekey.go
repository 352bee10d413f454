package server

import (
	"context"
	"log/slog"

	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/proxy"
)

const continueKeyName = "keys/continue"

// shareContinueKey gives the proxy the key of all replicas, so that a merged
// list can go on at another one, or after a restart. Until the store answers,
// the proxy uses a key of its own.
func (s *server) shareContinueKey(ctx context.Context) error {
	quiet := slog.New(slog.DiscardHandler) // the sources log the store's outage
	return credentials.Await(ctx, quiet, func(ctx context.Context) error {
		key, err := state.SharedKey(ctx, s.store, continueKeyName)
		if err == nil {
			s.configure(func(settings *proxy.Settings) { settings.ContinueKey = key })
			s.keyShared.Store(true)
		}
		return err
	})
}

// configure changes the proxy's settings, which reloads and the key share.
func (s *server) configure(change func(*proxy.Settings)) {
	s.settingsMu.Lock()
	defer s.settingsMu.Unlock()
	change(&s.settings)
	// Until then the proxy answers that it is starting.
	if s.settings.Policy != nil {
		s.proxy.Configure(s.settings)
	}
}
