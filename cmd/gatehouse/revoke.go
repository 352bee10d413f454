package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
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
		if err := checkRevokedUser(cfg, revocation); err != nil {
			return err
		}
		var doubt string
		revocation.Users, doubt = lookUpUser(cmd.Context(), store, revocation)
		if revocation, err = credentials.Revoke(cmd.Context(), store, revocation); err != nil {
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

// checkRevokedUser refuses a revocation that could match nobody, and would
// leave an administrator believing that access had ended.
func checkRevokedUser(cfg *config.Config, r credentials.Revocation) error {
	if r.TokenID != "" {
		return nil
	}
	if names := cfg.Gateway.Spec.SourceNames(); !slices.Contains(names, r.Source) {
		return fmt.Errorf("there is no source %q, so nothing was revoked; give one of %s", r.Source, strings.Join(names, ", "))
	}
	if user, ok := strings.CutPrefix(r.User, r.Source+":"); ok && r.Source != "system" {
		return fmt.Errorf("--user takes the name without its source, so nothing was revoked; give --user %q", user)
	}
	for _, source := range cfg.Gateway.Spec.Sources {
		if source.Name == r.Source && source.ServiceAccounts != nil && !strings.HasPrefix(r.User, "system:serviceaccount:") {
			return fmt.Errorf("source %s has no such user, so nothing was revoked; give --user system:serviceaccount:NAMESPACE:NAME", r.Source)
		}
	}
	return nil
}

// lookUpUser returns the other users who are known by the address that r names,
// and a warning if r may match nobody. It stands anyway, since it bars later credentials.
func lookUpUser(ctx context.Context, store state.Store, r credentials.Revocation) (users []string, doubt string) {
	if r.TokenID != "" {
		return nil, ""
	}
	if r.Source == config.BuiltinSource {
		return nil, lookUpTokenHolder(ctx, store, r)
	}
	callers, err := credentials.FindCallers(ctx, store, r.Source, r.User)
	if err != nil {
		return nil, fmt.Sprintf("cannot tell whether %q has been seen, or which users have that address: %v", r.User, err)
	}
	if len(callers) == 0 {
		return nil, fmt.Sprintf("Gatehouse has never seen %q as a user or a verified e-mail address of source %s (it remembers %d days), "+
			"so it may be that nobody has lost access; check the name against an audit record", r.User, r.Source, credentials.CallersRememberedFor/(24*time.Hour))
	}
	byName := credentials.NewRevoked([]credentials.Revocation{r})
	for _, caller := range callers {
		if !byName.Covers(&authn.Identity{Source: r.Source, User: caller.User}) {
			users = append(users, caller.User)
		}
	}
	return users, ""
}

func lookUpTokenHolder(ctx context.Context, store state.Store, r credentials.Revocation) (doubt string) {
	tokens, err := credentials.List(ctx, store)
	if err != nil {
		return fmt.Sprintf("cannot tell whether %q has a token: %v", r.User, err)
	}
	revoked := credentials.NewRevoked([]credentials.Revocation{r})
	if slices.ContainsFunc(tokens, func(t credentials.Token) bool { return revoked.Covers(t.Identity()) }) {
		return ""
	}
	return fmt.Sprintf("%q has no token or enrollment, so nobody has lost access; check the name in `gatehouse token list`, and --source", r.User)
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
		if err := credentials.Unrevoke(cmd.Context(), store, revocation); err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Lifted the revocation of %s.\n", revocation)
		return err
	}
	return cmd
}
