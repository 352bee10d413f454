package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

const (
	runApply        = "run `gatehouse apply --kubeconfig ADMIN`"
	aggregationHint = "aggregated roles get their rules from kube-controller-manager"
)

func (d doctor) rbac(ctx context.Context, connection *rest.Config) {
	if err := d.checkRBAC(ctx, connection); apierrors.IsForbidden(err) {
		d.failf("rbac", d.bind(), "Gatehouse's RBAC is missing: %v", err)
	} else if err != nil {
		d.failf("rbac", "check the apiserver's health and try again", "%v", err)
	}
}

func (d doctor) checkRBAC(ctx context.Context, connection *rest.Config) error {
	client, err := kube.ForConfig(connection)
	if err != nil {
		return err
	}
	instance, differences, err := manifest.Drift(ctx, client, d.spec, d.cfg.Policy)
	if err != nil {
		return err
	}
	if broad, err := allowed(ctx, client, authorizationv1.ResourceAttributes{Verb: "list", Resource: "secrets"}); err != nil {
		return err
	} else if broad {
		d.report(Finding{Warning, "credential", "Gatehouse's credential can read every Secret, which it never needs", "give it one of its own, as `gatehouse init` does"})
	}
	roles, err := cluster.ReadRoles(ctx, client)
	if err != nil {
		return err
	}
	for _, name := range d.policy.ClusterRoles() {
		if len(roles[name]) == 0 && name != d.watcherRole() {
			d.failf("rbac", "create it, or correct the profile; "+aggregationHint, "the ClusterRole %s, which a profile names, is missing or has no rules", name)
		}
	}
	d.adminSecrets(roles)
	if role := d.watcherRole(); role != "" {
		if err := d.checkWatcher(ctx, connection, client, roles[role]); err != nil {
			return err
		}
	}
	if len(differences) == 0 {
		differences, err = d.tryBindings(ctx, connection, roles)
		if err != nil {
			return err
		}
	}
	if len(differences) > 0 {
		const shown = 5
		text := strings.Join(differences[:min(shown, len(differences))], "; ")
		if len(differences) > shown {
			text += fmt.Sprintf("; and %d more", len(differences)-shown)
		}
		remedy := d.install()
		if d.policy.NeedsNamespaces() {
			remedy += ", and see that `gatehouse controller` is running"
		}
		d.failf("rbac", remedy, "the installed RBAC does not match the configuration: %s", text)
		return nil
	}
	d.okf("rbac", "the instance %s matches the configuration", instance)
	return nil
}

// tryBindings finds RoleBindings that were deleted by hand. Gatehouse may not
// read them, so it asks, as each tenant, about one thing that each one gives.
func (d doctor) tryBindings(ctx context.Context, connection *rest.Config, clusterRoles map[string][]rbacv1.PolicyRule) ([]string, error) {
	objects := d.policy.Manifests(authz.ManifestOptions{})
	lost := make([]string, len(objects))
	roles := map[string][]rbacv1.PolicyRule{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for i, object := range objects {
		if role, ok := object.(*rbacv1.Role); ok {
			roles[role.Namespace+"/"+role.Name] = role.Rules
		}
		// A binding without a group is Gatehouse's own, and no tenant's.
		binding, ok := object.(*rbacv1.RoleBinding)
		if !ok || binding.Subjects[0].Kind != rbacv1.GroupKind {
			continue
		}
		rules := clusterRoles[binding.RoleRef.Name]
		if binding.RoleRef.Kind == "Role" {
			rules = roles[binding.Namespace+"/"+binding.RoleRef.Name]
		}
		first := slices.IndexFunc(rules, func(r rbacv1.PolicyRule) bool { return len(r.Resources) > 0 })
		if first < 0 {
			continue
		}
		group.Go(func() error {
			ok, err := gives(ctx, connection, binding, rules[first])
			if !ok {
				lost[i] = fmt.Sprintf("%s is not bound in the namespace %s", binding.Subjects[0].Name, binding.Namespace)
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(lost, func(text string) bool { return text == "" }), err
}

func gives(ctx context.Context, connection *rest.Config, binding *rbacv1.RoleBinding, rule rbacv1.PolicyRule) (bool, error) {
	group := binding.Subjects[0].Name
	tenant := rest.ImpersonationConfig{UserName: rbacname.UserOfGrantGroup(group), Groups: []string{group}}
	given, err := allowedAs(ctx, connection, tenant, questionFor(rule, binding.Namespace))
	if apierrors.IsForbidden(err) {
		return false, nil // Gatehouse may not even impersonate the tenant yet
	}
	return given, err
}

// questionFor asks about the first thing that a rule for resources gives.
func questionFor(rule rbacv1.PolicyRule, namespace string) authorizationv1.ResourceAttributes {
	question := authorizationv1.ResourceAttributes{Namespace: namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
	question.Resource, question.Subresource, _ = strings.Cut(rule.Resources[0], "/")
	if len(rule.ResourceNames) > 0 {
		question.Name = rule.ResourceNames[0]
	}
	return question
}

func allowedAs(ctx context.Context, connection *rest.Config, who rest.ImpersonationConfig, question authorizationv1.ResourceAttributes) (bool, error) {
	impersonating := rest.CopyConfig(connection)
	impersonating.Impersonate = who
	client, err := kube.ForConfig(impersonating)
	if err != nil {
		return false, err
	}
	return allowed(ctx, client, question)
}

func allowed(ctx context.Context, client *kube.Client, question authorizationv1.ResourceAttributes) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	review, err := kube.Create(ctx, client, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authorization.k8s.io/v1", Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &question},
	})
	return err == nil && review.Status.Allowed, err
}
