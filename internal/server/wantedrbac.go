package server

import (
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
)

// wantedRBAC holds the rules that a policy's bindings give each subject.
type wantedRBAC map[boundSubject][]rbacv1.PolicyRule

type boundSubject struct{ kind, name, namespace string }

func newWantedRBAC(policy *authz.Policy, installed cluster.Roles) wantedRBAC {
	type roleKey struct{ namespace, name string }
	roles := map[roleKey][]rbacv1.PolicyRule{}
	for name, rules := range installed {
		roles[roleKey{"", name}] = rules
	}
	wanted := wantedRBAC{}
	bind := func(namespace string, ref rbacv1.RoleRef, subjects []rbacv1.Subject) {
		role := roleKey{namespace, ref.Name}
		if ref.Kind == "ClusterRole" {
			role.namespace = ""
		}
		for _, subject := range subjects {
			key := boundSubject{subject.Kind, subject.Name, namespace}
			wanted[key] = append(wanted[key], roles[role]...)
		}
	}
	// Each role comes before its binding.
	for _, object := range policy.Manifests(authz.ManifestOptions{}) {
		switch o := object.(type) {
		case *rbacv1.Role:
			roles[roleKey{o.Namespace, o.Name}] = o.Rules
		case *rbacv1.ClusterRole:
			roles[roleKey{"", o.Name}] = o.Rules
		case *rbacv1.RoleBinding:
			bind(o.Namespace, o.RoleRef, o.Subjects)
		case *rbacv1.ClusterRoleBinding:
			bind("", o.RoleRef, o.Subjects)
		}
	}
	return wanted
}

func (w wantedRBAC) rules(p place) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	for namespace := range sets.New("", p.namespace) {
		rules = append(rules, w[boundSubject{rbacv1.UserKind, p.as.User, namespace}]...)
		for _, group := range p.as.Groups {
			rules = append(rules, w[boundSubject{rbacv1.GroupKind, group, namespace}]...)
		}
	}
	return rules
}
