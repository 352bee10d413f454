package install

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/printable"
)

// Intent is what an administrator has asked for, beyond the configuration.
type Intent struct {
	// RBAC names the instance and Gatehouse's identity, with flags applied.
	RBAC config.RBAC
	// Rebind lets that identity take the place of the one that is bound.
	Rebind bool
	// SkipTargetCheck and RemoveAllTenants each waive a safeguard.
	SkipTargetCheck, RemoveAllTenants bool
	// Renewing is set by init, which takes up a new CA at the upstream's address.
	Renewing bool
	// NewConfiguration is set when init has just made the configuration.
	NewConfiguration bool
	// Workload is set if the configuration is that of a workload cluster.
	Workload *Workload
}

// Prepare surveys the cluster, and refuses whatever looks like a slip: another
// cluster, another Gateway's instance, or pruning that may not be meant. It
// changes nothing.
func (a *Administrator) Prepare(ctx context.Context, cfg *config.Config, intent Intent, warn func(string)) (*Survey, error) {
	spec := cfg.Gateway.Spec
	spec.RBAC = intent.RBAC
	a.target, a.gatehouseURL = TargetOf(spec.Upstream), spec.URL()
	if intent.Workload != nil {
		a.target = intent.Workload.Target
	}
	proved, err := a.checkTarget(ctx, cfg.Policy.Cluster(), intent)
	if err != nil {
		return nil, err
	}
	bound, err := boundIdentities(ctx, a.client, spec.RBAC.Instance)
	if err != nil {
		return nil, a.Explain(err)
	}
	if intent.NewConfiguration && len(bound) > 0 {
		// Applying a new configuration over another's would prune its tenants.
		_, differences, err := manifest.Drift(ctx, a.client, spec, cfg.Policy)
		if err != nil {
			return nil, a.Explain(err)
		}
		if len(differences) > 0 {
			return nil, fmt.Errorf("the cluster already has an instance named %s, from another configuration; name that one with --config, or add a second with --instance", spec.RBAC.Instance)
		}
	}
	spec.RBAC, err = chooseIdentity(intent, bound, warn)
	if err != nil {
		return nil, err
	}
	plan, err := NewPlan(spec, cfg.Policy)
	if err != nil {
		return nil, err
	}
	// With resources the rest is the controller's, and without them all is known here.
	if !spec.Policy.FromCluster {
		plan, err = a.withNamespaces(ctx, plan, cfg, spec)
		if err != nil {
			return nil, a.Explain(err)
		}
	}
	if intent.Workload != nil && intent.Workload.Uninstall {
		plan = plan.Emptied()
	}
	survey, err := plan.Survey(ctx, a.client, listing{a.client})
	if err != nil {
		return nil, a.Explain(err)
	}
	// A new configuration is for whichever cluster it is made on.
	if err := a.checkPruning(cfg, survey, proved || intent.NewConfiguration, intent); err != nil {
		return nil, err
	}
	return survey, nil
}

// withNamespaces adds what the tenants select or have made at this moment.
func (a *Administrator) withNamespaces(ctx context.Context, plan *Plan, cfg *config.Config, spec config.GatewaySpec) (*Plan, error) {
	policy := cfg.Policy
	if policy.NeedsNamespaces() {
		namespaces, err := cluster.ReadNamespaces(ctx, a.client)
		if err != nil {
			return nil, err
		}
		// A flag may have named the ServiceAccount.
		delete(namespaces, manifest.Subject(spec.RBAC).Namespace)
		policy = policy.WithNamespaces(namespaces)
	}
	return plan.WithLive(policy)
}

// checkCluster refuses a cluster other than the configuration's upstream. It
// reports whether the two are known to be one.
func (a *Administrator) checkCluster(ctx context.Context, intent Intent) (proved bool, err error) {
	if intent.SkipTargetCheck {
		return true, nil
	}
	match, err := a.target.Match(ctx, a.connection, a.client)
	if err != nil {
		return false, a.Explain(err)
	}
	host, targetHost := a.connection.Host, a.target.Host()
	remedy := "name the right kubeconfig, or if this is meant, run `gatehouse apply --skip-target-check`"
	if intent.Renewing {
		remedy = "name the right kubeconfig, or delete the file of upstream.kubeconfig to move to the other cluster"
	}
	newCA := intent.Renewing && host == targetHost
	throughOwnGatehouse := strings.TrimRight(host, "/") == a.gatehouseURL
	switch {
	case match == Different:
		return false, fmt.Errorf("changed nothing: %s is another cluster than the configuration's upstream, %s; %s%s", host, targetHost, remedy, a.contextAdvice())
	case match == NoSharedCA && !newCA && !throughOwnGatehouse:
		return false, fmt.Errorf("changed nothing: %s has no CA in common with the configuration's upstream, %s, which did not say which cluster it is; %s%s",
			host, targetHost, remedy, a.contextAdvice())
	}
	return match == Same, nil
}

// checkPruning refuses changes that look like a slip rather than an edit.
func (a *Administrator) checkPruning(cfg *config.Config, survey *Survey, clusterProved bool, intent Intent) error {
	runWith := func(flag string) string {
		if intent.Workload != nil {
			return "add " + flag
		}
		return "run `gatehouse apply " + flag + "`"
	}
	installedFor := printable.Line(survey.InstalledFor())
	otherGateway := installedFor != "" && installedFor != cfg.Gateway.Spec.PublicURL
	// Even with the same tenants, their roles would be rewritten.
	if otherGateway && !clusterProved {
		return fmt.Errorf("changed nothing: this instance on %s was installed for another publicURL, %s, and nothing shows that this cluster is the upstream; "+
			"name the right kubeconfig, or if only the address changed, %s", a.connection.Host, installedFor, runWith("--skip-target-check"))
	}
	if !survey.Prunes() {
		return nil
	}
	kept, removed := survey.Tenants()
	isRemoved := func(tenant string) bool { return slices.Contains(removed, tenant) }
	for _, file := range cfg.Unread() {
		// Unrelated files may lie beside a single one, so there only a removed tenant counts.
		belongs := file.Documents && (!file.Beside || slices.ContainsFunc(file.Tenants, isRemoved))
		if belongs {
			return fmt.Errorf("changed nothing, since objects would be pruned while documents go unread: %s, or else move it away", file.Warning())
		}
	}

	host, names := a.connection.Host, summarize(removed)
	if otherGateway && len(removed) > 0 && !intent.SkipTargetCheck {
		return fmt.Errorf("changed nothing: this instance on %s was installed for another publicURL, %s, and would lose tenants%s; "+
			"name the right kubeconfig, give this Gateway an rbac.instance of its own, or if only the address changed, %s", host, installedFor, names, runWith("--skip-target-check"))
	}
	ifMeant := "or if this is meant, " + runWith("--remove-all-tenants")
	switch {
	case intent.RemoveAllTenants:
	case survey.RemovesLastTenant():
		return fmt.Errorf("changed nothing: the configuration has no tenant, so all on %s would be removed%s; give --config the directory that holds their files, %s", host, names, ifMeant)
	case !clusterProved && len(kept) == 0 && len(removed) > 0:
		return fmt.Errorf("changed nothing: the configuration has none of the tenants on %s%s; name the right kubeconfig, %s", host, names, ifMeant)
	}
	return nil
}

// summarize puts the first few names in brackets.
func summarize(names []string) string {
	const shown = 5
	switch {
	case len(names) == 0:
		return ""
	case len(names) > shown:
		return fmt.Sprintf(" (%s and %d more)", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return " (" + strings.Join(names, ", ") + ")"
}
