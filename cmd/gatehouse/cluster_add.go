package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/admin/clusterdoc"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
)

type clusterAddOptions struct {
	path, management *string
	connect          func() (*install.Administrator, error)
	credential       string
	wait             time.Duration
	intent           install.Intent
}

func newClusterAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME --kubeconfig ADMIN",
		Short: "Serve a further cluster under /clusters/NAME: credential, RBAC and document",
		Long: `Get Gatehouse a credential of its own in a workload cluster, install the RBAC of
the tenants that name it, and add its WorkloadCluster to the configuration: at the
end of a file, or as cluster-NAME.yaml in a directory. The credential goes to
cluster-NAME.kubeconfig beside it. Nothing of the administrator's is stored.

Run it again to renew the credential. It changes nothing if the cluster is the
management cluster, already has another name, or is not the one that has this name.`,
		Example: `  gatehouse cluster add alpha --kubeconfig alpha-admin.kubeconfig
  gatehouse cluster add beta --kubeconfig ~/.kube/config --context beta --credential serviceaccount`,
		Args: oneClusterName,
	}
	o := &clusterAddOptions{path: configFlag(cmd), connect: adminFlags(cmd), management: managementFlag(cmd)}
	cmd.Flags().StringVar(&o.credential, "credential", "", "`kind` of Gatehouse's credential: cert, or serviceaccount where the cluster signs none (default: as before, or cert)")
	cmd.Flags().DurationVar(&o.wait, "wait", time.Minute, "how long to wait for the cluster to issue it")
	safeguardFlags(cmd, &o.intent)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) }
	return cmd
}

func (o *clusterAddOptions) run(cmd *cobra.Command, name string) error {
	if err := checkCredentialKind(o.credential); err != nil {
		return err
	}
	admin, err := o.connect()
	if err != nil {
		return err
	}
	// Whatever can be refused is refused before the cluster is changed.
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	cluster, err := o.resolve(ctx, name)
	if err != nil {
		return err
	}
	for _, warning := range cluster.Policy.Warnings() {
		warner(cmd)(warning)
	}
	intent, file := o.intent, cluster.document.Spec.Kubeconfig
	intent.RBAC, intent.Workload, intent.Renewing = cluster.Gateway.Spec.RBAC, cluster.installation(ctx), true
	if o.credential != "" {
		intent.RBAC, intent.Rebind = install.WorkloadIdentity(intent.RBAC, o.credential == "serviceaccount"), true
	}
	survey, err := admin.Prepare(ctx, cluster.Config, intent, warner(cmd))
	if err != nil {
		return err
	}
	own, err := admin.OpenOwnKubeconfig(file)
	if err == nil && intent.SkipTargetCheck {
		err = admin.Redirect(ctx, own)
	}
	if err != nil {
		return err
	}

	if err := own.Renew(ctx, survey.Identity(), o.wait); err != nil {
		return admin.Explain(err)
	}
	if err := own.Save(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "Wrote %s, a new credential for %s.\n", relative(file), install.Identity(survey.Identity()))
	end, shortened := own.Expiry()
	if !end.IsZero() {
		fmt.Fprintf(out, "It expires at %s. Run `gatehouse cluster add %s` again before then.\n", tableTime(end), name)
	}
	if err := applyAndReport(cmd, out, admin, survey, false); err != nil {
		return err
	}
	if survey.Identity().ServiceAccount == "" {
		if err := admin.RetireAccount(ctx, survey.Identity()); err != nil {
			return admin.Explain(err)
		}
	}
	// The document comes last, so that `serve` never offers a cluster that is half set up.
	edit, err := clusterdoc.Write(ctx, *o.path, name, clusterdoc.Add)
	if err != nil {
		return fmt.Errorf("add the WorkloadCluster to the configuration: %w", err)
	}
	if edit.File != "" {
		fmt.Fprintf(out, "Added the WorkloadCluster %s to %s.\n", name, relative(edit.File))
	}
	sayWhatFollows(cmd, cluster, edit.Config)
	if shortened {
		warnOfShortCertificate(cmd, time.Until(end), "gatehouse cluster add "+name)
	}
	return nil
}

// resolve returns the cluster as it will be once it has its document.
func (o *clusterAddOptions) resolve(ctx context.Context, name string) (*workloadCluster, error) {
	edit, err := clusterdoc.Plan(*o.path, name, clusterdoc.Add)
	if err != nil {
		return nil, err
	}
	f, err := readFleet(ctx, withManagement(edit.Config, *o.management))
	if err != nil {
		return nil, err
	}
	if err := f.checkIsOfFiles(name); err != nil {
		return nil, err
	}
	// A file wins over a resource, whose tenants would then find themselves in this cluster.
	if edit.File != "" && f.HasClusterResource(name) {
		return nil, fmt.Errorf("changed nothing: a resource in the management cluster already makes a WorkloadCluster %s; choose another name", name)
	}
	return f.cluster(name)
}

func sayWhatFollows(cmd *cobra.Command, cluster *workloadCluster, cfg *config.Config) {
	out, url := cmd.OutOrStdout(), cfg.Gateway.Spec.URL()
	fmt.Fprintf(out, "\nIts API is at %s/clusters/%s.\n", url, cluster.name)
	if len(cluster.Policy.Tenants()) == 0 {
		fmt.Fprintf(out, "It has no tenant yet. Write one with `cluster: %s`, and run `gatehouse apply --cluster %[1]s --kubeconfig ADMIN`.\n", cluster.name)
	} else {
		fmt.Fprintf(out, "Members of its tenants get a context for it from `gatehouse login %s`.\n", url)
	}
	missing := slices.DeleteFunc(cfg.Policy.Clusters(), func(name string) bool { return cfg.Cluster(name) != nil })
	if len(missing) > 0 && !cfg.Gateway.Spec.Policy.FromCluster {
		cmd.PrintErrf("warning: `serve` will not take this configuration until the other clusters that its tenants name are added: %s\n", firstFew(missing))
	}
}
