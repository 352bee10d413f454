package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/server/serving"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// invitation is the values of the chart karmada-member that differ by member.
type invitation struct {
	Cluster struct {
		Name        string `json:"name"`
		APIEndpoint string `json:"apiEndpoint,omitempty"`
	} `json:"cluster"`
	Gatehouse struct {
		URL       string `json:"url"`
		CAPin     string `json:"caPin,omitempty"`
		JoinToken string `json:"joinToken"`
	} `json:"gatehouse"`
}

func newInviteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "invite USER",
		Short: "Let a Karmada member join: install its RBAC and print the values for its chart",
		Long: `Print the values with which the chart karmada-member joins a cluster to Karmada:
Gatehouse's address, its CA's pin, the cluster's name and a one-time join token.
A tenant must list USER with the source gatehouse, and have the param cluster.

With --kubeconfig it runs "gatehouse apply" first.`,
		Example: `  gatehouse invite member-1 --kubeconfig karmada-admin.kubeconfig > member-1.yaml`,
		Args:    cobra.ExactArgs(1),
	}
	path := configFlag(cmd)
	cmd.Flags().String("kubeconfig", "", "a Karmada administrator's kubeconfig `file` (default: the RBAC is installed already)")
	cmd.Flags().String("context", "", "`name` of the context in that file (default: its current one)")
	ttl := cmd.Flags().String("ttl", "1h", "how long the join token lasts, as a `duration`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		lifetime, err := document.ParseDuration(*ttl)
		if err != nil {
			return fmt.Errorf("--ttl: %w", err)
		}
		cfg, store, err := openState(*path)
		if err != nil {
			return err
		}
		tenant, err := tenantOfAgent(cfg, args[0])
		if err != nil {
			return err
		}
		if err := applyFirst(cmd); err != nil {
			return err
		}
		if err := store.Verify(cmd.Context()); err != nil {
			return err
		}
		values, err := newInvitation(cmd.Context(), cfg.Gateway.Spec, tenant, store)
		if err != nil {
			return err
		}
		secret, token, err := credentials.Create(cmd.Context(), store, credentials.Join, args[0], nil, lifetime)
		if err != nil {
			return err
		}
		values.Gatehouse.JoinToken = secret
		text, err := yaml.Marshal(values)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(text)
		}
		if err != nil {
			return fmt.Errorf("print the values: %w; invite the member again", err)
		}
		if cfg.Gateway.Spec.PublicURL == "" {
			cmd.PrintErrf("warning: the Gateway has no publicURL, so the member is sent to %s\n", values.Gatehouse.URL)
		}
		cmd.PrintErrf("The values hold a join token for %s, good for one enrollment until %s. Give them to Helm in the member cluster.\n", token.Identity(), tableTime(token.Expires))
		return nil
	}
	return cmd
}

// tenantOfAgent returns the one tenant that gives the user a cluster.
func tenantOfAgent(cfg *config.Config, user string) (*authz.Tenant, error) {
	isUser := func(m authz.Member) bool { return m.Source == config.BuiltinSource && m.User == user }
	var found *authz.Tenant
	for _, tenant := range cfg.Documents.Tenants {
		if len(tenant.Spec.Params["cluster"]) != 1 || !slices.ContainsFunc(tenant.Spec.Members, isUser) {
			continue
		}
		if found != nil {
			return nil, fmt.Errorf("the tenants %s and %s both give %q a cluster; give each member a user of its own", found.Metadata.Name, tenant.Metadata.Name, user)
		}
		found = &tenant
	}
	if found == nil {
		return nil, fmt.Errorf("no tenant gives %[1]q a cluster; add one with params: {cluster: %[1]q} and the member {source: gatehouse, user: %[1]q, profile: karmada-agent}", user)
	}
	return found, nil
}

// applyFirst keeps apply's report off standard output, which holds the values.
func applyFirst(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if !flags.Changed("kubeconfig") {
		if flags.Changed("context") {
			return errors.New("--context needs --kubeconfig")
		}
		return nil
	}
	var args []string
	for _, name := range []string{"config", "kubeconfig", "context"} {
		args = append(args, "--"+name+"="+flags.Lookup(name).Value.String())
	}
	apply := newApplyCommand()
	apply.SilenceErrors, apply.SilenceUsage = true, true
	apply.SetArgs(args)
	apply.SetOut(cmd.ErrOrStderr())
	apply.SetErr(cmd.ErrOrStderr())
	if err := apply.ExecuteContext(cmd.Context()); err != nil {
		return fmt.Errorf("gatehouse apply: %w", err)
	}
	return nil
}

func newInvitation(ctx context.Context, spec config.GatewaySpec, tenant *authz.Tenant, store state.Store) (*invitation, error) {
	values := &invitation{}
	values.Cluster.Name = tenant.Spec.Params["cluster"][0]
	if endpoints := tenant.Spec.Params["karmadaAPIEndpoints"]; len(endpoints) > 0 {
		values.Cluster.APIEndpoint = endpoints[0]
	}
	values.Gatehouse.URL = spec.URL()
	if !spec.OwnCA() {
		return values, nil
	}
	ca, err := serving.OpenCA(ctx, store)
	if err != nil {
		return nil, err
	}
	values.Gatehouse.CAPin = ca.Pin()
	return values, nil
}
