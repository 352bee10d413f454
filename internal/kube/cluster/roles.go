package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/internal/kube"
)

const (
	retryInterval = time.Second
	readTimeout   = 30 * time.Second
)

// Roles maps the names of ClusterRoles to their rules.
type Roles = map[string][]rbacv1.PolicyRule

// ReadRoles returns the cluster's ClusterRoles.
func ReadRoles(ctx context.Context, client *kube.Client) (Roles, error) {
	roles, _, err := listRoles(ctx, client)
	return roles, err
}

func listRoles(ctx context.Context, client *kube.Client) (Roles, string, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	list, err := kube.Get[rbacv1.ClusterRoleList](ctx, client, "/apis/rbac.authorization.k8s.io/v1/clusterroles", nil)
	if apierrors.IsForbidden(err) {
		return nil, "", fmt.Errorf("list ClusterRoles: %w; run `gatehouse apply` for this credential", err)
	} else if err != nil {
		return nil, "", fmt.Errorf("list ClusterRoles: %w", err)
	}
	roles := Roles{}
	for _, role := range list.Items {
		roles[role.Name] = role.Rules
	}
	return roles, list.ResourceVersion, nil
}

// WatchRoles calls changed with the ClusterRoles, at first and after each
// change, until ctx ends. While the apiserver is down it keeps trying, and the
// last call stands.
func WatchRoles(ctx context.Context, client *kube.Client, logger *slog.Logger, changed func(Roles)) {
	reported := ""
	for {
		err := followRoles(ctx, client, func(roles Roles) {
			reported = ""
			changed(roles)
		})
		if err != nil && ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			logger.Warn("cannot follow the cluster's ClusterRoles; trying again", "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryInterval):
		}
	}
}

func followRoles(ctx context.Context, client *kube.Client, changed func(Roles)) error {
	roles, version, err := listRoles(ctx, client)
	if err != nil {
		return err
	}
	changed(roles)
	watcher, err := client.Dynamic.Resource(rbacv1.SchemeGroupVersion.WithResource("clusterroles")).Watch(ctx, metav1.ListOptions{ResourceVersion: version})
	if err != nil {
		return fmt.Errorf("watch ClusterRoles: %w", err)
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		object, ok := event.Object.(*unstructured.Unstructured)
		if !ok || event.Type == watch.Error {
			return fmt.Errorf("watch ClusterRoles: %w", apierrors.FromObject(event.Object))
		}
		var role rbacv1.ClusterRole
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &role); err != nil {
			return fmt.Errorf("decode ClusterRole %q: %w", object.GetName(), err)
		}
		roles = maps.Clone(roles)
		if roles[role.Name] = role.Rules; event.Type == watch.Deleted {
			delete(roles, role.Name)
		}
		changed(roles)
	}
	return nil
}
