package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/compare"
	"gatehouse.dev/gatehouse/internal/admin/resources"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
)

// The exit statuses of diff are those of diff(1).
const (
	exitDiffers = 1
	exitTrouble = 2
)

type diffOptions struct {
	scope  policyScope
	logs   *auditLogs
	output *string
}

func newDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff OLD NEW",
		Short: "Say who gains and who loses what between two configurations",
		Long: `Say who gains and who loses what between two configurations, the widest gains
first, and which other settings change. OLD and NEW are files or directories. Order,
layout and comments do not count. The files that a configuration names are not read.

With --audit, also judge each request that Gatehouse served in that log by NEW, and
group those that would be refused or show less. A record has no body and no claims,
so a request that would depend on them is reported as not settled.

--live reaches the cluster with OLD's credential, and never with one that NEW names.

Exit status: 0 nothing differs, 1 something does, 2 a mistake.`,
		Example: `  gatehouse diff gatehouse.yaml proposed.yaml
  gatehouse diff --live --audit 'audit.log*' config/ proposed/
  gatehouse diff -o markdown base/config config > comment.md`,
	}
	o := &diffOptions{scope: policyFlags(cmd, "every cluster"), logs: auditFlag(cmd, "replay")}
	o.output = cmd.Flags().StringP("output", "o", "text", "`format`: text, markdown or json")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{exitTrouble, cmd.Root().FlagErrorFunc()(cmd, err)}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := o.compare(cmd, args)
		if err == nil {
			err = printReport(cmd.OutOrStdout(), *o.output, report)
		}
		switch {
		case err != nil:
			return exitError{exitTrouble, err}
		case report.Differs():
			return exitError{code: exitDiffers}
		}
		return nil
	}
	return cmd
}

func (o *diffOptions) compare(cmd *cobra.Command, paths []string) (*compare.Report, error) {
	if len(paths) != 2 {
		return nil, errors.New("give two configurations, the old and the new, as in `gatehouse diff gatehouse.yaml proposed.yaml`")
	}
	if err := checkFormat(*o.output, "text", "markdown", "json"); err != nil {
		return nil, err
	}
	before, oldErr := o.load(paths[0])
	after, newErr := o.load(paths[1])
	if err := errors.Join(oldErr, newErr); err != nil {
		return nil, err
	}
	// What a rule says of a scope may be wrong, and would then hide another rule.
	scopeOf := func(group, resource string) authz.Scope { return resources.Scope(group, resource) }
	if *o.scope.live {
		var err error
		scopeOf, err = o.joinCluster(cmd.Context(), &before, &after)
		if err != nil {
			return nil, fmt.Errorf("%w; without --live, diff needs no cluster", err)
		}
	} else if err := o.scope.checkCluster(before.Config, after.Config); err != nil {
		return nil, err
	}

	now := time.Now()
	report, err := compare.Compare(before, after, scopeOf, now)
	if err != nil || !o.logs.given() {
		return report, err
	}
	replayer := compare.NewReplayer(before, after, scopeOf, now)
	summary, err := o.logs.read(cmd, replayer.Add)
	if err != nil {
		return nil, err
	}
	report.Traffic = replayer.Traffic()
	if summary.Requests == report.Traffic.Skipped {
		return nil, errors.New("the log has no request that Gatehouse served; give --audit Gatehouse's own log, since an apiserver's does not name its callers' sources")
	}
	return report, nil
}

func (o *diffOptions) load(path string) (compare.Side, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return compare.Side{}, err
	}
	return compare.Side{Config: cfg, Policy: cfg.Policy.In(*o.scope.cluster), Cluster: *o.scope.cluster}, nil
}

// joinCluster gives both sides what the cluster adds. The new side may be a
// stranger's proposal, whose kubeconfig could run any program, so it is not used.
func (o *diffOptions) joinCluster(ctx context.Context, before, after *compare.Side) (scopeOf func(group, resource string) authz.Scope, err error) {
	asked, err := o.scope.connect(ctx, before.Config)
	if err != nil {
		return nil, err
	}
	for _, side := range []*compare.Side{before, after} {
		side.Live = true
		side.Policy, err = asked.policy(ctx, side.Config)
		if err != nil {
			return nil, err
		}
	}
	served, _, err := cluster.Discover(ctx, asked.client)
	if err != nil {
		return nil, err
	}
	scopes := map[[2]string]authz.Scope{}
	for _, resource := range served {
		scopes[[2]string{resource.APIGroup, resource.Resource}] = resource.Scope
	}
	return func(group, resource string) authz.Scope { return scopes[[2]string{group, resource}] }, nil
}

func printReport(out io.Writer, format string, report *compare.Report) (err error) {
	switch format {
	case "json":
		return printJSON(out, report)
	case "markdown":
		_, err = io.WriteString(out, report.Markdown())
	default:
		_, err = io.WriteString(out, report.Text())
	}
	return err
}
