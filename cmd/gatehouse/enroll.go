package main

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/client/enroll"
	"gatehouse.dev/gatehouse/internal/printable"
)

const joinTokenVariable = "GATEHOUSE_JOIN_TOKEN"

type enrollFlags struct {
	joinTokenFile, dir, secret, secretKubeconfig, restart string
	renew                                                 bool
	options                                               enroll.Options
}

func newEnrollCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enroll URL (--dir DIR | --secret NAMESPACE/NAME)",
		Short: "Turn a join token into a machine's kubeconfig, and keep it fresh",
		Long: `Exchange a one-time join token for a short-lived certificate, whose key is made
here, and write a kubeconfig that any Kubernetes client can use. The token comes
from --join-token-file or $` + joinTokenVariable + `. Once enrolled, no token is needed:
running the command again renews once, and --renew keeps renewing.`,
		Example: `  gatehouse enroll https://k8s.example.com --join-token-file join.token --dir /var/lib/agent
  gatehouse enroll https://k8s.example.com --dir /var/lib/agent --renew
  gatehouse enroll https://k8s.example.com --secret agent/gatehouse --mount-path /etc/gatehouse --renew`,
		Args: oneURL,
	}
	var f enrollFlags
	trust := trustFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.joinTokenFile, "join-token-file", "", "`file` that holds the join token, or - for standard input")
	flags.StringVar(&f.dir, "dir", "", "`directory` for the kubeconfig and the credential")
	flags.StringVar(&f.secret, "secret", "", "Secret for them instead, as `NAMESPACE/NAME`")
	flags.StringVar(&f.secretKubeconfig, "secret-kubeconfig", "", "kubeconfig `file` of the cluster that holds the Secret (default: this pod's ServiceAccount)")
	flags.StringVar(&f.options.MountPath, "mount-path", "", "`directory` in which the program finds the files, for the kubeconfig's paths; . makes them relative (default: --dir, or relative in a Secret)")
	flags.StringVar(&f.restart, "restart", "", "`name` of a Deployment beside the Secret, to restart when a rotation changes the server's CA")
	flags.BoolVar(&f.renew, "renew", false, "keep running, and renew the credential before half of its life has passed")
	flags.BoolVar(&f.options.Bearer, "bearer", false, "get a token instead of a certificate, for a gateway that ends TLS")
	flags.StringVarP(&f.options.Namespace, "namespace", "n", "", "the kubeconfig's default `namespace`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		f.options.URL, f.options.Trust = args[0], *trust
		return f.run(cmd)
	}
	return cmd
}

func (f *enrollFlags) run(cmd *cobra.Command) (err error) {
	options := f.options
	options.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	options.Store, err = f.store()
	if err != nil {
		return err
	}
	options.Restart, err = f.deployment(options.Store)
	if err != nil {
		return err
	}
	// A spent token's file is often deleted, and a restart does not need it.
	var tokenErr error
	options.JoinToken, tokenErr = f.joinToken(cmd)
	if tokenErr != nil && !errors.Is(tokenErr, fs.ErrNotExist) {
		return tokenErr
	}
	var enrollment *enroll.Enrollment
	if f.renew {
		err = enroll.Keep(cmd.Context(), options)
	} else {
		enrollment, err = enroll.Once(cmd.Context(), options)
	}
	if errors.Is(err, enroll.ErrNoJoinToken) {
		return errors.Join(tokenErr, err)
	} else if err != nil || f.renew {
		return err
	}
	if tokenErr != nil {
		cmd.PrintErrln("The join token's file does not exist, so the stored enrollment was renewed.")
	}
	place := fmt.Sprintf("the key %s of %s", enroll.KubeconfigFile, options.Store)
	if f.dir != "" {
		place = filepath.Join(f.dir, enroll.KubeconfigFile)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "Enrolled as %s until %s. The kubeconfig is %s.\nRun this command with --renew to keep it fresh; it needs no join token now.\n",
		printable.Line(enrollment.User), enrollment.Expires.Format(time.RFC3339), place)
	return err
}

func (f *enrollFlags) joinToken(cmd *cobra.Command) (string, error) {
	if f.joinTokenFile != "" {
		return client.ReadToken(f.joinTokenFile, cmd.InOrStdin())
	}
	value := os.Getenv(joinTokenVariable)
	if value == "" {
		return "", nil
	}
	token, err := client.ParseToken(value)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", joinTokenVariable, err)
	}
	return token, nil
}

func (f *enrollFlags) store() (enroll.Store, error) {
	switch {
	case (f.dir == "") == (f.secret == ""):
		return nil, errors.New("say where the kubeconfig goes, with either --dir or --secret")
	case f.dir != "" && f.secretKubeconfig != "":
		return nil, errors.New("--secret-kubeconfig needs --secret")
	case f.dir != "":
		return enroll.Dir(f.dir), nil
	}
	return enroll.NewSecret(f.secretKubeconfig, f.secret)
}

// deployment returns nil without --restart.
func (f *enrollFlags) deployment(store enroll.Store) (deployment *enroll.Deployment, err error) {
	secret, inSecret := store.(*enroll.Secret)
	switch {
	case f.restart == "":
	case !inSecret:
		err = errors.New("--restart needs --secret")
	default:
		deployment, err = secret.Deployment(f.restart)
	}
	return deployment, err
}
