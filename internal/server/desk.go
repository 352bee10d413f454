package server

import (
	"context"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/access"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// openDesk needs the sources, the endpoints and the proxy.
func (s *server) openDesk() {
	s.desk = access.New(access.Options{
		Store: s.store, Logger: s.Logger, Publish: s.proxy.SetApprovals,
		// Until the revocations have been read everybody counts as revoked, which must end nothing.
		Revoked: func(id *authn.Identity) bool { return s.sources.Ready() && s.sources.Revoked(id) },
		Current: func() (*authz.Policy, *config.GatewaySpec) {
			policy := s.policies.inForce.Load()
			if policy != nil {
				policy = policy.Everywhere()
			}
			return s.policies.withStaleness(policy), &s.current.Load().spec
		},
	})
	s.endpoints.ServeAccess(s.desk)
}

// runSources reads the approvals first. Nobody is authenticated until then, so
// a restart never refuses an approved caller, which clients would take as final.
func (s *server) runSources(ctx context.Context) error {
	if err := credentials.Await(ctx, s.Logger, s.desk.Load); err != nil {
		return err
	}
	return s.sources.Run(ctx)
}
