package server

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/internal/admin/install"
)

// watchDrift compares the installed RBAC with the configuration after each
// reload and every minute, and more often while they differ.
func (s *server) watchDrift(ctx context.Context) {
	const timeout = 30 * time.Second
	drifted, wait := false, time.Minute
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.reconfigured:
		case <-time.After(wait):
		}
		current := s.current.Load()
		attempt, cancel := context.WithTimeout(ctx, timeout)
		_, differences, err := install.Drift(attempt, s.kube, current.spec, current.policy)
		cancel()
		wait = 10 * time.Second
		if apierrors.IsForbidden(err) {
			differences = []string{"Gatehouse's credential may not read ClusterRoles"}
		} else if err != nil {
			continue // an outage says nothing about drift
		}
		switch {
		case len(differences) > 0 && !drifted:
			s.Logger.Warn("the installed RBAC does not match the configuration; run `gatehouse apply`", "differences", differences)
		case len(differences) == 0 && drifted:
			s.Logger.Info("the installed RBAC matches the configuration again")
		}
		if drifted = len(differences) > 0; !drifted {
			wait = time.Minute
		}
		setFlag(s.metrics.drift, drifted)
	}
}
