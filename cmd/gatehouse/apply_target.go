package main

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
)

// safeguards say which of the checks before an apply are waived.
type safeguards struct {
	skipTargetCheck  bool
	removeAllTenants bool
	// renewing is set by init, which takes up a new CA at the upstream's address.
	renewing bool
}

// checkCluster refuses a cluster other than the configuration's upstream. It
// reports whether the two are known to be one.
func (a *administrator) checkCluster(ctx context.Context, waived safeguards) (proved bool, err error) {
	if waived.skipTargetCheck {
		return true, nil
	}
	match, err := a.target.Match(ctx, a.connection, a.client)
	if err != nil {
		return false, a.explain(err)
	}
	host, upstream := a.connection.Host, a.target.Host()
	remedy := "name the right kubeconfig, or if this is meant, run `gatehouse apply --skip-target-check`"
	if waived.renewing {
		remedy = "name the right kubeconfig, or delete the file of upstream.kubeconfig to move to the other cluster"
	}
	newCA := waived.renewing && host == upstream
	throughOwnGatehouse := strings.TrimRight(host, "/") == a.gatehouseURL
	switch {
	case match == install.Different:
		return false, fmt.Errorf("changed nothing: %s is another cluster than the configuration's upstream, %s; %s%s", host, upstream, remedy, a.contextAdvice())
	case match == install.NoSharedCA && !newCA && !throughOwnGatehouse:
		return false, fmt.Errorf("changed nothing: %s has no CA in common with the configuration's upstream, %s, which did not say which cluster it is; %s%s",
			host, upstream, remedy, a.contextAdvice())
	}
	return match == install.Same, nil
}

// checkPruning refuses changes that look like a slip rather than an edit.
func (a *administrator) checkPruning(cfg *config.Config, survey *install.Survey, clusterProved bool, waived safeguards) error {
	installedFor := survey.InstalledFor()
	otherGateway := installedFor != "" && installedFor != cfg.Gateway.Spec.PublicURL
	// Even with the same tenants, their roles would be rewritten.
	if otherGateway && !clusterProved {
		return fmt.Errorf("changed nothing: this instance on %s was installed for another publicURL, %s, and nothing shows that this cluster is the upstream; "+
			"name the right kubeconfig, or if only the address changed, run `gatehouse apply --skip-target-check`", a.connection.Host, installedFor)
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
	if otherGateway && len(removed) > 0 && !waived.skipTargetCheck {
		return fmt.Errorf("changed nothing: this instance on %s was installed for another publicURL, %s, and would lose tenants%s; "+
			"name the right kubeconfig, give this Gateway an rbac.instance of its own, or if only the address changed, run `gatehouse apply --skip-target-check`", host, installedFor, names)
	}
	const ifMeant = "or if this is meant, run `gatehouse apply --remove-all-tenants`"
	switch {
	case waived.removeAllTenants:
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

// throughGatehouse reports whether the chosen context leads to Gatehouse and
// not to an apiserver, as the current one does after `gatehouse login`.
func (a *administrator) throughGatehouse() bool {
	return a.isGatehouse(a.context)
}

func (a *administrator) isGatehouse(name string) bool {
	if a.file == nil || a.file.Contexts[name] == nil {
		return false
	}
	context := a.file.Contexts[name]
	cluster, user := a.file.Clusters[context.Cluster], a.file.AuthInfos[context.AuthInfo]
	if cluster != nil && strings.TrimRight(cluster.Server, "/") == a.gatehouseURL {
		return true
	}
	if cluster == nil || user == nil || user.Exec == nil {
		return false
	}
	args := user.Exec.Args
	return len(args) >= 2 && args[0] == "credential" && args[1] == cluster.Server
}

// contextAdvice names the file's other contexts that may reach the upstream.
func (a *administrator) contextAdvice() string {
	if a.file == nil {
		return ""
	}
	var flags []string
	for _, name := range slices.Sorted(maps.Keys(a.file.Contexts)) {
		if name == a.context || a.isGatehouse(name) {
			continue
		}
		connection, err := connectionOf(a.file, name)
		if err == nil && a.target.Resembles(connection) {
			flags = append(flags, "--context "+shellWord(name))
		}
	}
	if len(flags) == 0 {
		return ""
	}
	return "\nChoose the administrator's context in that file: " + strings.Join(flags, " or ")
}
