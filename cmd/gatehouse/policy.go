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

// policyScope is the flags that say which cluster is asked about, and whether it is asked too.
type policyScope struct {
	live    *bool
	cluster *string
}

// policyFlags adds --live and --cluster to a command. Without --cluster it covers what the text says.
func policyFlags(cmd *cobra.Command, withoutCluster string) policyScope {
	return policyScope{
		live:    cmd.Flags().Bool("live", false, "read ClusterRoles, scopes, Namespaces and Gatehouse's resources from the cluster, with Gatehouse's credential"),
		cluster: cmd.Flags().String("cluster", "", "`name` of a workload cluster (default: "+withoutCluster+")"),
	}
}

// liveCluster is the cluster that --live asks, and the management cluster, which may be the same.
type liveCluster struct {
	name               string
	transport          http.RoundTripper
	client, management *kube.Client
}

// connect uses the credentials that cfg names.
func (s policyScope) connect(ctx context.Context, cfg *config.Config) (c *liveCluster, err error) {
	c = &liveCluster{name: *s.cluster}
	c.transport, err = ownTransport(cfg)
	if err == nil {
		c.management, err = kube.ForTransport(c.transport)
	}
	c.client = c.management
	if err != nil || c.name == "" {
		return c, err
	}
	workload, err := resolveCluster(ctx, cfg, c.name)
	if err != nil {
		return nil, err
	}
	connection, err := workload.ownConnection(ctx)
	if err == nil {
		c.transport, err = transport.New(transport.Options{Config: connection, Untrusted: true})
	}
	if err != nil {
		return nil, fmt.Errorf("cluster %s: %w", c.name, err)
	}
	c.client, err = kube.ForTransport(c.transport)
	return c, err
}

// policy is the one that serve would have there: the files', with the resources, the namespaces and the roles.
func (c *liveCluster) policy(ctx context.Context, cfg *config.Config) (*authz.Policy, error) {
	assembly, err := live.Current(ctx, c.management, cfg)
	if err != nil {
		return nil, err
	}
	roles, err := cluster.ReadRoles(ctx, c.client)
	if err != nil {
		return nil, err
	}
	return assembly.Policy.In(c.name).WithRoles(roles), nil
}

// policyFor returns the policy to ask about a request, and fills in the
// request's scope. Without --live the cluster is nil.
func (s policyScope) policyFor(cmd *cobra.Command, cfg *config.Config, request *authz.Request) (*authz.Policy, *liveCluster, error) {
	if *s.live {
		policy, c, err := s.consult(cmd.Context(), cfg, request)
		if err != nil {
			return nil, nil, fmt.Errorf("%w; without --live, %s needs no cluster", err, cmd.Name())
		}
		return policy, c, nil
	}
	if err := s.checkCluster(cfg); err != nil {
		return nil, nil, err
	}
	if request.Scope == authz.ScopeUnknown {
		request.Scope = cfg.Policy.DeclaredScope(request.APIGroup, request.Resource)
	}
	if cfg.Policy.NeedsNamespaces() {
		cmd.PrintErrf("warning: without --live, %s sees no resources, and no selected or self-service namespaces\n", cmd.Name())
	}
	return cfg.Policy.In(*s.cluster), nil, nil
}

// checkCluster refuses a name that is in none of the configurations, which would pass for a cluster that nobody can use.
func (s policyScope) checkCluster(configs ...*config.Config) (err error) {
	for _, cfg := range configs {
		if *s.cluster == "" || slices.Contains(cfg.Policy.Clusters(), *s.cluster) {
			return nil
		}
		_, err = fleetOfFiles(cfg).cluster(*s.cluster)
		if err == nil {
			return nil
		}
	}
	return err
}

func (s policyScope) consult(ctx context.Context, cfg *config.Config, request *authz.Request) (*authz.Policy, *liveCluster, error) {
	c, err := s.connect(ctx, cfg)
	if err != nil {
		return nil, nil, err
	}
	policy, err := c.policy(ctx, cfg)
	if err != nil || request.Resource == "" {
		return policy, c, err
	}
	request.Scope, err = cluster.NewScopes(c.client).Lookup(ctx, request.APIGroup, "", request.Resource)
	if errors.Is(err, cluster.ErrNoResource) {
		err = fmt.Errorf("the cluster has no resource %q in the group %q; `kubectl api-resources -o name` lists those it has", request.Resource, request.APIGroup)
	}
	return policy, c, err
}
