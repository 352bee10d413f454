package manifest

import (
	"cmp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

// Options describes the installation that a Gateway asks for.
func Options(spec config.GatewaySpec) authz.ManifestOptions {
	options := authz.ManifestOptions{
		Instance:          cmp.Or(spec.RBAC.Instance, defaults.Instance),
		Subject:           Subject(spec.RBAC),
		ConcurrencyShares: int32(spec.RBAC.ConcurrencyShares),
		TokenReviews:      slices.ContainsFunc(spec.Sources, func(s config.Source) bool { return s.ServiceAccounts != nil }),
	}
	if spec.StateIsUpstream() {
		options.StateNamespace = spec.State.Namespace
	}
	return options
}

// Subject is Gatehouse's own credential, as a binding names it.
func Subject(names config.RBAC) rbacv1.Subject {
	if namespace, name, ok := strings.Cut(names.ServiceAccount, "/"); ok {
		return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}
	}
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: cmp.Or(names.User, defaults.UpstreamUser)}
}

// OwnName is that of the ClusterRole, and its binding, for Gatehouse's credential.
func OwnName(instance string) string {
	return rbacname.Instance(cmp.Or(instance, defaults.Instance)).Proxy()
}
