package server

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

const (
	driftInterval = time.Minute
	// driftedInterval holds while there is a difference or no answer. It is also
	// how often tenants' refused requests can bring a comparison forward.
	driftedInterval = 10 * time.Second
	driftTimeout    = 30 * time.Second
)

// watchDrift compares the installed RBAC with the configuration after each
// reload, when the apiserver refuses a tenant, and at an interval.
func (s *server) watchDrift(ctx context.Context) {
	drifted, wait := false, driftInterval
	var lastRefusal time.Time
	for {
		refused := s.backend.refusals.noted
		if time.Since(lastRefusal) < driftedInterval {
			refused, wait = nil, driftedInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-s.reconfigured:
		case <-refused:
			lastRefusal = time.Now()
		case <-time.After(wait):
		}
		differences, err := s.backend.findDrift(ctx, s.current.Load(), s.policies.inForce.Load())
		wait = driftedInterval
		if err != nil {
			continue // an outage says nothing about drift
		}
		switch {
		case len(differences) > 0 && !drifted:
			s.Logger.Warn("the installed RBAC does not match the configuration; run `gatehouse apply`, or see to the controller", "differences", differences)
		case len(differences) == 0 && drifted:
			s.Logger.Info("the installed RBAC matches the configuration again")
		}
		drifted = len(differences) > 0
		if !drifted {
			wait = driftInterval
		}
		setFlag(s.metrics.drift, drifted)
	}
}

// findDrift compares the files' RBAC with the cluster's, and asks about the refusals of any tenant in force.
func (b *backend) findDrift(ctx context.Context, current *snapshot, inForce *authz.Policy) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, driftTimeout)
	defer cancel()
	_, differences, err := manifest.Drift(ctx, b.client, current.spec, current.policy)
	if apierrors.IsForbidden(err) {
		return []string{"Gatehouse's credential may not read ClusterRoles"}, nil
	}
	if err != nil || len(differences) > 0 {
		return differences, err
	}
	differences, err = b.refusals.confirm(ctx, b.client, cmp.Or(inForce, current.policy))
	if len(differences) > 0 {
		return differences, nil
	}
	return nil, err
}
