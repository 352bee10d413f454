package main

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
)

func newProfileCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "profile",
		Short: "List and print the built-in profiles and guards, or learn one from an audit log",
		Example: `  gatehouse profile list
  gatehouse profile show karmada-agent`,
	}
	cmd.AddCommand(&cobra.Command{
		Use:     "list",
		Short:   "List the built-in profiles and guards",
		Example: "  gatehouse profile list",
		Args:    cobra.NoArgs,
		RunE:    listProfiles,
	}, &cobra.Command{
		Use:     "show NAME",
		Short:   "Print a built-in profile or guard, as YAML to read or to copy under a new name",
		Example: "  gatehouse profile show karmada-agent",
		Args:    cobra.ExactArgs(1),
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
			return builtinNames(), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: showProfile,
	}, newProfileLearnCommand())
	return cmd
}

func listProfiles(cmd *cobra.Command, _ []string) error {
	w := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	fmt.Fprintln(w, "NAME\tKIND\tDESCRIPTION")
	builtins := authz.Builtins()
	for _, kind := range []string{"Profile", "Guard"} {
		for _, b := range builtins {
			if b.Kind != kind {
				continue
			}
			description := strings.TrimSpace(b.Description)
			if b.Optional {
				description += " (off unless the Gateway's guards list it)"
			}
			fmt.Fprintf(w, "%s\t%s\t%s\n", b.Name, b.Kind, description)
		}
	}
	return w.Flush()
}

func showProfile(cmd *cobra.Command, args []string) error {
	for _, b := range authz.Builtins() {
		if b.Name == args[0] {
			_, err := cmd.OutOrStdout().Write(b.YAML)
			return err
		}
	}
	return fmt.Errorf("no built-in profile or guard is named %q; %s", args[0], document.Suggest(args[0], builtinNames()))
}

func builtinNames() (names []string) {
	for _, b := range authz.Builtins() {
		names = append(names, b.Name)
	}
	return names
}
