package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
)

func newStateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "state",
		Short:   "Manage the store of keys, tokens and revocations",
		Example: "  gatehouse state reset --config gatehouse.yaml",
	}
	cmd.AddCommand(newStateResetCommand())
	return cmd
}

func newStateResetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset",
		Short: "Start again with new keys, after the state was lost",
		Long: `Let Gatehouse make new keys in a state that was lost and has no backup. It refuses
a state that still has its keys, and deletes nothing.

Every token and certificate that Gatehouse issued ends, its own CA changes, and
whoever was revoked is admitted again. So run "gatehouse revoke" for each of
them first.`,
		Example: "  gatehouse state reset --config gatehouse.yaml",
		Args:    cobra.NoArgs,
	}
	path := configFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		_, store, err := openState(*path)
		if err != nil {
			return err
		}
		err = makeChange(cmd, store, audit.Change{Verb: "reset", Resource: "state"}, func(*audit.Change) error {
			return store.Reset(cmd.Context())
		})
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Started a new state in %s. Restart any replica that still runs with the old keys.\n", store.Place)
		return err
	}
	return cmd
}

func openState(configPath string) (*config.Config, state.Marked, error) {
	cfg, err := config.Load(configPath)
	if err != nil {
		return nil, state.Marked{}, err
	}
	store, err := state.Open(cfg.Gateway.Spec)
	return cfg, store, err
}

// openAndVerifyState only warns of a lost state, since revocations are made
// again there before it is reset.
func openAndVerifyState(cmd *cobra.Command, configPath string) (*config.Config, state.Marked, error) {
	cfg, store, err := openState(configPath)
	if err != nil {
		return nil, state.Marked{}, err
	}
	if err := store.Verify(cmd.Context()); errors.Is(err, state.ErrLost) {
		cmd.PrintErrln("warning:", err)
	}
	return cfg, store, nil
}
