package server

import (
	"context"
	"time"

	"gatehouse.dev/gatehouse/internal/server/serving"
)

// unready returns what the server waits for, or nothing once it is ready.
func (s *server) unready() string {
	switch {
	case s.draining.Load():
		return "shutting down"
	case s.stateLost.Load():
		return "the state is lost; restore it from a backup, or see `gatehouse state reset --help`"
	case !serving.Ready(s.certificate):
		return "waiting for the serving certificate"
	case !s.sources.Ready(), !s.keyShared.Load():
		return "waiting for the keys, tokens and revocations in the state store"
	case s.policies.inForce.Load() == nil:
		return "waiting for the cluster's Guards and other resources"
	case !s.proxy.Ready():
		return "waiting for the ClusterRoles from the apiserver"
	}
	return ""
}

// announceReady tells someone at a terminal what /readyz would.
func (s *server) announceReady(ctx context.Context) {
	remind := time.Now().Add(5 * time.Second)
	for reason := s.unready(); reason != ""; reason = s.unready() {
		if time.Now().After(remind) {
			s.Logger.Warn("not ready yet", "reason", reason)
			remind = time.Now().Add(time.Minute)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
	s.Logger.Info("ready")
}
