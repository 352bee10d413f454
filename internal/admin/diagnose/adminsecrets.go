package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/live"
)

// BypassTopic is that of the warnings about tenants that can get at an adminSecret.
const BypassTopic = "bypass"

// AdminSecrets warns of the tenants that can get at an adminSecret, as far as the files tell.
func AdminSecrets(cfg *config.Config) []Finding {
	reads := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"get"}}}
	wellKnown := map[string][]rbacv1.PolicyRule{"edit": reads, "admin": reads, "cluster-admin": reads}
	return bypasses(cfg.Policy.WithRoles(wellKnown), live.FileClusters(cfg))
}

// adminSecrets reports what the cluster's roles and resources add to AdminSecrets.
func (d doctor) adminSecrets(roles map[string][]rbacv1.PolicyRule) {
	known := AdminSecrets(d.cfg)
	for _, found := range bypasses(d.policy.WithRoles(roles), d.clusters) {
		if !slices.Contains(known, found) {
			d.report(found)
		}
	}
}

// waysToASecret returns the requests that show a Secret, the plainest first.
func waysToASecret() []authz.Request {
	return []authz.Request{
		{Verb: "get", Resource: "secrets"},
		{Verb: "list", Resource: "secrets"},
		{Verb: "watch", Resource: "secrets"},
		{Verb: "create", Resource: "pods"},
		{Verb: "create", Resource: "replicationcontrollers"},
		{Verb: "create", APIGroup: "apps", Resource: "deployments"},
		{Verb: "create", APIGroup: "apps", Resource: "statefulsets"},
		{Verb: "create", APIGroup: "apps", Resource: "daemonsets"},
		{Verb: "create", APIGroup: "apps", Resource: "replicasets"},
		{Verb: "create", APIGroup: "batch", Resource: "jobs"},
		{Verb: "create", APIGroup: "batch", Resource: "cronjobs"},
	}
}

// bypasses has one finding for each tenant and profile, however many Secrets they reach.
func bypasses(policy *authz.Policy, clusters map[string]*v1.WorkloadCluster) (findings []Finding) {
	var secrets []*v1.SecretKey
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		if secret := clusters[name].Spec.AdminSecret; secret != nil {
			secrets = append(secrets, secret)
		}
	}
	if len(secrets) == 0 {
		return nil
	}
	type grant struct{ tenant, profile string }
	reported := map[grant]bool{}
	for _, way := range waysToASecret() {
		way.Scope = authz.Namespaced
		for _, access := range policy.WhoCan(way, time.Now()) {
			g := grant{access.Tenant, access.Profile}
			if access.Cluster != "" || access.Passthrough || reported[g] {
				continue
			}
			if reached := reachedBy(&access, way, secrets); len(reached) > 0 {
				reported[g] = true
				findings = append(findings, describeBypass(&access, way, reached))
			}
		}
	}
	return findings
}

func reachedBy(access *authz.Access, way authz.Request, secrets []*v1.SecretKey) (reached []string) {
	for _, secret := range secrets {
		// A workload of any name can mount it.
		coversName := way.Resource != "secrets" || covers(access.Names, secret.Name)
		if coversName && covers(access.Namespaces, secret.Namespace) {
			reached = append(reached, secret.Namespace+"/"+secret.Name)
		}
	}
	return reached
}

func describeBypass(access *authz.Access, way authz.Request, reached []string) Finding {
	how, what := "read", reached[0]
	if way.Resource != "secrets" {
		how = "create " + way.Resource + " that mount"
	}
	if len(reached) > 1 {
		what += fmt.Sprintf(" and %d more", len(reached)-1)
	}
	text := fmt.Sprintf("tenant %q with the profile %s can %s the adminSecret %s, and so bypass Gatehouse", access.Tenant, access.Profile, how, what)
	if len(access.Conditions) > 0 {
		text += ", if " + strings.Join(access.Conditions, " and ")
	}
	text = document.Problem{Position: access.Position, Message: text}.Error()
	return Finding{Warning, BypassTopic, text, "unless it is meant to administer that cluster, give it a profile without Secrets and workloads there, such as capi-cluster-user without kubeconfigFor"}
}
