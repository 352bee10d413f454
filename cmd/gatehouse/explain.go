package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/resources"
	"gatehouse.dev/gatehouse/internal/claimname"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/internal/live"
)

// The exit statuses of explain. A mistake has its own, so that a script never
// takes it for a denial.
const (
	exitDenied  = 1
	exitUnknown = 2
	exitMistake = 3
)

type explainOptions struct {
	path              *string
	live              bool
	caller            authn.Identity
	claims            []string
	namespace, output string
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

Exit status: 0 allowed, 1 denied, 2 unknown without --live, 3 a mistake.`,
		Example: `  gatehouse explain --live --source corp --user alice --group team-a -n team-a create pods/exec web
  gatehouse explain --source gatehouse --user agent -o json list machines.cluster.x-k8s.io
  gatehouse explain --live --source github --user ci --claim repository=example/app -n app patch deploy web`,
	}
	o := &explainOptions{path: configFlag(cmd)}
	flags := cmd.Flags()
	flags.BoolVar(&o.live, "live", false, "read ClusterRoles, scopes, Namespaces and Gatehouse's resources from the cluster, with Gatehouse's credential")
	flags.StringVar(&o.caller.Source, "source", "", "`name` of the source that vouches for the caller")
	flags.StringVar(&o.caller.User, "user", "", "the caller's `name` in that source")
	flags.StringArrayVar(&o.caller.Groups, "group", nil, "`name` of a group of the caller; may be repeated")
	flags.StringArrayVar(&o.claims, "claim", nil, "a claim of the caller's token, as `NAME=VALUE`; may be repeated")
	flags.StringVarP(&o.namespace, "namespace", "n", "", "the request's `namespace`")
	flags.StringVarP(&o.output, "output", "o", "text", "`format`: text or json")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return exitError{exitMistake, cmd.Root().FlagErrorFunc()(cmd, err)}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		decision, err := o.run(cmd, args)
		switch {
		case err != nil:
			return exitError{exitMistake, err}
		case decision == "allowed":
			return nil
		case decision == "unknown":
			return exitError{code: exitUnknown}
		}
		return exitError{code: exitDenied}
	}
	return cmd
}

func (o *explainOptions) run(cmd *cobra.Command, args []string) (decision string, err error) {
	if o.output != "text" && o.output != "json" {
		return "", fmt.Errorf("--output %q is not a format; use text or json", o.output)
	}
	request, err := parseRequest(args, o.namespace)
	if err != nil {
		return "", err
	}
	cfg, err := config.Load(*o.path)
	if err != nil {
		return "", err
	}
	if err := o.completeCaller(cfg.Gateway.Spec.SourceNames()); err != nil {
		return "", err
	}
	policy := cfg.Policy
	if o.live {
		policy, err = consultCluster(cmd.Context(), cfg, &request)
		if err != nil {
			return "", fmt.Errorf("%w; without --live, explain needs no cluster", err)
		}
	} else if request.Scope == authz.ScopeUnknown {
		request.Scope = policy.DeclaredScope(request.APIGroup, request.Resource)
	}
	if !o.live && policy.NeedsNamespaces() {
		cmd.PrintErrln("warning: without --live, explain sees no resources, and no selected or self-service namespaces")
	}

	explanation := policy.Explain(&o.caller, request, time.Now())
	if o.output == "text" {
		return explanation.Decision, printExplanation(cmd.OutOrStdout(), explanation)
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return explanation.Decision, encoder.Encode(explanation)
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

func parseRequest(args []string, namespace string) (authz.Request, error) {
	if len(args) < 2 || len(args) > 3 {
		return authz.Request{}, errors.New("give a verb, a resource and perhaps a name, as in `get pods` or `create pods/exec web`")
	}
	r := authz.Request{Verb: strings.ToLower(args[0]), Namespace: namespace}
	if strings.HasPrefix(args[1], "/") {
		return authz.Request{Verb: r.Verb, Path: args[1]}, nil
	}
	if verbs := []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}; !slices.Contains(verbs, r.Verb) {
		return r, fmt.Errorf("%q is not a verb of the API (exec is `create pods/exec`, and apply is `patch`); %s", args[0], document.Suggest(r.Verb, verbs))
	}
	if len(args) == 3 {
		r.Name = args[2]
	}
	var target string
	target, r.Subresource, _ = strings.Cut(strings.ToLower(args[1]), "/")
	r.Resource, r.APIGroup, _ = strings.Cut(target, ".")
	if known, ok := resources.Find(r.Resource, r.APIGroup); ok {
		r.APIGroup, r.Resource, r.Scope = known.Group, known.Plural, known.Scope
	} else if r.APIGroup == "" || r.Resource == "" {
		return r, fmt.Errorf("%q is not one of Kubernetes' own resources; write its plural name and its group, as in machines.cluster.x-k8s.io (`kubectl api-resources -o name` lists them)", target)
	}
	r.MayCreate = r.Verb == "update"
	return r, nil
}

// ownClient reaches the upstream with Gatehouse's own credential.
func ownClient(cfg *config.Config) (*kube.Client, error) {
	settings := cfg.Gateway.Spec.Upstream
	connection, err := transport.New(transport.Options{Kubeconfig: settings.Kubeconfig, Servers: settings.Servers})
	if err != nil {
		return nil, err
	}
	return kube.ForTransport(connection)
}

// consultCluster learns what serve would: the whole policy, the roles' rules and the resource's scope.
func consultCluster(ctx context.Context, cfg *config.Config, request *authz.Request) (*authz.Policy, error) {
	client, err := ownClient(cfg)
	if err != nil {
		return nil, err
	}
	assembly, err := live.Current(ctx, client, cfg)
	if err != nil {
		return nil, err
	}
	roles, err := cluster.ReadRoles(ctx, client)
	if err != nil {
		return nil, err
	}
	if request.Resource != "" {
		request.Scope, err = cluster.NewScopes(client).Lookup(ctx, request.APIGroup, "", request.Resource)
	}
	if errors.Is(err, cluster.ErrNoResource) {
		err = fmt.Errorf("the cluster has no resource %q in the group %q; `kubectl api-resources -o name` lists those it has", request.Resource, request.APIGroup)
	}
	return assembly.Policy.WithRoles(roles), err
}
