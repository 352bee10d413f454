package manifest

import (
	"context"
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
)

// Drift lists how the installed ClusterRoles differ from those that a
// configuration needs. They are all that Gatehouse's own credential may read,
// but one of them carries a digest of the other objects as they were applied.
//
// If spec names no instance, one may still have been given by flag, so the
// instance that is returned is whichever matches best.
func Drift(ctx context.Context, client *kube.Client, spec config.GatewaySpec, policy *authz.Policy) (instance string, differences []string, err error) {
	installed, err := List(ctx, client, authz.InstanceLabel, "/apis/rbac.authorization.k8s.io/v1/clusterroles")
	if err != nil {
		return "", nil, err
	}
	options := Options(spec)
	wanted, err := clusterRoles(policy, options)
	if err != nil {
		return "", nil, err
	}
	instance, differences = options.Instance, compare(options.Instance, wanted, installed)
	if spec.RBAC.Instance != "" {
		return instance, differences, nil
	}
	rules := wanted["ClusterRole "+OwnName(instance)].Object["rules"]
	for _, role := range installed {
		other := role.GetLabels()[authz.InstanceLabel]
		sameCredential := role.GetName() == OwnName(other) && equality.Semantic.DeepEqual(role.Object["rules"], rules)
		if len(differences) == 0 || !sameCredential {
			continue
		}
		options.Instance = other
		wanted, err = clusterRoles(policy, options)
		if err != nil {
			return "", nil, err
		}
		if found := compare(other, wanted, installed); len(found) <= len(differences) {
			instance, differences = other, found
		}
	}
	return instance, differences, nil
}

func clusterRoles(policy *authz.Policy, options authz.ManifestOptions) (map[string]*object, error) {
	roles := map[string]*object{}
	for _, typed := range policy.Manifests(options) {
		if _, ok := typed.(*rbacv1.ClusterRole); ok {
			role, err := Untyped(typed)
			if err != nil {
				return nil, err
			}
			roles[Describe(role)] = role
		}
	}
	return roles, nil
}

func compare(instance string, wanted, installed map[string]*object) (differences []string) {
	if installed["ClusterRole "+OwnName(instance)] == nil {
		differences = append(differences, "the instance "+instance+" is not installed")
	}
	for _, name := range slices.Sorted(maps.Keys(wanted)) {
		if installed[name] == nil {
			differences = append(differences, name+" is missing")
		} else if _, changed := Updated(installed[name], wanted[name]); changed {
			differences = append(differences, name+" is stale")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(installed)) {
		if wanted[name] == nil && installed[name].GetLabels()[authz.InstanceLabel] == instance {
			differences = append(differences, name+" is no longer needed")
		}
	}
	return differences
}
