package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/resources"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/transport"
	"gatehouse.dev/gatehouse/internal/live"
)

// This file has what the commands that ask about a policy share.

// liveFlag adds --live to a command, and returns where its value goes.
func liveFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("live", false, "read ClusterRoles, scopes, Namespaces and Gatehouse's resources from the cluster, with Gatehouse's credential")
}

func checkFormat(given string, formats ...string) error {
	if slices.Contains(formats, given) {
		return nil
	}
	last := len(formats) - 1
	return fmt.Errorf("--output %q is not a format; use %s or %s", given, strings.Join(formats[:last], ", "), formats[last])
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// parseRequest reads VERB RESOURCE [NAME].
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

// ownTransport reaches the upstream with Gatehouse's own credential.
func ownTransport(cfg *config.Config) (http.RoundTripper, error) {
	settings := cfg.Gateway.Spec.Upstream
	return transport.New(transport.Options{Kubeconfig: settings.Kubeconfig, Servers: settings.Servers})
}

func ownClient(cfg *config.Config) (*kube.Client, error) {
	connection, err := ownTransport(cfg)
	if err != nil {
		return nil, err
	}
	return kube.ForTransport(connection)
}

// livePolicy is the policy that serve would have: the files', with the
// cluster's resources, namespaces and roles.
func livePolicy(ctx context.Context, client *kube.Client, cfg *config.Config) (*authz.Policy, error) {
	assembly, err := live.Current(ctx, client, cfg)
	if err != nil {
		return nil, err
	}
	roles, err := cluster.ReadRoles(ctx, client)
	if err != nil {
		return nil, err
	}
	return assembly.Policy.WithRoles(roles), nil
}

// policyFor returns the policy to ask about a request, and fills in the request's scope.
func policyFor(cmd *cobra.Command, cfg *config.Config, isLive bool, request *authz.Request) (*authz.Policy, error) {
	if isLive {
		policy, err := consultCluster(cmd.Context(), cfg, request)
		if err != nil {
			return nil, fmt.Errorf("%w; without --live, %s needs no cluster", err, cmd.Name())
		}
		return policy, nil
	}
	if request.Scope == authz.ScopeUnknown {
		request.Scope = cfg.Policy.DeclaredScope(request.APIGroup, request.Resource)
	}
	if cfg.Policy.NeedsNamespaces() {
		cmd.PrintErrf("warning: without --live, %s sees no resources, and no selected or self-service namespaces\n", cmd.Name())
	}
	return cfg.Policy, nil
}

func consultCluster(ctx context.Context, cfg *config.Config, request *authz.Request) (*authz.Policy, error) {
	client, err := ownClient(cfg)
	if err != nil {
		return nil, err
	}
	policy, err := livePolicy(ctx, client, cfg)
	if err != nil || request.Resource == "" {
		return policy, err
	}
	request.Scope, err = cluster.NewScopes(client).Lookup(ctx, request.APIGroup, "", request.Resource)
	if errors.Is(err, cluster.ErrNoResource) {
		err = fmt.Errorf("the cluster has no resource %q in the group %q; `kubectl api-resources -o name` lists those it has", request.Resource, request.APIGroup)
	}
	return policy, err
}
