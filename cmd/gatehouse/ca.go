package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

func newCACommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca",
		Short: "Print the certificate, or the pin, of Gatehouse's own CA",
		Long: `Print the certificate, or the pin, of the CA that signs Gatehouse's serving
certificate when the configuration has neither tls.certFile nor tls.acme. It
reads the state store, and creates the CA there if "gatehouse serve" has not yet.
During a rotation it prints both certificates, and the new pin.`,
		Example: `  gatehouse ca --config gatehouse.yaml > ca.crt
  gatehouse ca --config gatehouse.yaml --pin`,
		Args: cobra.NoArgs,
	}
	path := configFlag(cmd)
	pin := cmd.Flags().Bool("pin", false, "print the value for --ca-pin of login and enroll")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := config.Load(*path)
		if err != nil {
			return err
		}
		if !cfg.Gateway.Spec.OwnCA() {
			return errors.New("this Gateway's certificate comes from tls.certFile or tls.acme; give clients the CA that issued it")
		}
		store, err := state.Open(cfg.Gateway.Spec)
		if err != nil {
			return err
		}
		if err := store.Verify(cmd.Context()); err != nil {
			return err
		}
		ca, err := keyring.Open(cmd.Context(), store, keyring.ServingCA)
		if err != nil {
			return err
		}
		if *pin {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), ca.Target().ID)
		} else {
			_, err = cmd.OutOrStdout().Write(ca.PEM())
		}
		return err
	}
	return cmd
}
