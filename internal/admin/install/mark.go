package install

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
	"gatehouse.dev/gatehouse/internal/state"
)

// markObject carries no instance label, so that nothing prunes it.
func markObject(stateNamespace string) *object {
	mark := &object{}
	mark.SetGroupVersionKind(coordinationv1.SchemeGroupVersion.WithKind("Lease"))
	mark.SetNamespace(state.MarkNamespace)
	mark.SetName(state.MarkName(stateNamespace))
	return mark
}

// markRBAC lets Gatehouse's credential read and set that one Lease.
func markRBAC(options authz.ManifestOptions) []authz.Object {
	version := rbacv1.SchemeGroupVersion.String()
	instance := rbacname.Instance(options.Instance)
	meta := metav1.ObjectMeta{
		Namespace: state.MarkNamespace,
		Name:      instance.StateMark(),
		Labels:    instance.Labels(),
	}
	role := &rbacv1.Role{
		TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: "Role"},
		ObjectMeta: meta,
		Rules: []rbacv1.PolicyRule{{
			APIGroups:     []string{coordinationv1.GroupName},
			Resources:     []string{"leases"},
			ResourceNames: []string{state.MarkName(options.StateNamespace)},
			Verbs:         []string{"get", "update"},
		}},
	}
	binding := &rbacv1.RoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: "RoleBinding"},
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{options.Subject},
	}
	return []authz.Object{role, binding}
}
