package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/admin/invite"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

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
	kubeconfig := cmd.Flags().String("kubeconfig", "", "a Karmada administrator's kubeconfig `file` (default: the RBAC is installed already)")
	context := cmd.Flags().String("context", "", "`name` of the context in that file (default: its current one)")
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
		tenants, err := allTenants(cmd.Context(), cfg)
		if err != nil {
			return err
		}
		tenant, err := invite.TenantOf(tenants, args[0])
		if err != nil {
			return err
		}
		if cmd.Flags().Changed("kubeconfig") {
			if err := applyFirst(cmd, cfg, *kubeconfig, *context); err != nil {
				return fmt.Errorf("gatehouse apply: %w", err)
			}
		} else if cmd.Flags().Changed("context") {
			return errors.New("--context needs --kubeconfig")
		}
		if err := store.Verify(cmd.Context()); err != nil {
			return err
		}
		values, err := invite.NewValues(cmd.Context(), cfg.Gateway.Spec, tenant, store)
		if err != nil {
			return err
		}
		secret, token, err := createToken(cmd, store, credentials.Join, args[0], nil, lifetime)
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

// allTenants returns those of the files, and of the resources that are in force.
func allTenants(ctx context.Context, cfg *config.Config) ([]authz.Tenant, error) {
	tenants := slices.Clone(cfg.Documents.Tenants)
	if !cfg.Gateway.Spec.Policy.FromCluster {
		return tenants, nil
	}
	client, err := ownClient(cfg)
	if err != nil {
		return nil, err
	}
	assembly, err := live.Current(ctx, client, cfg)
	if err != nil {
		return nil, err
	}
	for _, tenant := range assembly.Tenants {
		tenants = append(tenants, *tenant)
	}
	return tenants, nil
}

// applyFirst keeps apply's report off standard output, which holds the values.
func applyFirst(cmd *cobra.Command, cfg *config.Config, kubeconfig, context string) error {
	printWarnings(cmd, cfg)
	admin, err := install.Connect(kubeconfig, context)
	if err != nil {
		return err
	}
	survey, err := admin.Prepare(cmd.Context(), cfg, install.Intent{RBAC: cfg.Gateway.Spec.RBAC}, warner(cmd))
	if err != nil {
		return err
	}
	return applyAndReport(cmd, cmd.ErrOrStderr(), admin, survey, false)
}
