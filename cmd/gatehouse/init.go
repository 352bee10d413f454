package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/admin/starter"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/server/sources"
)

type initOptions struct {
	path       *string
	connect    func() (*install.Administrator, error)
	credential string
	wait       time.Duration
	starter    config.Starter
	// starterFlags shape a new configuration, and only a new one.
	starterFlags *pflag.FlagSet
}

func newInitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init --kubeconfig ADMIN",
		Short: "Set Gatehouse up for a cluster: configuration, credential, first tenant and RBAC",
		Long: `Write a commented configuration with a first tenant, get Gatehouse a credential
of its own, install the RBAC, and print the commands that come next. Nothing of
the administrator's credential is stored.

Run it again to renew the credential. A configuration that exists is never
changed: its RBAC is applied, and the flags that would shape a new one are not.`,
		Example: `  gatehouse init --kubeconfig ~/.kube/config
  gatehouse init --kubeconfig ~/.kube/config --credential serviceaccount
  gatehouse init --kubeconfig ~/.kube/config --public-url https://k8s.example.com:8443 \
    --oidc-issuer https://id.example.com --tenant payments --group payments-developers`,
		Args: cobra.NoArgs,
	}
	o := &initOptions{path: configFlag(cmd), connect: adminFlags(cmd), starterFlags: pflag.NewFlagSet("", pflag.ContinueOnError)}
	cmd.Flags().StringVar(&o.credential, "credential", "", "`kind` of Gatehouse's credential: cert, or serviceaccount where the cluster signs none (default: as configured, or cert)")
	cmd.Flags().DurationVar(&o.wait, "wait", time.Minute, "how long to wait for the cluster to issue it")
	flags, s := o.starterFlags, &o.starter
	flags.StringVar(&s.RBAC.Instance, "instance", defaults.Instance, "`name` of this installation in the cluster, and of its credential")
	flags.StringVar(&s.PublicURL, "public-url", "", "the `URL` that clients use")
	flags.StringVar(&s.Listen, "listen", "", "`address` to serve on (default: the port of --public-url, or 127.0.0.1:8443)")
	flags.StringVar(&s.AdminListen, "admin-listen", "", "`address` for health checks and metrics")
	flags.StringVar(&s.StateDir, "state-dir", "", "`directory` for keys, token hashes and revocations (default: state, beside the configuration)")
	flags.StringVar(&s.AuditPath, "audit-path", "", "`file` for the audit log, or - for standard output (default: audit.log, beside the configuration)")
	flags.BoolVar(&s.SharedWatches, "shared-watches", false, "serve tenants' watches from cluster-wide ones, for which Gatehouse gets the ClusterRole view in every namespace")
	flags.StringVar(&s.Tenant, "tenant", "team-a", "`name` of the first tenant")
	flags.StringSliceVarP(&s.Namespaces, "namespace", "n", nil, "the tenant's `namespaces` (default: its name)")
	flags.StringVar(&s.Group, "group", "", "`name` of the group whose members are the tenant's (default: its name)")
	flags.StringVar(&s.Profile, "profile", "edit", "`name` of the profile that they hold")
	flags.StringVar(&s.Issuer, "oidc-issuer", "", "`URL` of an OpenID Connect issuer to sign in with")
	flags.StringVar(&s.ClientID, "oidc-client-id", "gatehouse", "`ID` of the public client there, which is also the tokens' audience")
	flags.StringVar(&s.IssuerCAFile, "oidc-ca-file", "", "PEM `file` of the issuer's CA (default: the system's)")
	flags.StringVar(&s.UsernameClaim, "oidc-username-claim", defaults.UsernameClaim, "the `claim` that names the user")
	flags.StringVar(&s.GroupsClaim, "oidc-groups-claim", defaults.GroupsClaim, "the `claim` that lists the groups")
	flags.StringSliceVar(&s.Scopes, "oidc-scopes", nil, "the `scopes` to ask for at login (default: those of openid, email, groups and offline_access that the issuer lists)")
	cmd.Flags().AddFlagSet(flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return o.run(cmd) }
	return cmd
}

func (o *initOptions) run(cmd *cobra.Command) error {
	if err := checkCredentialKind(o.credential); err != nil {
		return err
	}
	admin, err := o.connect()
	if err != nil {
		return err
	}
	cfg, fresh, err := o.configuration(cmd)
	if err != nil {
		return err
	}
	printWarnings(cmd, cfg)
	ctx, out, spec := cmd.Context(), cmd.OutOrStdout(), cfg.Gateway.Spec
	// Whatever can be refused is refused before the cluster is changed.
	intent := install.Intent{RBAC: spec.RBAC, Renewing: true, NewConfiguration: fresh != nil}
	survey, err := admin.Prepare(ctx, cfg, intent, warner(cmd))
	if err != nil {
		return err
	}
	identity := survey.Identity()
	wantsAccount, hasAccount := o.credential == "serviceaccount", identity.ServiceAccount != ""
	if o.credential != "" && wantsAccount != hasAccount {
		return fmt.Errorf("this installation connects as %s, which --credential %s is not for; drop the flag, or change the Gateway's rbac keys and run `gatehouse apply` with --user or --service-account first", install.Identity(identity), o.credential)
	}
	own, err := admin.OpenOwnKubeconfig(spec.Upstream.Kubeconfig)
	if err != nil {
		return err
	}
	if err := own.Renew(ctx, identity, o.wait); err != nil {
		return admin.Explain(err)
	}
	if err := own.Save(ctx); err != nil {
		return err
	}
	fmt.Fprintf(out, "Wrote %s, a new credential for %s.\n", relative(spec.Upstream.Kubeconfig), install.Identity(identity))
	end, shortened := own.Expiry()
	if !end.IsZero() {
		fmt.Fprintf(out, "It expires at %s. Run `gatehouse init` again before then.\n", end.UTC().Format(time.RFC3339))
	}
	if fresh != nil {
		if err := atomicfile.Write(fresh.Name, fresh.Data, 0o644); err != nil {
			return err
		}
		fmt.Fprintf(out, "Wrote %s.\n", fresh.Name)
	}
	if err := applyAndReport(cmd, out, admin, survey, false); err != nil {
		return err
	}
	_, err = fmt.Fprint(out, nextSteps(*o.path, cfg))
	warnOfIssuers(cmd, spec)
	if shortened {
		warnOfShortCertificate(cmd, time.Until(end), "gatehouse init")
	}
	return err
}

func checkCredentialKind(kind string) error {
	if !slices.Contains([]string{"", "cert", "serviceaccount"}, kind) {
		return fmt.Errorf("--credential %q is not a kind; use cert or serviceaccount", kind)
	}
	return nil
}

func warnOfShortCertificate(cmd *cobra.Command, left time.Duration, renewal string) {
	const day = 24 * time.Hour
	lifetime := left.Round(time.Minute).String()
	if left >= 2*day {
		lifetime = fmt.Sprintf("%d days", left.Round(day)/day)
	}
	cmd.PrintErrf("\nwarning: the cluster signed the certificate for only %s, after which every request gets 503.\n"+
		"Run `%s` on a schedule, or change to a service account's token, which does not expire: see docs/certificates.md.\n", lifetime, renewal)
}

// warnOfIssuers finds a wrong address or CA before the first person signs in.
// It is no error, since an issuer may be set up after Gatehouse.
func warnOfIssuers(cmd *cobra.Command, spec config.GatewaySpec) {
	for _, source := range spec.Sources {
		if err := sources.Probe(cmd.Context(), source); err != nil {
			cmd.PrintErrf("\nwarning: nobody can sign in through the source %s yet: %v\n"+
				"Mend it in the configuration, and try it with `gatehouse check --live`.\n", source.Name, err)
		}
	}
}

// configuration loads the one at --config or, if there is none, makes one and
// returns the file to write.
func (o *initOptions) configuration(cmd *cobra.Command) (*config.Config, *config.File, error) {
	existing, newFile, err := starter.Find(*o.path)
	if err != nil {
		return nil, nil, err
	}
	if existing != nil {
		fmt.Fprintf(cmd.OutOrStdout(), "Keeping %s as it is.\n", *o.path)
		if given := o.given(""); len(given) > 0 {
			cmd.PrintErrf("warning: not using %s, since the configuration exists; edit it instead\n", strings.Join(given, ", "))
		}
		return existing, nil, nil
	}

	s := o.starter
	if given := o.given("oidc-"); s.Issuer == "" && len(given) > 0 {
		return nil, nil, fmt.Errorf("%s needs an issuer; add --oidc-issuer", given[0])
	}
	if s.Issuer != "" && !o.starterFlags.Changed("oidc-scopes") {
		s.Scopes = defaultScopes(cmd, &config.OIDC{Issuer: s.Issuer, CAFile: s.IssuerCAFile})
	}
	if o.credential == "serviceaccount" {
		s.RBAC.ServiceAccount = "gatehouse-system/" + s.RBAC.Instance
	} else {
		s.RBAC.User = s.RBAC.Instance
	}
	return starter.Make(newFile, s)
}

// given lists the starter flags that were set and have a prefix.
func (o *initOptions) given(prefix string) (names []string) {
	o.starterFlags.VisitAll(func(f *pflag.Flag) {
		if f.Changed && strings.HasPrefix(f.Name, prefix) {
			names = append(names, "--"+f.Name)
		}
	})
	return names
}

// defaultScopes asks the issuer, since several refuse a whole login for one
// scope that they do not know.
func defaultScopes(cmd *cobra.Command, issuer *config.OIDC) []string {
	metadata, _ := sources.Discover(cmd.Context(), issuer) // warnOfIssuers reports a failure
	scopes := metadata.DefaultScopes()
	if len(metadata.Scopes) == 0 {
		cmd.PrintErrf("warning: the issuer's scopes are not known, so logins will ask for %s; add groups to login.scopes if it needs that, as Dex and Okta do\n", strings.Join(scopes, ", "))
	}
	return scopes
}
