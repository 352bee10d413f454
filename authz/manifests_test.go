package authz

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	rbacv1 "k8s.io/api/rbac/v1"
)

// rbacOf lists each role's rules and each binding, one to a line.
func rbacOf(t *testing.T, p *Policy) (lines []string) {
	rules := func(o Object, rules []rbacv1.PolicyRule) {
		for _, r := range rules {
			lines = append(lines, fmt.Sprintf("%s/%s: %v %v %v", o.GetNamespace(), o.GetName(), r.Verbs, r.Resources, r.ResourceNames))
		}
	}
	binding := func(o Object, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
		for _, s := range subjects {
			lines = append(lines, fmt.Sprintf("%s/%s binds %s to %s", o.GetNamespace(), o.GetName(), role.Name, s.Name))
		}
	}
	for _, object := range p.Manifests(ManifestOptions{Instance: "g", Subject: rbacv1.Subject{Kind: "User", Name: "me"}}) {
		if object.GetLabels()[InstanceLabel] != "g" {
			t.Errorf("%s would never be pruned", object.GetName())
		}
		switch o := object.(type) {
		case *rbacv1.ClusterRole:
			rules(o, o.Rules)
		case *rbacv1.Role:
			rules(o, o.Rules)
		case *rbacv1.ClusterRoleBinding:
			binding(o, o.RoleRef, o.Subjects)
		case *rbacv1.RoleBinding:
			binding(o, o.RoleRef, o.Subjects)
		}
	}
	return lines
}

func TestWithoutTenantsNobodyCanBeImpersonated(t *testing.T) {
	want := []string{"/g:proxy: [get list watch] [clusterroles] []", "/g:proxy binds g:proxy to me"}
	if diff := cmp.Diff(want, rbacOf(t, policyOf(t, doc("Tenant", "empty", "{namespaces: [a]}")))); diff != "" {
		t.Error(diff)
	}
}

func TestManifestsGrantTheLeastThatServesThePolicy(t *testing.T) {
	p := policyOf(t, doc("Tenant", "a", `{namespaces: [n], params: {c: x}, members: [{source: s, user: u, profile: edit}, {source: s, user: v, profile: p}]}`)+
		doc("Profile", "p", `{rules: [
  {apiGroups: [""], resources: [configmaps], verbs: [create, deletecollection], names: ["${c}"]},
  {apiGroups: [""], resources: [pods], verbs: [watch]},
  {apiGroups: [apps], resources: [deployments/scale], verbs: [patch], namespaces: [other]},
  {apiGroups: [""], resources: [nodes], verbs: [get], names: ["${c}"], clusterScoped: true}]}`))
	want := []string{
		"/g:proxy: [impersonate] [users] [gatehouse:tenant:a]",
		"/g:proxy: [impersonate] [groups] [gatehouse:profile:edit gatehouse:profile:p gatehouse:tenant:a:edit gatehouse:tenant:a:p]",
		"/g:proxy: [impersonate] [userextras/gatehouse.dev/user] []",
		"/g:proxy: [get list watch] [clusterroles] []",
		"/g:profile:edit: [list watch] [namespaces] []",
		"/g:profile:edit binds g:profile:edit to gatehouse:profile:edit",
		"/g:profile:p: [list watch] [namespaces] []",
		"/g:profile:p: [get] [nodes] []",
		"/g:profile:p binds g:profile:p to gatehouse:profile:p",
		"n/g:tenant:a:edit:clusterrole:edit binds edit to gatehouse:tenant:a:edit",
		"n/g:tenant:a:p: [create] [configmaps] []",
		"n/g:tenant:a:p: [create delete deletecollection get list] [configmaps] [x]",
		"n/g:tenant:a:p: [list watch] [pods] []",
		"n/g:tenant:a:p: [get] [namespaces] []",
		"n/g:tenant:a:p binds g:tenant:a:p to gatehouse:tenant:a:p",
		"other/g:tenant:a:p: [get patch] [deployments/scale] []",
		"other/g:tenant:a:p: [get] [deployments] []",
		"other/g:tenant:a:p binds g:tenant:a:p to gatehouse:tenant:a:p",
		"/g:apiservices: [get] [apiservices] []",
		"/g:apiservices binds g:apiservices to gatehouse:profile:edit",
		"/g:apiservices binds g:apiservices to gatehouse:profile:p",
		"/g:proxy binds g:proxy to me",
	}
	if diff := cmp.Diff(want, rbacOf(t, p)); diff != "" {
		t.Error(diff)
	}
	// What was added for Gatehouse's own reads is not the caller's.
	id := corpUser("v")
	id.Source = "s"
	for _, request := range []string{"get configmaps n x", "list configmaps n", "list pods n", "get deployments.apps other d", "get apiservices.apiregistration.k8s.io - v1.apps"} {
		if d := p.Decide(id, requestOf(request), noon); d.Verdict != Deny {
			t.Errorf("%s: %s", request, outcomeOf(d))
		}
	}
}
