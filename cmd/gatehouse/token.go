package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

func newTokenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "token",
		Short: "Issue and list the tokens of the built-in source, gatehouse",
		Example: `  gatehouse token create --user ci --group deployers --ttl 30d
  gatehouse token list`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newTokenCreateCommand(), newTokenListCommand())
	return cmd
}

func newTokenCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create --user NAME --ttl DURATION",
		Short: "Issue a bearer token, or a one-time join token for a machine",
		Long: `Issue a token of the source named gatehouse. Standard output holds the token
alone. Only its hash is stored, so it cannot be shown again.

With --kubeconfig the token goes into a kubeconfig instead, which needs nothing
but kubectl. That flag names a file to write, never an administrator's, and
replaces only a file that this command wrote.`,
		Example: `  gatehouse token create --user ci --group deployers --ttl 30d > ci.token
  gatehouse token create --user alice --group team-a --ttl 8h --kubeconfig alice.kubeconfig
  gatehouse token create --user member-1 --ttl 1h --join`,
		Args: cobra.NoArgs,
	}
	path := configFlag(cmd)
	user := cmd.Flags().String("user", "", "the `name` that members match")
	groups := cmd.Flags().StringArray("group", nil, "a group's `name`; may be repeated")
	ttl := cmd.Flags().String("ttl", "", "how long the token lasts, as a `duration` such as 15m, 12h or 90d")
	join := cmd.Flags().Bool("join", false, "make a join token, good for one enrollment and nothing else")
	kubeconfig := tokenKubeconfigFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *user == "" || *ttl == "" {
			return errors.New("a token needs a user and a lifetime; give --user NAME and --ttl DURATION, such as --ttl 30d")
		}
		lifetime, err := document.ParseDuration(*ttl)
		if err != nil {
			return fmt.Errorf("--ttl: %w", err)
		}
		cfg, store, err := openAndVerifyState(cmd, *path)
		if err != nil {
			return err
		}
		kind := credentials.Bearer
		if *join {
			kind = credentials.Join
		}
		if err := kubeconfig.prepare(cmd, cfg.Gateway.Spec, store, kind); err != nil {
			return err
		}
		secret, token, err := createToken(cmd, store, kind, *user, *groups, lifetime)
		if err != nil {
			return err
		}
		if err := kubeconfig.deliver(cmd, cfg, secret, token.Identity()); err != nil {
			return fmt.Errorf("hand over the token: %w; create another", err)
		}
		cmd.PrintErrf("Created %s token %s for %s, valid until %s. It is not shown again.\n", kind, token.ID, token.Identity(), tableTime(token.Expires))
		return nil
	}
	return cmd
}

// listedToken is a row of `token list`.
type listedToken struct {
	credentials.Token
	Status string `json:"status"`
}

func newTokenListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List tokens and enrollments, without their secrets",
		Example: `  gatehouse token list
  gatehouse token list --output json`,
		Args: cobra.NoArgs,
	}
	path, output := configFlag(cmd), listOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		_, store, err := openAndVerifyState(cmd, *path)
		if err != nil {
			return err
		}
		tokens, err := credentials.List(cmd.Context(), store)
		if err != nil {
			return err
		}
		revocations, err := credentials.Revocations(cmd.Context(), store)
		if err != nil {
			return err
		}
		revoked, rows := credentials.NewRevoked(revocations), make([]listedToken, len(tokens))
		for i, token := range tokens {
			rows[i] = listedToken{token, "valid"}
			if revoked.Covers(token.Identity()) {
				rows[i].Status = "revoked"
			} else if time.Now().After(token.Expires) {
				rows[i].Status = "expired"
			}
		}
		return printList(cmd.OutOrStdout(), *output, rows, "ID\tKIND\tUSER\tGROUPS\tCREATED\tEXPIRES\tSTATUS", func(t listedToken) []string {
			return []string{t.ID, string(t.Kind), t.User, strings.Join(t.Groups, ","), tableTime(t.Created), tableTime(t.Expires), t.Status}
		})
	}
	return cmd
}
