package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/client/login"
	"gatehouse.dev/gatehouse/internal/printable"
)

func newLoginCommand() *cobra.Command {
	var destination login.Destination
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Sign in and add a kubectl context that stays signed in",
		Long: `Sign in to a Gatehouse, add a context to your kubeconfig and make it the
current one. The kubeconfig holds no secret: kubectl gets its tokens from
"gatehouse credential". Without flags, login opens your browser, or $BROWSER.`,
		Example: `  gatehouse login https://k8s.example.com
  gatehouse login https://k8s.example.com --device
  gatehouse login https://127.0.0.1:8443 --ca-file ca.crt --token-file alice.token
  gatehouse login https://k8s.example.com --user deploy --password-file /run/secrets/password
  gatehouse login https://k8s.example.com --github-actions --audience gatehouse`,
		Args: oneURL,
	}
	options := signInFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&destination.Kubeconfig, "kubeconfig", "", "`file` to write (default: as kubectl, $KUBECONFIG or ~/.kube/config)")
	flags.StringVar(&destination.Context, "context", "", "`name` of the context (default: the address)")
	flags.StringVarP(&destination.Namespace, "namespace", "n", "", "the context's default `namespace` (default: the first that you have)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		result, err := login.Login(cmd.Context(), options(args[0]), destination)
		if err != nil {
			return err
		}
		return printLogin(cmd.OutOrStdout(), result)
	}
	return cmd
}

// oneURL does not quote stray arguments, which may be secrets.
func oneURL(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return errors.New("give one address, as in `" + cmd.CommandPath() + " https://k8s.example.com`")
	}
	return nil
}

// signInFlags adds the flags that login and credential share, and returns what
// turns them and an address into options.
func signInFlags(cmd *cobra.Command) func(url string) login.Options {
	var method login.Method
	trust := trustFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&method.Source, "source", "", "`name` of the issuer to sign in with, when there are several")
	flags.BoolVar(&method.Device, "device", false, "sign in with a code, in a browser on any device")
	flags.StringVar(&method.RedirectURL, "redirect-url", "", "loopback `URL` that the browser returns to (default: http://127.0.0.1:PORT/callback, on a free port)")
	flags.StringVar(&method.User, "user", "", "sign in as this `user`, with a password; beside another method, refuse any other user")
	flags.StringVar(&method.PasswordFile, "password-file", "", "`file` that holds the password of --user, or - for standard input")
	flags.StringVar(&method.TokenFile, "token-file", "", "`file` that holds a bearer token, or - for standard input")
	flags.BoolVar(&method.GitHubActions, "github-actions", false, "use the OIDC token of this GitHub Actions job")
	flags.StringVar(&method.Audience, "audience", "", "`audience` to ask GitHub Actions for (default: the address)")
	flags.BoolVar(&method.Negotiate, "negotiate", false, "use your Kerberos tickets, through a gateway that accepts them")
	flags.StringVar(&method.SPN, "spn", "", "the gateway's Kerberos `principal` (default: HTTP/HOST)")
	return func(url string) login.Options {
		return login.Options{URL: url, Trust: *trust, Method: method, Terminal: terminalOf(cmd)}
	}
}

func trustFlags(cmd *cobra.Command) *client.Trust {
	var trust client.Trust
	cmd.Flags().StringVar(&trust.CAFile, "ca-file", "", "PEM `file` of the CA to verify the server with (default: the one used before, or the system's)")
	cmd.Flags().StringVar(&trust.CAPin, "ca-pin", "", "`sha256:HEX` of the public key of Gatehouse's own CA, instead of --ca-file")
	return &trust
}

func terminalOf(cmd *cobra.Command) login.Terminal {
	return login.Terminal{In: cmd.InOrStdin(), Err: cmd.ErrOrStderr()}
}

func printLogin(out io.Writer, result *login.Result) error {
	who, destination := result.Who, result.Destination
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(w, "Signed in as %s, from %s.\n", printable.Line(who.User), printable.Line(who.Source))
	if len(who.Grants) == 0 {
		whom := "an administrator"
		if who.HelpURL != "" {
			whom = "at " + printable.Line(who.HelpURL)
		}
		fmt.Fprintf(w, "\nNo tenant has you as a member yet, so requests will be refused. Ask %s to add you.\nYour groups: %s\n",
			whom, cmp.Or(printable.Line(strings.Join(who.Groups, ", ")), "none"))
	} else {
		fmt.Fprint(w, "\nTENANT\tPROFILE\tNAMESPACES\n")
	}
	for _, grant := range who.Grants {
		namespaces := strings.Join(grant.Namespaces, ", ")
		if !grant.Expires.IsZero() {
			namespaces += " (until " + grant.Expires.Format(time.RFC3339) + ")"
		}
		fmt.Fprintf(w, "%s\t%s\t%s\n", printable.Line(grant.Tenant), printable.Line(cmp.Or(grant.Profile, "your own RBAC")), printable.Line(namespaces))
	}
	fmt.Fprintf(w, "\nThe current context is now %s, in %s", destination.Context, destination.Kubeconfig)
	if destination.Namespace != "" {
		fmt.Fprintf(w, ", with the namespace %s", printable.Line(destination.Namespace))
	}
	fmt.Fprint(w, ".\n")
	if !result.Renews && !who.Expires.IsZero() {
		fmt.Fprintf(w, "This sign-in cannot renew itself, and lasts until %s.\n", who.Expires.Format(time.RFC3339))
	}
	return w.Flush()
}
