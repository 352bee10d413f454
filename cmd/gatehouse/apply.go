package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/printable"
)

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply --kubeconfig ADMIN",
		Short: "Install the RBAC that the configuration needs, and prune what it does not",
		Long: `Install what "gatehouse manifests" prints, create missing namespaces, and delete
this instance's objects that are no longer needed. Namespaces are never deleted.
Without policy.fromCluster it also binds the namespaces that tenants select at
this moment. With it, those and the resources are left to "gatehouse controller".

It changes nothing if the cluster is not the configuration's upstream, or if it
would prune while documents near the configuration go unread.

Without --user or --service-account, the identity that is already bound stays bound.

Each workload cluster with a kubeconfig needs an apply of its own, with --cluster
and that cluster's administrator. Tenants that are resources count there too.`,
		Example: `  gatehouse apply --config gatehouse.yaml --kubeconfig ~/.kube/config --dry-run
  gatehouse apply --config gatehouse.yaml --kubeconfig ~/.kube/config
  gatehouse apply --config gatehouse.yaml --cluster alpha --kubeconfig alpha-admin.kubeconfig`,
		Args: cobra.NoArgs,
	}
	path, names, connect := configFlag(cmd), rbacFlags(cmd), adminFlags(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would change, and change nothing")
	release := cmd.Flags().Bool("release-holds", false, "only take the finalizers of the controller off, once it has been stopped for good")
	name, management := clusterFlag(cmd), managementFlag(cmd)
	var intent install.Intent
	safeguardFlags(cmd, &intent)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, spec, err := loadWithNames(cmd, *path, *names)
		if err != nil {
			return err
		}
		admin, err := connect()
		if err != nil {
			return err
		}
		intent.RBAC = spec.RBAC
		if cmd.Flags().Changed("cluster") {
			cluster, err := resolveCluster(cmd.Context(), withManagement(cfg, *management), *name)
			if err != nil {
				return err
			}
			cfg, intent.Workload = cluster.Config, cluster.installation(cmd.Context())
			intent.RBAC = cfg.Gateway.Spec.RBAC.Overridden(*names)
		}
		intent.Rebind = names.User != "" || names.ServiceAccount != ""
		survey, err := admin.Prepare(cmd.Context(), cfg, intent, warner(cmd))
		if err != nil {
			return err
		}
		if *release {
			changes, err := survey.ReleaseHolds(cmd.Context(), *dryRun)
			fmt.Fprintf(cmd.OutOrStdout(), "%d roles and bindings were held on %s.\n", len(changes), admin.Host())
			return admin.Explain(err)
		}
		if err := applyAndReport(cmd, cmd.OutOrStdout(), admin, survey, *dryRun); err != nil {
			return err
		}
		remindOfClusters(cmd, cfg)
		return nil
	}
	return cmd
}

// remindOfClusters names those whose RBAC no controller keeps.
func remindOfClusters(cmd *cobra.Command, cfg *config.Config) {
	var names []string
	for _, cluster := range cfg.Clusters {
		if cluster.Spec.AdminSecret == nil {
			names = append(names, cluster.Metadata.Name)
		}
	}
	if len(names) > 0 {
		cmd.PrintErrf("This left the workload clusters as they were (%s). Each whose tenants or profiles have changed needs\n"+
			"`gatehouse apply --cluster NAME --kubeconfig ADMIN`; `gatehouse cluster list` shows which.\n", firstFew(names))
	}
}

func safeguardFlags(cmd *cobra.Command, intent *install.Intent) {
	cmd.Flags().BoolVar(&intent.RemoveAllTenants, "remove-all-tenants", false, "go on though none of the cluster's tenants would remain")
	cmd.Flags().BoolVar(&intent.SkipTargetCheck, "skip-target-check", false, "go on though the cluster, or the instance in it, seems to be another Gateway's")
}

// adminFlags has no default kubeconfig: kubectl's current context may well be
// another cluster, or Gatehouse itself.
func adminFlags(cmd *cobra.Command) func() (*install.Administrator, error) {
	path := cmd.Flags().String("kubeconfig", "", "a cluster administrator's kubeconfig `file`; \"\" is the pod's ServiceAccount")
	context := cmd.Flags().String("context", "", "`name` of the context in that file (default: its current one)")
	return func() (*install.Administrator, error) {
		if !cmd.Flags().Changed("kubeconfig") {
			return nil, errors.New("name a cluster administrator's kubeconfig, as in --kubeconfig ~/.kube/config")
		}
		return install.Connect(*path, *context)
	}
}

func applyAndReport(cmd *cobra.Command, out io.Writer, admin *install.Administrator, survey *install.Survey, dryRun bool) error {
	changes, err := survey.Apply(cmd.Context(), dryRun)
	verb, suffix := "Applied to", ""
	if dryRun {
		verb, suffix = "Dry run on", " (dry run)"
	}
	count := map[install.Action]int{}
	terminating := map[string]bool{}
	for _, change := range changes {
		count[change.Action]++
		switch change.Action {
		case install.Unchanged:
		case install.PassedOver:
			terminating[change.Namespace] = true
		default:
			fmt.Fprintf(out, "%s %s%s\n", change.Action, printable.Line(change.Object), suffix)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(terminating)) {
		cmd.PrintErrf("warning: passing over the namespace %s, which is terminating; once it is gone, apply creates it again unless you remove it from the configuration\n", namespace)
	}
	if err != nil {
		return admin.Explain(err)
	}
	if lost := survey.LostState(cmd.Context()); lost != nil {
		cmd.PrintErrln("warning:", lost)
	}
	_, err = fmt.Fprintf(out, "%s %s, for %s: %d created, %d updated, %d deleted, %d unchanged.\n", verb, admin.Host(),
		install.Identity(survey.Identity()), count[install.Created], count[install.Updated], count[install.Deleted], count[install.Unchanged])
	return err
}
