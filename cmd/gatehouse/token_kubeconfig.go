package main

import (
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
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

const toStdout = "-"

// tokenKubeconfig holds the flags with which `token create` writes a kubeconfig.
type tokenKubeconfig struct {
	path, namespace, caFile string
	systemCA                bool
	roots                   []byte
}

func tokenKubeconfigFlags(cmd *cobra.Command) *tokenKubeconfig {
	var k tokenKubeconfig
	flags := cmd.Flags()
	flags.StringVar(&k.path, "kubeconfig", "", "new `file` to write a kubeconfig with the token to, or - for standard output")
	flags.StringVarP(&k.namespace, "namespace", "n", "", "that kubeconfig's default `namespace` (default: the first that the user has)")
	flags.StringVar(&k.caFile, "ca-file", "", "PEM `file` of the CA for that kubeconfig (default: the one behind the Gateway's certificate)")
	flags.BoolVar(&k.systemCA, "system-ca", false, "put no CA in that kubeconfig, as behind a gateway with a public certificate")
	return &k
}

// prepare does all that can fail before there is a token.
func (k *tokenKubeconfig) prepare(cmd *cobra.Command, spec config.GatewaySpec, store state.Marked, kind credentials.Kind) (err error) {
	switch {
	case k.path == "" && slices.ContainsFunc([]string{"kubeconfig", "namespace", "ca-file", "system-ca"}, cmd.Flags().Changed):
		return errors.New("--kubeconfig needs a file, and --namespace, --ca-file and --system-ca need --kubeconfig")
	case k.path == "":
		return nil
	case kind == credentials.Join:
		return errors.New("a join token is not accepted on the API, so it makes no kubeconfig; `gatehouse enroll` writes one")
	case k.caFile != "" && k.systemCA:
		return errors.New("give --ca-file or --system-ca, not both")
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
	file := tokenconfig.Kubeconfig{Server: spec.URL(), Roots: k.roots, User: id.User, Token: secret, Namespace: k.namespace}
	if file.Namespace == "" {
		policy, err := wholePolicy(cmd.Context(), cfg)
		if err != nil {
			cmd.PrintErrf("warning: the default namespace is chosen from the files alone; give --namespace, or mend this: %v\n", err)
			policy = cfg.Policy
		}
		file.Namespace = firstNamespace(policy, id)
	}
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

func firstNamespace(policy *authz.Policy, id *authn.Identity) string {
	for _, membership := range policy.Memberships(id, time.Now()) {
		for _, namespace := range membership.Grant.Namespaces() {
			if len(validation.IsDNS1123Label(namespace)) == 0 {
				return namespace
			}
		}
	}
	return ""
}
