package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/admin/revoke"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// revocationTarget holds the flags that say whose access is meant.
type revocationTarget struct{ source, user, token string }

func revocationFlags(cmd *cobra.Command) *revocationTarget {
	var t revocationTarget
	cmd.Flags().StringVar(&t.source, "source", "", "the `name` of the user's source; gatehouse for tokens and enrolled machines")
	cmd.Flags().StringVar(&t.user, "user", "", "the user's `name` or verified e-mail address in that source, in any letter case")
	cmd.Flags().StringVar(&t.token, "token", "", "one credential's `ID`, from the token list or an audit record")
	return &t
}

func (t *revocationTarget) revocation() (credentials.Revocation, error) {
	switch {
	case t.token != "" && t.source == "" && t.user == "":
		id, err := credentials.ParseID(t.token)
		return credentials.Revocation{TokenID: id}, err
	case t.token == "" && t.source != "" && t.user != "":
		return credentials.Revocation{Source: t.source, User: t.user}, nil
	}
	return credentials.Revocation{}, errors.New("say whose access is meant: give --source NAME and --user NAME, or --token ID")
}

func newRevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "revoke (--source NAME --user NAME | --token ID | --list)",
		Short: "End the access of a user of any source, or of one credential",
		Long: `End access, open watches and sessions included. The revocation is stored before
the command returns, and holds until unrevoke.

A user's revocation covers every credential of that user, those issued later
too. That of a join token covers all that was enrolled and renewed from it.

An e-mail address covers every token in which the issuer marks it verified, and
every user who has been seen with it. A name that was never seen draws a warning.`,
		Example: `  gatehouse revoke --source corp --user alice@example.com --reason "laptop lost"
  gatehouse revoke --token 3f9a1c0b7d2e4a68
  gatehouse revoke --list`,
		Args: cobra.NoArgs,
	}
	path, target, output := configFlag(cmd), revocationFlags(cmd), listOutputFlag(cmd)
	reason := cmd.Flags().String("reason", "", "`text` to show in the list of revocations")
	list := cmd.Flags().Bool("list", false, "list the revocations in force")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *list {
			if *target != (revocationTarget{}) || *reason != "" {
				return errors.New("--list revokes nothing; give it alone, or leave it out")
			}
			return listRevocations(cmd, *path, *output)
		}
		revocation, err := target.revocation()
		if err != nil {
			return err
		}
		revocation.Reason = strings.TrimSpace(*reason)
		if revocation.Reason != "" {
			if err := authn.CheckName(revocation.Reason); err != nil {
				return fmt.Errorf("--reason %w; give one short line", err)
			}
		}
		cfg, store, err := openAndVerifyState(cmd, *path)
		if err != nil {
			return err
		}
		if err := revoke.Check(cfg, revocation); err != nil {
			return err
		}
		var doubt string
		revocation.Users, doubt = revoke.LookUpUser(cmd.Context(), store, revocation)
		err = makeChange(cmd, store, revocationChange("revoke", revocation), func(change *audit.Change) (err error) {
			revocation, err = credentials.Revoke(cmd.Context(), store, revocation)
			change.Details = revocationChange("revoke", revocation).Details
			return err
		})
		if err != nil {
			return err
		}
		lost := errors.Is(store.Verify(cmd.Context()), state.ErrLost)
		if !lost && !credentials.InUse(cmd.Context(), store) {
			cmd.PrintErrln("warning: no Gatehouse has run on this state, so the revocation may reach none; " +
				"run the command where the server's state.dir is, or with its state.namespace")
		}
		if doubt != "" {
			cmd.PrintErrln("warning:", doubt)
		}
		report := fmt.Sprintf("Revoked %s.\n", revocation)
		for _, user := range revocation.Users {
			report += fmt.Sprintf("That includes %s:%s, who has signed in with this address.\n", revocation.Source, user)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), report)
		return err
	}
	return cmd
}

func listRevocations(cmd *cobra.Command, configPath, format string) error {
	_, store, err := openAndVerifyState(cmd, configPath)
	if err != nil {
		return err
	}
	revocations, err := credentials.Revocations(cmd.Context(), store)
	if err != nil {
		return err
	}
	return printList(cmd.OutOrStdout(), format, revocations, "SOURCE\tUSER\tTOKEN\tREVOKED\tREASON", func(r credentials.Revocation) []string {
		users := strings.Join(append([]string{r.User}, r.Users...), ",")
		return []string{r.Source, users, r.TokenID, tableTime(r.Created), r.Reason}
	})
}

func newUnrevokeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "unrevoke (--source NAME --user NAME | --token ID)",
		Short: "Undo a revocation",
		Long: `Undo a revocation. Every credential that it covered works again if it has not
expired, so revoke a stolen one by its ID first.`,
		Example: `  gatehouse unrevoke --source corp --user alice@example.com`,
		Args:    cobra.NoArgs,
	}
	path, target := configFlag(cmd), revocationFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		revocation, err := target.revocation()
		if err != nil {
			return err
		}
		_, store, err := openAndVerifyState(cmd, *path)
		if err != nil {
			return err
		}
		err = makeChange(cmd, store, revocationChange("unrevoke", revocation), func(*audit.Change) error {
			return credentials.Unrevoke(cmd.Context(), store, revocation)
		})
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Lifted the revocation of %s.\n", revocation)
		return err
	}
	return cmd
}
