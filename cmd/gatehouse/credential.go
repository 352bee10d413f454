package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/client/login"
)

func newCredentialCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credential URL",
		Short: "Print a token for kubectl (the exec plugin that login configures)",
		Long: `Print an ExecCredential with a valid token, renewing it if need be. kubectl
runs this command; scripts may too. Tokens are cached in ~/.kube/cache/gatehouse,
or in $GATEHOUSE_CACHE_DIR. Without a terminal it never prompts or opens a browser.`,
		Example: `  gatehouse credential https://k8s.example.com --user deploy --password-file /run/secrets/password
  gatehouse credential https://k8s.example.com --github-actions | jq -r .status.token`,
		Args: oneURL,
	}
	options := signInFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		credential, err := login.Credential(cmd.Context(), options(args[0]))
		if err != nil {
			return err
		}
		return json.NewEncoder(cmd.OutOrStdout()).Encode(credential)
	}
	return cmd
}
