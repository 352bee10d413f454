package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/client/login"
	"gatehouse.dev/gatehouse/internal/printable"
	"gatehouse.dev/gatehouse/internal/protocol"
)

func newLoginCommand() *cobra.Command {
	var destination login.Destination
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Sign in and add a kubectl context that stays signed in",
		Long: `Sign in to a Gatehouse, add a context to your kubeconfig and make it the
current one. The kubeconfig holds no secret: kubectl gets its tokens from
"gatehouse credential". Without flags, login opens your browser, or $BROWSER.

Each workload cluster in which you have a tenant gets a context too, named
CONTEXT/CLUSTER, on the same sign-in. Running login again then adds and removes
contexts without a new one. URL/clusters/NAME makes that cluster's the current one.`,
		Example: `  gatehouse login https://k8s.example.com
  gatehouse login https://k8s.example.com --device
  gatehouse login https://k8s.example.com/clusters/alpha
  gatehouse login https://127.0.0.1:8443 --ca-file ca.crt --token-file alice.token
  gatehouse login https://k8s.example.com --user deploy --password-file /run/secrets/password
  gatehouse login https://k8s.example.com --github-actions --audience gatehouse`,
		Args: oneURL,
	}
	options := signInFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&destination.Kubeconfig, "kubeconfig", "", "`file` to write (default: as kubectl, $KUBECONFIG or ~/.kube/config)")
	flags.StringVar(&destination.Context, "context", "", "`name` of the context (default: the address)")
	flags.StringVarP(&destination.Namespace, "namespace", "n", "", "the current context's default `namespace` (default: the first that you have)")
	fresh := flags.Bool("fresh", false, "sign in anew even if the last sign-in would do, as to become another user")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		chosen := options(args[0])
		chosen.Fresh = *fresh
		result, err := login.Login(cmd.Context(), chosen, destination)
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
	if result.Resumed {
		fmt.Fprintf(w, "Still signed in as %s, from %s; --fresh signs in anew.\n", printable.Line(who.User), printable.Line(who.Source))
	} else {
		fmt.Fprintf(w, "Signed in as %s, from %s.\n", printable.Line(who.User), printable.Line(who.Source))
	}
	hasClusters := slices.ContainsFunc(result.Contexts, func(c login.Context) bool { return c.Cluster != "" })
	switch {
	case hasClusters:
		printContexts(w, result)
	case len(who.Grants) == 0:
		whom := "an administrator"
		if who.HelpURL != "" {
			whom = "at " + printable.Line(who.HelpURL)
		}
		fmt.Fprintf(w, "\nNo tenant has you as a member yet, so requests will be refused. Ask %s to add you.\nYour groups: %s\n",
			whom, cmp.Or(printable.Line(strings.Join(who.Groups, ", ")), "none"))
	default:
		fmt.Fprint(w, "\nTENANT\tPROFILE\tNAMESPACES\n")
		for _, grant := range who.Grants {
			fmt.Fprintln(w, grantCells(grant, ""))
		}
	}
	fmt.Fprintln(w)
	for _, name := range result.Removed {
		fmt.Fprintf(w, "Removed the context %s, since you have no tenant there.\n", printable.Line(name))
	}
	fmt.Fprintf(w, "The current context is now %s, in %s", destination.Context, destination.Kubeconfig)
	if destination.Namespace != "" {
		fmt.Fprintf(w, ", with the namespace %s", printable.Line(destination.Namespace))
	}
	fmt.Fprint(w, ".\n")
	if !result.Renews && !who.Expires.IsZero() {
		fmt.Fprintf(w, "This sign-in cannot renew itself, and lasts until %s.\n", who.Expires.Format(time.RFC3339))
	}
	return w.Flush()
}

// printContexts has a row for each grant, and for each that can be asked for.
func printContexts(w io.Writer, result *login.Result) {
	fmt.Fprint(w, "\nCONTEXT\tTENANT\tPROFILE\tNAMESPACES\n")
	for _, context := range result.Contexts {
		name := printable.Line(context.Name)
		for _, grant := range result.Who.Grants {
			if grant.Cluster == context.Cluster {
				fmt.Fprintf(w, "%s\t%s\n", name, grantCells(grant, ""))
			}
		}
		for _, o := range result.Who.OnRequest {
			if o.Cluster == context.Cluster {
				fmt.Fprintf(w, "%s\t%s\n", name, grantCells(protocol.Grant{Tenant: o.Tenant, Profile: o.Profile, Namespaces: o.Namespaces}, " (on request)"))
			}
		}
	}
}

func grantCells(grant protocol.Grant, note string) string {
	if !grant.Expires.IsZero() {
		note = " (until " + grant.Expires.Format(time.RFC3339) + ")"
	}
	cells := []string{grant.Tenant, cmp.Or(grant.Profile, "your own RBAC"), strings.Join(grant.Namespaces, ", ") + note}
	return strings.Join(printableCells(cells), "\t")
}
