package install

import (
	"cmp"
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// boundIdentities returns the identities that an instance's RBAC now lets act as
// Gatehouse, which are none if it is not installed.
func boundIdentities(ctx context.Context, client *kube.Client, instance string) ([]config.RBAC, error) {
	binding, err := kube.Get[rbacv1.ClusterRoleBinding](ctx, client, rbacAPI+"/clusterrolebindings/"+manifest.OwnName(instance), nil)
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the installed RBAC: %w", err)
	}
	var bound []config.RBAC
	for _, s := range binding.Subjects {
		switch s.Kind {
		case rbacv1.ServiceAccountKind:
			bound = append(bound, config.RBAC{Instance: instance, ServiceAccount: s.Namespace + "/" + s.Name})
		case rbacv1.UserKind:
			bound = append(bound, config.RBAC{Instance: instance, User: s.Name})
		}
	}
	return bound, nil
}

// Identity words the user or the service account in names for people.
func Identity(names config.RBAC) string {
	if names.ServiceAccount != "" {
		return "the service account " + names.ServiceAccount
	}
	return "the user " + manifest.Subject(names).Name
}

// chooseIdentity decides whom to bind. Only a flag may unbind an identity,
// since that locks out the Gatehouse that uses it.
func chooseIdentity(intent Intent, bound []config.RBAC, warn func(string)) (config.RBAC, error) {
	names := intent.RBAC
	if len(bound) > 0 && names.User == "" && names.ServiceAccount == "" {
		names.User, names.ServiceAccount = bound[0].User, bound[0].ServiceAccount
	}
	if intent.Workload != nil && names.User == "" && names.ServiceAccount == "" {
		names, _ = intent.Workload.Target.Identity(names)
	}
	for _, other := range bound {
		was, now := Identity(other), Identity(names)
		switch {
		case was == now:
		case intent.Rebind:
			warn(fmt.Sprintf("%s takes the place of %s, which loses its access", now, was))
		default:
			return names, fmt.Errorf("the instance %s is bound to %s, which would lose its access to %s; choose one with `gatehouse apply --user` or `--service-account`, and make the Gateway's rbac keys agree",
				cmp.Or(names.Instance, defaults.Instance), was, now)
		}
	}
	return names, nil
}
