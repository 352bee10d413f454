package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/explain"
	"gatehouse.dev/gatehouse/internal/claimname"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
)

// The exit statuses of explain. A mistake has its own, so that a script never
// takes it for a denial.
const (
	exitDenied  = 1
	exitUnknown = 2
	exitMistake = 3
)

type explainOptions struct {
	path                        *string
	scope                       policyScope
	caller                      authn.Identity
	claims                      []string
	namespace, manifest, output string
}

func newExplainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain --source S --user U VERB RESOURCE[.GROUP][/SUBRESOURCE] [NAME]",
		Short: "Say what the policy decides for a caller's request, and by which rule",
		Long: `Say what the policy decides for a caller's request: the tenant, member, profile
and rule with their file and line, the upstream identity and a list's slices, or
for a denial the nearest miss. It does not look at credentials or revocations.

Kubernetes' own resources may go by their short or singular names; any other
needs PLURAL.GROUP. A RESOURCE that starts with / is a URL path. Without -n, a
request is for all namespaces.

With -f in place of the request, run the checks and guards on each object of a
manifest, as if the caller created it, or deleted it if you add the word delete.
With --live an object is judged as the server would judge an apply: after a dry run
as the tenant, and against the one that is stored. JSON has one value for each object.

Exit status: 0 allowed, 1 denied, 2 unknown without --live, 3 a mistake.`,
		Example: `  gatehouse explain --live --source corp --user alice --group team-a -n team-a create pods/exec web
  gatehouse explain --source gatehouse --user agent -o json list machines.cluster.x-k8s.io
  gatehouse explain --live --source github --user ci --claim repository=example/app -n app patch deploy web
  gatehouse explain --live --source corp --user alice --group team-a -n team-a -f service.yaml`,
	}
	o := &explainOptions{path: configFlag(cmd), scope: policyFlags(cmd, "the management cluster")}
	flags := cmd.Flags()
	flags.StringVar(&o.caller.Source, "source", "", "`name` of the source that vouches for the caller")
	flags.StringVar(&o.caller.User, "user", "", "the caller's `name` in that source")
	flags.StringArrayVar(&o.caller.Groups, "group", nil, "`name` of a group of the caller; may be repeated")
	flags.StringArrayVar(&o.claims, "claim", nil, "a claim of the caller's token, as `NAME=VALUE`; may be repeated")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "the request's `namespace`")
	flags.StringVarP(&o.manifest, "filename", "f", "", "a manifest `file` whose objects the caller writes, or - for standard input")
	flags.StringVarP(&o.output, "output", "o", "text", "`format`: text or json")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{exitMistake, cmd.Root().FlagErrorFunc()(cmd, err)}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		explanations, err := o.explain(cmd, args)
		if err == nil {
			err = o.print(cmd.OutOrStdout(), explanations)
		}
		anyIs := func(decision string) bool {
			return slices.ContainsFunc(explanations, func(e authz.Explanation) bool { return e.Decision == decision })
		}
		switch {
		case err != nil:
			return exitError{exitMistake, err}
		case anyIs("denied"):
			return exitError{code: exitDenied}
		case anyIs("unknown"):
			return exitError{code: exitUnknown}
		}
		return nil
	}
	return cmd
}

func (o *explainOptions) explain(cmd *cobra.Command, args []string) ([]authz.Explanation, error) {
	if err := checkFormat(o.output, "text", "json"); err != nil {
		return nil, err
	}
	var request authz.Request
	var err error
	if o.manifest == "" {
		request, err = parseRequest(args, o.namespace)
	} else if len(args) > 0 && !slices.Equal(args, []string{"delete"}) {
		err = errors.New("with -f the manifest says what is written, so give no request, or only the word delete")
	}
	if err != nil {
		return nil, err
	}
	cfg, err := config.Load(*o.path)
	if err != nil {
		return nil, err
	}
	if err := o.completeCaller(cfg.Gateway.Spec.SourceNames()); err != nil {
		return nil, err
	}
	policy, asked, err := o.scope.policyFor(cmd, cfg, &request)
	if err != nil {
		return nil, err
	}
	if o.manifest == "" {
		return []authz.Explanation{policy.Explain(&o.caller, request, time.Now())}, nil
	}

	writer := &explain.Writer{Policy: policy, Caller: &o.caller, Namespace: o.namespace, Deletes: len(args) > 0, Warn: warner(cmd)}
	if asked != nil {
		writer.Upstream = asked.transport
		writer.Served, _, err = cluster.Discover(cmd.Context(), asked.client)
	}
	if err != nil {
		return nil, err
	}
	return o.explainManifest(cmd, writer)
}

func (o *explainOptions) explainManifest(cmd *cobra.Command, writer *explain.Writer) (explanations []authz.Explanation, err error) {
	in := cmd.InOrStdin()
	if o.manifest != "-" {
		file, err := os.Open(o.manifest)
		if err != nil {
			return nil, fmt.Errorf("read the manifest: %w", err)
		}
		defer file.Close()
		in = file
	}
	objects, err := explain.ReadManifest(in)
	if err != nil {
		return nil, fmt.Errorf("read the manifest %s: %w", o.manifest, err)
	}
	for _, object := range objects {
		explanation, err := writer.Explain(cmd.Context(), object, time.Now())
		if err != nil {
			return nil, err
		}
		explanations = append(explanations, explanation)
	}
	return explanations, nil
}

func (o *explainOptions) print(out io.Writer, explanations []authz.Explanation) (err error) {
	for i, explanation := range explanations {
		if o.output == "json" {
			err = printJSON(out, explanation)
		} else {
			if i > 0 {
				fmt.Fprintln(out)
			}
			err = printExplanation(out, explanation)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *explainOptions) completeCaller(sources []string) error {
	switch {
	case o.caller.Source == "" || o.caller.User == "":
		return fmt.Errorf("say who is calling, with --user and --source (%s)", strings.Join(sources, ", "))
	case !slices.Contains(sources, o.caller.Source):
		return fmt.Errorf("the Gateway has no source named %q; %s", o.caller.Source, document.Suggest(o.caller.Source, sources))
	}
	o.caller.Claims = map[string][]string{}
	for _, claim := range o.claims {
		name, value, ok := strings.Cut(claim, "=")
		if !ok || name == "" {
			return fmt.Errorf("--claim %q has no name or no value; write NAME=VALUE", claim)
		}
		key := claimname.Key(name)
		o.caller.Claims[key] = append(o.caller.Claims[key], value)
	}
	return nil
}
