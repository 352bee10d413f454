package main

import (
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/review"
	"gatehouse.dev/gatehouse/internal/config"
)

func newWhoCanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "who-can [VERB RESOURCE[.GROUP][/SUBRESOURCE] [NAME]]",
		Short: "Name every member that could make a request, or review all access",
		Long: `Name every member that could make a request, with its conditions, its end and
whether it needs approval. For a passthrough member the answer is the apiserver's,
and the terms say so. A namespace or a name that you leave out stands for any.

Without a verb, list every rule of every member. With -n, that review keeps the
rules that hold in one namespace.

A ClusterRole's rules are known only with --live, and a workload cluster's only with
--cluster too. Otherwise each member with such a profile is listed, on the condition
that the role allows the request. The table shortens long lists. CSV and JSON have
them whole, and name the rule and its line.`,
		Example: `  gatehouse who-can --live get secrets -n payments
  gatehouse who-can create pods/exec
  gatehouse who-can --live -o csv > review.csv`,
	}
	path, scope := configFlag(cmd), policyFlags(cmd, "every cluster")
	namespace := cmd.Flags().StringP("namespace", "n", "", "the request's `namespace`")
	output := cmd.Flags().StringP("output", "o", "table", "`format`: table, csv or json")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkFormat(*output, "table", "csv", "json"); err != nil {
			return err
		}
		request := authz.Request{Namespace: *namespace}
		var err error
		if len(args) > 0 {
			request, err = parseRequest(args, *namespace)
		}
		if err != nil {
			return err
		}
		if slices.Contains([]string{request.Namespace, request.Name}, "*") {
			return errors.New("* is no name; leave out the name or the namespace to ask about any")
		}
		cfg, err := config.Load(*path)
		if err != nil {
			return err
		}
		known := request.Scope
		policy, _, err := scope.policyFor(cmd, cfg, &request)
		if err != nil {
			return err
		}
		if !*scope.live {
			request.Scope = known // what one rule says of a scope must not hide another rule
		}
		if len(args) == 0 {
			return printAccess(cmd, *output, policy.Review(*namespace, time.Now()))
		}
		return printAccess(cmd, *output, policy.WhoCan(request, time.Now()))
	}
	return cmd
}

func printAccess(cmd *cobra.Command, format string, entries []authz.Access) error {
	switch {
	case format == "json":
		return printJSON(cmd.OutOrStdout(), append([]authz.Access{}, entries...))
	case format == "csv":
		return review.WriteCSV(cmd.OutOrStdout(), entries)
	case len(entries) == 0:
		cmd.PrintErrln("No member can.")
		return nil
	}
	return review.WriteTable(cmd.OutOrStdout(), entries)
}
