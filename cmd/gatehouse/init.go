package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/server/sources"
)

type initOptions struct {
	path       *string
	connect    func() (*administrator, error)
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
	if !slices.Contains([]string{"", "cert", "serviceaccount"}, o.credential) {
		return fmt.Errorf("--credential %q is not a kind; use cert or serviceaccount", o.credential)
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
	admin.aimAt(spec)
	waived := safeguards{renewing: true}
	proved, err := admin.checkCluster(ctx, waived)
	if err != nil {
		return err
	}
	spec.RBAC, err = o.identity(cmd, admin, cfg, fresh != nil)
	if err != nil {
		return err
	}
	survey, err := admin.survey(ctx, spec, cfg.Policy)
	if err != nil {
		return err
	}
	// A new configuration is for whichever cluster it is made on.
	proved = proved || fresh != nil
	if err := admin.checkPruning(cfg, survey, proved, waived); err != nil {
		return err
	}
	upstream, err := install.OpenUpstream(spec.Upstream.Kubeconfig, admin.connection)
	if err != nil {
		return err
	}
	if err := upstream.Renew(ctx, admin.client, spec.RBAC, o.wait); err != nil {
		return admin.explain(err)
	}
	if err := upstream.Save(ctx, admin.client); err != nil {
		return err
	}
	fmt.Fprintf(out, "Wrote %s, a new credential for %s.\n", relative(spec.Upstream.Kubeconfig), install.Identity(spec.RBAC))
	end, shortened := upstream.Expiry()
	if !end.IsZero() {
		fmt.Fprintf(out, "It expires at %s. Run `gatehouse init` again before then.\n", end.UTC().Format(time.RFC3339))
	}
	if fresh != nil {
		if err := atomicfile.Write(fresh.Name, fresh.Data, 0o644); err != nil {
			return err
		}
		fmt.Fprintf(out, "Wrote %s.\n", fresh.Name)
	}
	if err := admin.apply(cmd, spec, survey, false); err != nil {
		return err
	}
	_, err = fmt.Fprint(out, nextSteps(*o.path, cfg))
	warnOfIssuers(cmd, spec)
	if shortened {
		warnOfShortCertificate(cmd, time.Until(end))
	}
	return err
}

func warnOfShortCertificate(cmd *cobra.Command, left time.Duration) {
	const day = 24 * time.Hour
	lifetime := left.Round(time.Minute).String()
	if left >= 2*day {
		lifetime = fmt.Sprintf("%d days", left.Round(day)/day)
	}
	cmd.PrintErrf("\nwarning: the cluster signed the certificate for only %s, after which every request gets 503.\n"+
		"Run `gatehouse init` on a schedule, or change to a service account's token, which does not expire: see docs/certificates.md.\n", lifetime)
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
	name := *o.path
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		if strings.HasSuffix(filepath.ToSlash(name), "/") {
			name = filepath.Join(name, "gatehouse.yaml")
		}
	default:
		files, readErr := config.Read(name)
		if err := cmp.Or(readErr, err); err != nil {
			return nil, nil, err
		}
		if !info.IsDir() || len(files.Contents) > 0 {
			cfg, err := o.existing(cmd, files)
			return cfg, nil, err
		}
		name = filepath.Join(name, "gatehouse.yaml")
	}

	text, err := o.newConfiguration(cmd)
	if err != nil {
		return nil, nil, err
	}
	fresh := config.File{Name: name, Data: text}
	cfg, err := config.Files{Path: name, Contents: []config.File{fresh}}.Load()
	if problems, ok := errors.AsType[document.Problems](err); ok {
		for i := range problems {
			problems[i].Position = document.Position{} // no such file has been written
		}
		err = fmt.Errorf("the flags do not make a valid configuration:\n%w", problems)
	}
	return cfg, &fresh, err
}

func (o *initOptions) existing(cmd *cobra.Command, files config.Files) (*config.Config, error) {
	cfg, err := files.Load()
	if err != nil {
		return nil, err
	}
	if cfg.Gateway.Spec.Upstream.Kubeconfig == "" {
		return nil, fmt.Errorf("%s has no upstream.kubeconfig to hold a credential; add one or, for Gatehouse in a pod, use `gatehouse apply --service-account`", files.Path)
	}
	fmt.Fprintf(cmd.OutOrStdout(), "Keeping %s as it is.\n", files.Path)
	if given := o.given(""); len(given) > 0 {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: not using %s, since the configuration exists; edit it instead\n", strings.Join(given, ", "))
	}
	return cfg, nil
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

func (o *initOptions) newConfiguration(cmd *cobra.Command) (_ []byte, err error) {
	s := o.starter
	if given := o.given("oidc-"); s.Issuer == "" && len(given) > 0 {
		return nil, fmt.Errorf("%s needs an issuer; add --oidc-issuer", given[0])
	}
	// Flags are relative to the working directory, and keys to their file.
	for _, path := range []*string{&s.StateDir, &s.AuditPath, &s.IssuerCAFile} {
		if *path != "" && *path != "-" {
			if *path, err = filepath.Abs(*path); err != nil {
				return nil, err
			}
		}
	}
	s.StateDir, s.AuditPath, s.Group = cmp.Or(s.StateDir, defaults.StateDir), cmp.Or(s.AuditPath, "audit.log"), cmp.Or(s.Group, s.Tenant)
	if len(s.Namespaces) == 0 {
		s.Namespaces = []string{s.Tenant}
	}
	if s.Issuer != "" && !o.starterFlags.Changed("oidc-scopes") {
		s.Scopes = defaultScopes(cmd, &config.OIDC{Issuer: s.Issuer, CAFile: s.IssuerCAFile})
	}
	s.Listen = cmp.Or(s.Listen, listenFor(s.PublicURL))
	if o.credential == "serviceaccount" {
		s.RBAC.ServiceAccount = "gatehouse-system/" + s.RBAC.Instance
	} else {
		s.RBAC.User = s.RBAC.Instance
	}
	return s.YAML()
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

// listenFor opens other interfaces only when the public URL needs them.
func listenFor(publicURL string) string {
	u, err := url.Parse(publicURL)
	if err != nil || u.Hostname() == "" {
		return defaults.Listen
	}
	host := ""
	if net.ParseIP(u.Hostname()).IsLoopback() {
		host = u.Hostname()
	} else if u.Hostname() == "localhost" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, cmp.Or(u.Port(), "443"))
}

// identity returns whom the new credential is for.
func (o *initOptions) identity(cmd *cobra.Command, admin *administrator, cfg *config.Config, fresh bool) (config.RBAC, error) {
	spec := cfg.Gateway.Spec
	if fresh {
		// Applying a new configuration over another's would prune its tenants.
		bound, err := install.Bound(cmd.Context(), admin.client, spec.RBAC.Instance)
		if err == nil && len(bound) > 0 {
			var differences []string
			if _, differences, err = manifest.Drift(cmd.Context(), admin.client, spec, cfg.Policy); len(differences) > 0 {
				err = fmt.Errorf("the cluster already has an instance named %s, from another configuration; name that one with --config, or add a second with --instance", spec.RBAC.Instance)
			}
		}
		if err != nil {
			return spec.RBAC, admin.explain(err)
		}
	}
	names, err := admin.chooseIdentity(cmd, spec.RBAC, false)
	if err == nil && o.credential != "" && (o.credential == "serviceaccount") != (names.ServiceAccount != "") {
		err = fmt.Errorf("this installation connects as %s, which --credential %s is not for; drop the flag, or change the Gateway's rbac keys and run `gatehouse apply` with --user or --service-account first", install.Identity(names), o.credential)
	}
	return names, err
}
