package proxy

import (
	"context"
	"errors"
	"net/http"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// startPatience is for how long after a backend's start requests wait for its
// ClusterRoles. Later ones are refused at once, so that none pile up.
const startPatience = 5 * time.Second

var errNoClusters = errors.New("no workload cluster is configured")

// enterCluster moves a request for a workload cluster to that cluster's backend
// and snapshot. A caller without a tenant there starts nothing, and is refused
// by the policy alone, which does not know whether the cluster exists.
func (s *requestState) enterCluster(now time.Time) error {
	name, policy := s.request.cluster, s.snapshot.Policy.In(s.request.cluster)
	var grant *authz.Grant
	if held := policy.Memberships(s.caller.Identity, now); len(held) > 0 {
		grant = held[0].Grant
	} else if offers := policy.OffersTo(s.caller.Identity, now); len(offers) > 0 {
		grant = offers[0].Grant
	}
	if grant == nil {
		req := &s.request.Request
		return errDenied(req, policy.Decide(s.caller.Identity, *req, now).Reason)
	}
	s.countedCluster = name

	b, err := s.proxy.fleet.acquire(name)
	if err != nil {
		return err
	}
	s.leaveCluster()
	s.backend = b
	if err := b.awaitReady(s.ctx, s.proxy.resources.tenants.of(grant), grant.Limits()); err != nil {
		return err
	}
	s.snapshot = b.publisher.snapshot()
	return nil
}

func (s *requestState) leaveCluster() {
	if s.backend != s.proxy.backend {
		s.proxy.fleet.release(s.backend)
		s.backend = s.proxy.backend
	}
}

// awaitReady counts the waiting request among its tenant's that are in flight.
func (b *backend) awaitReady(ctx context.Context, u *usage, limits authz.Limits) error {
	if b.publisher.snapshot().complete {
		return nil
	}
	inFlight := u.inFlight.Add(1)
	defer u.inFlight.Add(-1)
	if inFlight > int64(limits.InFlight) {
		return u.refuse("its limit of %d requests in flight", limits.InFlight, "inFlight")
	}
	ctx, cancel := context.WithDeadline(ctx, b.started.Add(startPatience))
	defer cancel()
	select {
	case <-b.publisher.completed:
		return nil
	case <-ctx.Done():
		return wire.Refuse(http.StatusServiceUnavailable, "Gatehouse cannot reach the cluster %q, or cannot read its ClusterRoles; try again, or an administrator can see why with `gatehouse cluster list`", b.name).Retryable()
	}
}
