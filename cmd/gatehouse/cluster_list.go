package main

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"gatehouse.dev/gatehouse/internal/admin/diagnose"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/printable"
)

// glancesAtOnce is large, since clusters that hang each take the whole timeout.
const glancesAtOnce = 256

// listedCluster is a row of `cluster list`.
type listedCluster struct {
	Name string `json:"name"`
	diagnose.Glance
	// From is kubeconfig or adminSecret.
	From    string   `json:"from,omitempty"`
	Tenants []string `json:"tenants"`
}

func newClusterListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the workload clusters, with their health and each credential's end",
		Long: `List the workload clusters of the files and of the resources. Each is asked once,
from this machine and with Gatehouse's own credential there. Standard error says
what is wrong with each that is not ok; that does not change the exit status.`,
		Example: `  gatehouse cluster list
  gatehouse cluster list --output json`,
		Args: cobra.NoArgs,
	}
	path, management, output := configFlag(cmd), managementFlag(cmd), listOutputFlag(cmd)
	patience := cmd.Flags().Duration("timeout", 3*time.Second, "how long to wait for a cluster's answer")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *patience <= 0 {
			return errors.New("--timeout must be more than zero")
		}
		if err := checkFormat(*output, "table", "json"); err != nil {
			return err
		}
		cfg, err := config.Load(*path)
		if err != nil {
			return err
		}
		f, err := readFleet(cmd.Context(), withManagement(cfg, *management))
		if err != nil {
			return err
		}
		rows := f.list(cmd.Context(), *patience)
		if err := printList(cmd.OutOrStdout(), *output, rows, "NAME\tHEALTH\tSERVER\tFROM\tCREDENTIAL\tEXPIRES\tTENANTS", clusterCells); err != nil {
			return err
		}
		for _, row := range rows {
			if row.Problem != "" {
				cmd.PrintErrf("%s: %s\n", printable.Line(row.Name), row.Problem)
			}
		}
		return nil
	}
	return cmd
}

func (f *fleet) list(ctx context.Context, patience time.Duration) []listedCluster {
	refused := f.refused()
	names := slices.AppendSeq(slices.Collect(maps.Keys(f.Clusters)), maps.Keys(refused))
	slices.Sort(names)
	rows := make([]listedCluster, len(names))
	var glances errgroup.Group
	glances.SetLimit(glancesAtOnce)
	for i, name := range names {
		row, document := &rows[i], f.Clusters[name]
		*row = listedCluster{Name: name, From: "kubeconfig", Tenants: f.Policy.In(name).Tenants()}
		if document == nil {
			row.From, row.Glance = "", diagnose.NotInForce(refused[name])
			continue
		}
		if document.Spec.AdminSecret != nil {
			row.From = "adminSecret"
		}
		glances.Go(func() error {
			row.Glance = diagnose.GlanceAt(ctx, f.describe(document).forDiagnosis(), patience)
			return nil
		})
	}
	_ = glances.Wait() // each row has its own failure
	return rows
}

func clusterCells(c listedCluster) []string {
	expires := optionalTime(c.Expires)
	if c.Credential == "token" {
		expires = cmp.Or(expires, "never")
	}
	return printableCells([]string{c.Name, string(c.Health), shorten(c.Server, 80), c.From, c.Credential, expires, firstFew(c.Tenants)})
}
