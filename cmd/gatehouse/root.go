package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "gatehouse",
		Short: "An authenticating proxy that confines each caller of a Kubernetes apiserver to a tenant",
		Example: `  gatehouse init --kubeconfig ~/.kube/config
  gatehouse serve --config gatehouse.yaml`,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return expandHome(cmd.Flags()) },
		SilenceErrors:     true,
		SilenceUsage:      true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(newTokenCommand(), newRevokeCommand(), newUnrevokeCommand(), newRotateCommand())
	root.AddCommand(newLoginCommand(), newLogoutCommand(), newCredentialCommand(), newEnrollCommand(), newInviteCommand())
	root.AddCommand(newInitCommand(), newServeCommand(), newCheckCommand(), newManifestsCommand(), newApplyCommand(), newControllerCommand())
	root.AddCommand(newExplainCommand(), newWhoCanCommand(), newDiffCommand(), newProfileCommand())
	root.AddCommand(newCACommand(), newStateCommand(), newVersionCommand())
	root.AddCommand(newAccessCommand(), newWhoAmICommand(), newRecordingCommand(), newClusterCommand())
	for _, cmd := range root.Commands() {
		pointToHelp(cmd)
	}
	return root
}

// pointToHelp makes wrong arguments an error that says what to do next. Left
// to itself, cobra answers a misspelt subcommand with its help and status 0.
func pointToHelp(cmd *cobra.Command) {
	if !cmd.Runnable() {
		cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error {
			err := check(cmd, args)
			if err == nil {
				return nil
			}
			// cobra calls a stray word an unknown command, and quotes it, though it may be a token.
			takesOnlyFlags := len(args) > 0 && check(cmd, nil) == nil && check(cmd, args[:1]) != nil
			if takesOnlyFlags && !cmd.HasSubCommands() {
				err = errors.New("this command takes only flags, so put a flag's name before each value")
			}
			return cmd.FlagErrorFunc()(cmd, err)
		}
	}
	for _, sub := range cmd.Commands() {
		pointToHelp(sub)
	}
}

// expandHome gives ~/ its meaning in the flags that name a file. Shells leave it
// as it is in --flag=~/file, and a command would then make a directory named ~.
func expandHome(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		kind, _ := pflag.UnquoteUsage(f)
		rest, ok := strings.CutPrefix(filepath.ToSlash(f.Value.String()), "~/")
		if err != nil || !ok || !slices.Contains([]string{"file", "path", "directory"}, strings.ToLower(kind)) {
			return
		}
		var home string
		home, err = os.UserHomeDir()
		if err != nil {
			err = fmt.Errorf("--%s starts with ~, but %w; give the whole path", f.Name, err)
			return
		}
		// Join would drop a final slash, by which init knows a directory.
		err = f.Value.Set(home + string(filepath.Separator) + filepath.FromSlash(rest))
	})
	return err
}

// configFlag adds --config to a command, and returns where its value goes.
func configFlag(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("config", "c", "gatehouse.yaml", "configuration `path`: a YAML file or a directory of them")
}

// warner prints another package's warnings on standard error.
func warner(cmd *cobra.Command) func(string) {
	return func(text string) { cmd.PrintErrln("warning:", text) }
}
