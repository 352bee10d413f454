package install

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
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
	instance := rbacname.Instance(options.Instance)
	meta := metav1.ObjectMeta{Namespace: state.MarkNamespace, Name: instance.StateMark(), Labels: instance.Labels()}
	return leaseRBAC(meta, options.Subject, state.MarkName(options.StateNamespace), "update")
}

// probeRBAC lets it ask whether the controller is there.
func probeRBAC(options authz.ManifestOptions) []authz.Object {
	instance := rbacname.Instance(options.Instance).Live()
	meta := metav1.ObjectMeta{Namespace: nsmark.ProbeNamespace, Name: instance.ControllerProbe(), Labels: instance.Labels()}
	return leaseRBAC(meta, options.Subject, probeName(options.Subject), "patch")
}

// ProbeName is that of the Lease on which the controller answers `serve`.
func (p *Plan) ProbeName() string { return probeName(p.options.Subject) }

func probeName(subject rbacv1.Subject) string {
	if subject.Kind == rbacv1.ServiceAccountKind {
		return nsmark.ProbeName("system:serviceaccount:" + subject.Namespace + ":" + subject.Name)
	}
	return nsmark.ProbeName(subject.Name)
}

func leaseRBAC(meta metav1.ObjectMeta, subject rbacv1.Subject, lease, writeVerb string) []authz.Object {
	version := rbacv1.SchemeGroupVersion.String()
	role := &rbacv1.Role{
		TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: "Role"},
		ObjectMeta: meta,
		Rules: []rbacv1.PolicyRule{{
			APIGroups:     []string{coordinationv1.GroupName},
			Resources:     []string{"leases"},
			ResourceNames: []string{lease},
			Verbs:         []string{"get", writeVerb},
		}},
	}
	binding := &rbacv1.RoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: version, Kind: "RoleBinding"},
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		Subjects:   []rbacv1.Subject{subject},
	}
	return []authz.Object{role, binding}
}
