package diagnose

import (
	"context"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/state"
)

// manyNamespaces is the most that a tenant has before shared watches are recommended.
const manyNamespaces = 20

// recommendSharedWatches gives a note and no warning, since leaving them off
// is a sound choice: the key widens what Gatehouse's credential can read.
func (d doctor) recommendSharedWatches(ctx context.Context) {
	if d.spec.Upstream.SharedWatches != nil {
		return
	}
	const remedy = "set upstream.sharedWatches: {clusterRole: view} and " + runApply +
		", if Gatehouse's credential may hold that role in every namespace; see docs/tenancy.md"
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	replicas, _ := state.CountReplicas(ctx, d.spec) // a state that cannot be read is reported by itself
	if replicas > 1 {
		text := fmt.Sprintf("%d replicas share the state, and without shared watches a client that resumes a watch may have to list again", replicas)
		d.report(Finding{Note, "watches", text, remedy})
	}
	var largest authz.Tenant
	for _, tenant := range d.cfg.Documents.Tenants {
		if tenant.Spec.Passthrough == nil && len(tenant.Spec.Namespaces) > len(largest.Spec.Namespaces) {
			largest = tenant
		}
	}
	if count := len(largest.Spec.Namespaces); count > manyNamespaces {
		text := fmt.Sprintf("the tenant %s has %d namespaces, and without shared watches its watch across them takes one upstream watch for each", largest.Metadata.Name, count)
		d.report(Finding{Note, "watches", text, remedy})
	}
}

// watcherRole is empty unless watches are shared.
func (d doctor) watcherRole() string {
	if shared := d.spec.Upstream.SharedWatches; shared != nil {
		return shared.ClusterRole
	}
	return ""
}

// checkWatcher tries each step from Gatehouse's credential to a cluster-wide
// watch: the role, the right to impersonate the watcher, and the binding.
func (d doctor) checkWatcher(ctx context.Context, connection *rest.Config, client *kube.Client, rules []rbacv1.PolicyRule) error {
	role := d.watcherRole()
	if len(rules) == 0 {
		d.failf("watches", "create it, or correct upstream.sharedWatches; "+aggregationHint, "the ClusterRole %s, which upstream.sharedWatches names, is missing or has no rules", role)
		return nil
	}
	if slices.ContainsFunc(rules, readsSecrets) {
		text := fmt.Sprintf("the ClusterRole %s of upstream.sharedWatches reaches Secrets, so Gatehouse's credential can read them in every namespace", role)
		d.report(Finding{Warning, "watches", text, "name a role without Secrets, or take them out of this one; watches of Secrets work without it"})
	}
	first := slices.IndexFunc(rules, watchesAll)
	if first < 0 {
		text := fmt.Sprintf("the ClusterRole %s gives watch on all objects of no resource, so no watch is shared", role)
		d.report(Finding{Warning, "watches", text, "name a role that can watch what tenants watch, such as view"})
		return nil
	}

	mayImpersonate, err := allowed(ctx, client, authorizationv1.ResourceAttributes{Verb: "impersonate", Resource: "users", Name: authz.WatcherUser})
	if err != nil {
		return err
	}
	if !mayImpersonate {
		d.failf("watches", runApply, "Gatehouse's credential may not impersonate %s, which upstream.sharedWatches needs", authz.WatcherUser)
		return nil
	}
	question := questionFor(rules[first], "")
	question.Verb = "watch"
	bound, err := allowedAs(ctx, connection, rest.ImpersonationConfig{UserName: authz.WatcherUser}, question)
	switch {
	case err != nil:
		return err
	case bound:
		d.okf("watches", "%s holds the ClusterRole %s, and Gatehouse can watch as that user", authz.WatcherUser, role)
	default:
		d.failf("watches", runApply, "%s is not bound to the ClusterRole %s, which upstream.sharedWatches needs", authz.WatcherUser, role)
	}
	return nil
}

func readsSecrets(rule rbacv1.PolicyRule) bool {
	reads := covers(rule.Verbs, "get") || covers(rule.Verbs, "list") || covers(rule.Verbs, "watch")
	return reads && covers(rule.APIGroups, "") && covers(rule.Resources, "secrets")
}

func watchesAll(rule rbacv1.PolicyRule) bool {
	return covers(rule.Verbs, "watch") && len(rule.Resources) > 0 && len(rule.ResourceNames) == 0
}

// covers reports whether one of a rule's lists has a value, or the wildcard.
func covers(list []string, value string) bool {
	return slices.Contains(list, value) || slices.Contains(list, "*")
}
