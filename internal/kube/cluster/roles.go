package cluster

import (
	"context"
	"fmt"
	"log/slog"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/internal/kube"
)

// Roles maps the names of ClusterRoles to their rules.
type Roles = map[string][]rbacv1.PolicyRule

func clusterRoles(client *kube.Client) kube.Collection[*rbacv1.ClusterRole] {
	return kube.Collection[*rbacv1.ClusterRole]{Client: client, Path: "/apis/rbac.authorization.k8s.io/v1/clusterroles"}
}

// ReadRoles returns the cluster's ClusterRoles.
func ReadRoles(ctx context.Context, client *kube.Client) (Roles, error) {
	list, _, err := clusterRoles(client).List(ctx)
	if err != nil {
		return nil, rolesError("list", err)
	}
	roles := Roles{}
	for _, role := range list {
		roles[role.Name] = role.Rules
	}
	return roles, nil
}

// WatchRoles calls changed with the ClusterRoles, at first and after each
// change, until ctx ends. While the apiserver is down it keeps trying, and the
// last call stands.
func WatchRoles(ctx context.Context, client *kube.Client, logger *slog.Logger, changed func(Roles)) {
	rulesOf := func(role *rbacv1.ClusterRole) ([]rbacv1.PolicyRule, error) { return role.Rules, nil }
	reported := ""
	kube.Follow(ctx, clusterRoles(client), rulesOf, func(roles Roles, err error) {
		switch {
		case err == nil:
			reported = ""
			changed(roles)
		case err.Error() != reported:
			reported = err.Error()
			logger.Warn("cannot follow the cluster's ClusterRoles; trying again", "error", rolesError("read", err))
		}
	})
}

func rolesError(action string, err error) error {
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("%s ClusterRoles: %w; run `gatehouse apply` for this credential", action, err)
	}
	return fmt.Errorf("%s ClusterRoles: %w", action, err)
}
