package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/protocol"
)

func newWhoAmICommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "whoami",
		Short:   "Show who you are to Gatehouse, what you hold and until when, and what you can ask for",
		Example: "  gatehouse whoami --kubeconfig team-a.kubeconfig",
		Args:    cobra.NoArgs,
	}
	connect := callerFlags(cmd)
	output := cmd.Flags().StringP("output", "o", "text", "`format`: text or json")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *output != "text" && *output != "json" {
			return fmt.Errorf("--output %q is not a format; give text or json", *output)
		}
		caller, err := connect()
		if err != nil {
			return err
		}
		who, err := caller.WhoAmI(cmd.Context())
		if err != nil {
			return err
		}
		if *output == "text" {
			return printWhoAmI(cmd.OutOrStdout(), who)
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return encoder.Encode(who)
	}
	return cmd
}

func printWhoAmI(out io.Writer, who *protocol.WhoAmI) error {
	var text strings.Builder
	line := func(label, value string) { fmt.Fprintf(&text, "%-11s %s\n", label, printable.Line(value)) }
	line("User", who.Source+":"+who.User)
	line("Groups", cmp.Or(strings.Join(who.Groups, ", "), "none"))
	if !who.Expires.IsZero() {
		line("Credential", "until "+tableTime(who.Expires))
	}
	if who.Recorded {
		line("Shells", "recorded")
	}

	type row struct {
		cluster string
		cells   []string
	}
	var rows []row
	for _, g := range who.Grants {
		access := "standing"
		if g.Approval != "" {
			access = "approval " + g.Approval
		}
		rows = append(rows, row{g.Cluster, []string{g.Tenant, g.Profile, access, optionalTime(g.Expires), strings.Join(g.Namespaces, ",")}})
	}
	for _, o := range who.OnRequest {
		access := "on request, up to " + protocol.ShortDuration(time.Duration(o.MaxSeconds)*time.Second)
		rows = append(rows, row{o.Cluster, []string{o.Tenant, o.Profile, access, "", strings.Join(o.Namespaces, ",")}})
	}
	if len(rows) == 0 {
		line("Grants", "none")
	} else {
		text.WriteString("\n")
		slices.SortStableFunc(rows, func(a, b row) int { return cmp.Compare(a.cluster, b.cluster) })
		cells, cluster := func(r row) []string { return printableCells(r.cells) }, func(r row) string { return r.cluster }
		if err := printByCluster(&text, "table", rows, "TENANT\tPROFILE\tACCESS\tUNTIL\tNAMESPACES", "TENANT", cells, cluster); err != nil {
			return err
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
