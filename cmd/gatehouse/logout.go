package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/client/login"
)

func newLogoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout [URL]",
		Short: "Forget your tokens for a Gatehouse",
		Long: `Forget every cached token for a Gatehouse, by default that of the current
context, and ask the issuer to revoke the refresh token. That signs you out of all
of its clusters. The contexts stay.`,
		Example: `  gatehouse logout
  gatehouse logout https://k8s.example.com`,
		Args: cobra.MaximumNArgs(1),
	}
	path := cmd.Flags().String("kubeconfig", "", "`file` that names the current context (default: as kubectl)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var url string
		if len(args) == 1 {
			url = args[0]
		}
		result, err := login.Logout(cmd.Context(), url, *path, terminalOf(cmd))
		if err != nil {
			return err
		}
		report := "Signed out of " + result.Server + ".\n"
		if result.Sessions == 0 {
			report = "No token for " + result.Server + " was cached.\n"
		}
		for _, name := range result.Unattended {
			report += fmt.Sprintf("The context %s signs in by itself and still works; `kubectl config delete-context` removes it.\n", name)
		}
		_, err = fmt.Fprint(cmd.OutOrStdout(), report)
		return err
	}
	return cmd
}
