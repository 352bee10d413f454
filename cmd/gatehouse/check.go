package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/admin/diagnose"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/server/sources"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate the configuration, and with --live try it against the cluster",
		Long: `Validate the configuration and the files that it names, and report every problem
with its file, line and remedy. Warnings go to standard error, and fail it only with
--strict. The one about a tenant that can get at an adminSecret never fails it.

With --live, also try the apiserver (reachability, trust, clock, credential), the
resources and the installed RBAC, shared watches, the guards against the cluster's
kinds, the fields that checks read against its schemas, the state, the issuers and
what is about to expire. A note is only a recommendation.
It uses Gatehouse's own credential and changes nothing.

With --cluster, it reads only that workload cluster's kubeconfig, and --live tries
that cluster: its apiserver, the credential, the RBAC, the guards and the fields.`,
		Example: `  gatehouse check --config gatehouse.yaml --live
  gatehouse check --config gatehouse.yaml --live --cluster alpha
  gatehouse check --config config/ --skip-files --strict`,
		Args: cobra.NoArgs,
	}
	path := configFlag(cmd)
	live := cmd.Flags().Bool("live", false, "also try the apiserver, the installed RBAC and the issuers")
	skipFiles := cmd.Flags().Bool("skip-files", false, "do not read the certificates, kubeconfigs and token files that it names, as in CI")
	strict := cmd.Flags().Bool("strict", false, "fail if there is a warning")
	name, management := clusterFlag(cmd), managementFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := config.Load(*path)
		if err != nil {
			return err
		}
		printWarnings(cmd, cfg)
		warnings := len(cfg.Warnings())
		for _, f := range diagnose.AdminSecrets(cfg) {
			cmd.PrintErrf("warning: %s; %s\n", f.Text, f.Remedy)
		}
		var cluster *workloadCluster
		if cmd.Flags().Changed("cluster") {
			cluster, err = clusterToCheck(cmd.Context(), withManagement(cfg, *management), *name, *live)
			if err != nil {
				return err
			}
		}
		if !*skipFiles {
			found, err := checkFiles(cmd, cfg, cluster)
			if err != nil {
				return fmt.Errorf("%w\nMend these files, or pass --skip-files where they are not at hand", err)
			}
			warnings += found
		}
		docs := cfg.Documents
		fmt.Fprintf(cmd.OutOrStdout(), "%s is valid. Sources: %d, tenants: %d, profiles: %d, guards: %d, besides the built-in ones.\n",
			*path, len(cfg.Gateway.Spec.Sources), len(docs.Tenants), len(docs.Profiles), len(docs.Guards))
		var findings map[diagnose.Level]int
		if *live {
			findings = checkLive(cmd, cfg, cluster)
		}
		warnings += findings[diagnose.Warning]
		switch {
		case findings[diagnose.Failure] > 0:
			return errors.New("some checks failed; follow their remedies, from the top")
		case *strict && warnings > 0:
			return fmt.Errorf("--strict allows no warning, and found %d; follow the remedies above", warnings)
		}
		return nil
	}
	return cmd
}

// clusterToCheck stays offline if it can.
func clusterToCheck(ctx context.Context, cfg *config.Config, name string, isLive bool) (*workloadCluster, error) {
	if !isLive && cfg.Cluster(name) != nil {
		return fleetOfFiles(cfg).cluster(name)
	}
	return resolveCluster(ctx, cfg, name)
}

// checkFiles reads those of the Gateway and of all clusters, or those of one cluster.
func checkFiles(cmd *cobra.Command, cfg *config.Config, cluster *workloadCluster) (warnings int, err error) {
	if cluster != nil {
		return 0, diagnose.ClusterFiles(*cluster.document).Err()
	}
	if err := diagnose.Files(cfg.Gateway.Spec, cfg.Clusters...); err != nil {
		return 0, err
	}
	found := sources.Warnings(cfg.Gateway.Spec)
	for _, warning := range found {
		cmd.PrintErrln("warning:", warning)
	}
	return len(found), nil
}

// checkLive prints each finding as it is made, and counts them.
func checkLive(cmd *cobra.Command, cfg *config.Config, cluster *workloadCluster) map[diagnose.Level]int {
	out, counts := cmd.OutOrStdout(), map[diagnose.Level]int{}
	report := func(f diagnose.Finding) {
		fmt.Fprintf(out, "%-4s  %-10s  %s\n", f.Level, f.Topic, f.Text)
		if f.Remedy != "" {
			fmt.Fprintf(out, "%18sremedy: %s\n", "", f.Remedy)
		}
		// A configuration that passed --strict before there was this warning still does.
		if f.Topic != diagnose.BypassTopic {
			counts[f.Level]++
		}
	}
	if cluster == nil {
		diagnose.Live(cmd.Context(), cfg, report)
	} else {
		diagnose.LiveCluster(cmd.Context(), cluster.forDiagnosis(), report)
	}
	return counts
}
