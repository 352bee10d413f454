package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/workload"
)

func newClusterCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cluster",
		Short:   "Add, list and remove workload clusters",
		Example: "  gatehouse cluster add alpha --kubeconfig alpha-admin.kubeconfig",
	}
	cmd.AddCommand(newClusterAddCommand(), newClusterListCommand(), newClusterRemoveCommand())
	return cmd
}

func oneClusterName(_ *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("give the cluster's name, and nothing else without a flag")
	}
	if !workload.IsName(args[0]) {
		return fmt.Errorf("%.70q cannot name a cluster; use at most 63 lower-case letters, digits, dots and hyphens", args[0])
	}
	return nil
}

// checkIsOfFiles refuses a name that is the controller's.
func (f *fleet) checkIsOfFiles(name string) error {
	cluster := f.Clusters[name]
	if cluster == nil || cluster.Spec.AdminSecret == nil {
		return nil
	}
	return fmt.Errorf("changed nothing: the cluster %s has an adminSecret (%s), so the controller installs it, and cleans up when that document is deleted", name, cluster.Position)
}
