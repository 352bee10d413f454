package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/tokenconfig"
	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

const toStdout = "-"

// tokenKubeconfig holds the flags with which `token create` writes a kubeconfig.
type tokenKubeconfig struct {
	path, cluster, namespace, caFile string
	systemCA                         bool
	roots                            []byte
}

func tokenKubeconfigFlags(cmd *cobra.Command) *tokenKubeconfig {
	var k tokenKubeconfig
	flags := cmd.Flags()
	flags.StringVar(&k.path, "kubeconfig", "", "new `file` to write a kubeconfig with the token to, or - for standard output")
	flags.StringVar(&k.cluster, "cluster", "", "`name` of the workload cluster of that kubeconfig's current context (default: the first cluster that the user has)")
	flags.StringVarP(&k.namespace, "namespace", "n", "", "that kubeconfig's default `namespace` (default: the first that the user has)")
	flags.StringVar(&k.caFile, "ca-file", "", "PEM `file` of the CA for that kubeconfig (default: the one behind the Gateway's certificate)")
	flags.BoolVar(&k.systemCA, "system-ca", false, "put no CA in that kubeconfig, as behind a gateway with a public certificate")
	return &k
}

// prepare does all that can fail before there is a token.
func (k *tokenKubeconfig) prepare(cmd *cobra.Command, spec config.GatewaySpec, store state.Marked, kind credentials.Kind) (err error) {
	switch {
	case k.path == "" && slices.ContainsFunc([]string{"kubeconfig", "cluster", "namespace", "ca-file", "system-ca"}, cmd.Flags().Changed):
		return errors.New("--kubeconfig needs a file, and --cluster, --namespace, --ca-file and --system-ca need --kubeconfig")
	case k.path == "":
		return nil
	case kind == credentials.Join:
		return errors.New("a join token is not accepted on the API, so it makes no kubeconfig; `gatehouse enroll` writes one")
	case k.caFile != "" && k.systemCA:
		return errors.New("give --ca-file or --system-ca, not both")
	case k.cluster != "" && !protocol.IsClusterName(k.cluster):
		return fmt.Errorf("%q is not a cluster's name; correct --cluster", k.cluster)
	case k.namespace != "" && len(validation.IsDNS1123Label(k.namespace)) > 0:
		return fmt.Errorf("%q is not a namespace's name; correct --namespace", k.namespace)
	}
	if k.path != toStdout {
		if err := tokenconfig.CheckPath(k.path); err != nil {
			return fmt.Errorf("made no token: %w", err)
		}
	}
	switch {
	case k.caFile != "":
		k.roots, err = client.Trust{CAFile: k.caFile}.Roots(cmd.Context(), spec.URL(), nil)
	case !k.systemCA:
		k.roots, err = tokenconfig.Roots(cmd.Context(), spec, store, warner(cmd))
	}
	return err
}

// deliver hands the token over, in the kubeconfig or by itself.
func (k *tokenKubeconfig) deliver(cmd *cobra.Command, cfg *config.Config, secret string, id *authn.Identity) error {
	if k.path == "" {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), secret)
		return err
	}
	spec := cfg.Gateway.Spec
	if spec.PublicURL == "" {
		cmd.PrintErrf("warning: the Gateway has no publicURL, so the kubeconfig points to %s\n", spec.URL())
	}
	policy, err := wholePolicy(cmd.Context(), cfg)
	if err != nil {
		policy = cfg.Policy
		if k.namespace == "" {
			cmd.PrintErrf("warning: the default namespace is chosen from the files alone; give --namespace, or mend this: %v\n", err)
		}
	}
	file := tokenconfig.Kubeconfig{Server: spec.URL(), Roots: k.roots, User: id.User, Token: secret, Contexts: k.contexts(cmd, policy, id)}
	text, err := file.Encode()
	if err != nil {
		return err
	}
	if k.path == toStdout {
		_, err := cmd.OutOrStdout().Write(text)
		return err
	}
	if err := tokenconfig.Write(k.path, text); err != nil {
		return err
	}
	cmd.PrintErrf("Wrote the kubeconfig %s.\n", k.path)
	return nil
}

// wholePolicy asks the cluster only if tenants or their namespaces come from there.
func wholePolicy(ctx context.Context, cfg *config.Config) (*authz.Policy, error) {
	if !cfg.Gateway.Spec.Policy.FromCluster && !cfg.Policy.NeedsNamespaces() {
		return cfg.Policy, nil
	}
	cluster, err := ownClient(cfg)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	assembly, err := live.Current(ctx, cluster, cfg)
	if err != nil {
		return nil, err
	}
	return assembly.Policy, nil
}

// contexts returns one for each cluster in which the user has a grant or can ask
// for one. The first is that of --cluster, or else of a cluster with a grant.
func (k *tokenKubeconfig) contexts(cmd *cobra.Command, policy *authz.Policy, id *authn.Identity) []tokenconfig.Context {
	var held, offered []tokenconfig.Context
	for _, cluster := range append([]string{""}, policy.Clusters()...) {
		var grants []*authz.Grant
		for _, membership := range policy.In(cluster).Memberships(id, time.Now()) {
			grants = append(grants, membership.Grant)
		}
		if len(grants) > 0 {
			held = append(held, tokenconfig.Context{Cluster: cluster, Namespace: firstNamespace(grants)})
			continue
		}
		for _, offer := range policy.In(cluster).OffersTo(id, time.Now()) {
			grants = append(grants, offer.Grant)
		}
		if len(grants) > 0 {
			offered = append(offered, tokenconfig.Context{Cluster: cluster, Namespace: firstNamespace(grants)})
		}
	}

	all := slices.Concat(held, offered)
	at := slices.IndexFunc(all, func(c tokenconfig.Context) bool { return c.Cluster == k.cluster })
	switch {
	case k.cluster != "" && at >= 0:
		all[0], all[at] = all[at], all[0]
	case k.cluster != "":
		cmd.PrintErrf("warning: %s has no tenant in a cluster %s yet, so its requests there will be refused\n", id, k.cluster)
		all = slices.Insert(all, 0, tokenconfig.Context{Cluster: k.cluster})
	case len(all) == 0:
		all = []tokenconfig.Context{{}}
	}
	all[0].Namespace = cmp.Or(k.namespace, all[0].Namespace)
	return all
}

func firstNamespace(grants []*authz.Grant) string {
	for _, grant := range grants {
		for _, namespace := range grant.Namespaces() {
			if len(validation.IsDNS1123Label(namespace)) == 0 {
				return namespace
			}
		}
	}
	return ""
}
