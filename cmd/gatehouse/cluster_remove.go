package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/clusterdoc"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
)

type clusterRemoveOptions struct {
	path, management *string
	connect          func() (*install.Administrator, error)
	gone             bool
	intent           install.Intent
}

func newClusterRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove NAME --kubeconfig ADMIN",
		Short: "Take away a workload cluster's RBAC, document and credential",
		Long: `Delete Gatehouse's RBAC, flow control and service account in a workload cluster,
and then its WorkloadCluster and its credential here. Namespaces and their
baselines stay. No tenant may still name the cluster.

With --gone it contacts no workload cluster, and removes only what is here. If
the cluster comes back, run it again with --kubeconfig.`,
		Example: `  gatehouse cluster remove alpha --kubeconfig alpha-admin.kubeconfig
  gatehouse cluster remove alpha --gone`,
		Args: oneClusterName,
	}
	o := &clusterRemoveOptions{path: configFlag(cmd), connect: adminFlags(cmd), management: managementFlag(cmd)}
	cmd.Flags().BoolVar(&o.gone, "gone", false, "the cluster no longer exists, so remove only its document and credential")
	cmd.Flags().BoolVar(&o.intent.SkipTargetCheck, "skip-target-check", false, "go on though the cluster, or the instance in it, seems to be another")
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) }
	return cmd
}

func (o *clusterRemoveOptions) run(cmd *cobra.Command, name string) error {
	if o.gone == cmd.Flags().Changed("kubeconfig") {
		return errors.New("give either --kubeconfig, with that cluster's administrator's, or --gone if the cluster no longer exists")
	}
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	cluster, err := o.resolve(ctx, name)
	if err != nil {
		return err
	}
	if _, err := clusterdoc.Plan(*o.path, name, clusterdoc.Remove); err != nil {
		return err
	}
	if !o.gone {
		if err := o.uninstall(cmd, cluster); err != nil {
			return err
		}
	}

	edit, err := clusterdoc.Write(ctx, *o.path, name, clusterdoc.Remove)
	if err != nil {
		return fmt.Errorf("remove the WorkloadCluster from the configuration: %w", err)
	}
	if edit.File == "" {
		return nil
	}
	fmt.Fprintf(out, "Removed the WorkloadCluster %s from %s.\n", name, relative(edit.File))
	return removeCredential(cmd, edit.Config, cluster.document.Spec.Kubeconfig)
}

// resolve also takes a name whose document is gone, since its RBAC may not be.
func (o *clusterRemoveOptions) resolve(ctx context.Context, name string) (*workloadCluster, error) {
	files, err := config.Read(*o.path)
	if err != nil {
		return nil, err
	}
	cfg, err := files.LoadWithoutAllClusters()
	if err != nil {
		return nil, err
	}
	f, err := readFleet(ctx, withManagement(cfg, *o.management))
	if err != nil {
		return nil, err
	}
	if err := f.checkIsOfFiles(name); err != nil {
		return nil, err
	}
	// The configuration would not load, or a later cluster of this name would inherit them.
	if tenants := f.Policy.In(name).Tenants(); len(tenants) > 0 {
		return nil, fmt.Errorf("changed nothing: tenants still name the cluster %s (%s); remove them first, which ends their access at once", name, firstFew(tenants))
	}
	if f.Clusters[name] == nil && !o.gone {
		return f.describe(&v1.WorkloadCluster{Metadata: authz.Metadata{Name: name}}), nil
	}
	return f.cluster(name)
}

func (o *clusterRemoveOptions) uninstall(cmd *cobra.Command, cluster *workloadCluster) error {
	admin, err := o.connect()
	if err != nil {
		return err
	}
	ctx, intent := cmd.Context(), o.intent
	intent.RBAC, intent.Workload = cluster.Gateway.Spec.RBAC, cluster.installation(ctx)
	intent.Workload.Uninstall, intent.RemoveAllTenants = true, true
	survey, err := admin.Prepare(ctx, cluster.Config, intent, warner(cmd))
	if err != nil {
		return err
	}
	if err := applyAndReport(cmd, cmd.OutOrStdout(), admin, survey, false); err != nil {
		return err
	}
	return admin.Explain(admin.RetireAccount(ctx, survey.Identity()))
}

// removeCredential deletes only a file that `cluster add` wrote, and that nothing else names.
func removeCredential(cmd *cobra.Command, rest *config.Config, path string) error {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	named := []string{rest.Gateway.Spec.Upstream.Kubeconfig, rest.Gateway.Spec.State.Kubeconfig}
	for _, cluster := range rest.Clusters {
		named = append(named, cluster.Spec.Kubeconfig)
	}
	isOurs := install.WroteKubeconfig(path)
	for _, other := range named {
		if otherInfo, err := os.Stat(other); err == nil && os.SameFile(info, otherInfo) {
			isOurs = false
		}
	}
	if !isOurs {
		cmd.PrintErrf("warning: keeping %s, which `gatehouse cluster add` did not write or the configuration still names\n", relative(path))
		return nil
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Deleted %s.\n", relative(path))
	return err
}
