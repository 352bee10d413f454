package main

import (
	"bufio"
	"fmt"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
)

func newManifestsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "manifests",
		Short: "Print the RBAC and flow control that the configuration needs upstream",
		Long: `Print the RBAC and flow control that the configuration needs upstream, without
contacting a cluster. Warnings go to standard error. kubectl apply leaves behind
what is no longer needed; "gatehouse apply" and GitOps tools prune it.

With --cluster it prints what a workload cluster needs, for the identity in that
cluster's kubeconfig. With policy.fromCluster it then reads the management
cluster, since Tenants that are resources count too.`,
		Example: `  gatehouse manifests --config gatehouse.yaml --namespaces | kubectl apply --server-side -f -
  gatehouse manifests --config config/ --service-account gatehouse/gatehouse > rbac.yaml`,
		Args: cobra.NoArgs,
	}
	path, names := configFlag(cmd), rbacFlags(cmd)
	namespaces := cmd.Flags().Bool("namespaces", false, "also print the Namespaces that the objects are in")
	name, management := clusterFlag(cmd), managementFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, spec, err := loadWithNames(cmd, *path, *names)
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("cluster") {
			cluster, err := resolveCluster(cmd.Context(), withManagement(cfg, *management), *name)
			if err != nil {
				return err
			}
			cfg, spec = cluster.Config, cluster.Gateway.Spec
			spec.RBAC = identityIn(cmd, cluster, *names)
		}
		plan, err := install.NewPlan(spec, cfg.Policy)
		if err != nil {
			return err
		}
		out := bufio.NewWriter(cmd.OutOrStdout())
		if err := plan.WriteYAML(out, *namespaces); err != nil {
			return err
		}
		return out.Flush()
	}
	return cmd
}

// identityIn cannot ask the cluster whom it has bound, so it goes by the credential.
func identityIn(cmd *cobra.Command, cluster *workloadCluster, flags config.RBAC) config.RBAC {
	names := cluster.Gateway.Spec.RBAC.Overridden(flags)
	if names.User != "" || names.ServiceAccount != "" {
		return names
	}
	names, known := install.TargetOf(cluster.Gateway.Spec.Upstream).Identity(names)
	if !known {
		cmd.PrintErrf("warning: binding %s, since %s does not say who Gatehouse is there; give --user or --service-account if that is wrong\n",
			install.Identity(names), relative(cluster.document.Spec.Kubeconfig))
	}
	return names
}

func rbacFlags(cmd *cobra.Command) *config.RBAC {
	var names config.RBAC
	flags := cmd.Flags()
	flags.StringVar(&names.User, "user", "", "`name` of the user that Gatehouse connects as (default: rbac.user, or gatehouse)")
	flags.StringVar(&names.ServiceAccount, "service-account", "", "`NAMESPACE/NAME` that Gatehouse connects as, in place of a user (default: rbac.serviceAccount)")
	flags.StringVar(&names.Instance, "instance", "", "`name` that starts and labels the objects (default: rbac.instance, or gatehouse)")
	return &names
}

// loadWithNames loads a configuration, prints its warnings, and returns its
// Gateway with the flags in place of the rbac keys.
func loadWithNames(cmd *cobra.Command, path string, flags config.RBAC) (*config.Config, config.GatewaySpec, error) {
	if err := flags.Validate(); err != nil {
		return nil, config.GatewaySpec{}, err
	}
	cfg, err := config.Load(path)
	if err != nil {
		return nil, config.GatewaySpec{}, err
	}
	printWarnings(cmd, cfg)
	spec := cfg.Gateway.Spec
	spec.RBAC = spec.RBAC.Overridden(flags)
	return cfg, spec, nil
}

func printWarnings(cmd *cobra.Command, cfg *config.Config) {
	for _, warning := range cfg.Warnings() {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
	}
}
