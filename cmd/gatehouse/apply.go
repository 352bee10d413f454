package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply --kubeconfig ADMIN",
		Short: "Install the RBAC that the configuration needs, and prune what it does not",
		Long: `Install what "gatehouse manifests" prints, create missing namespaces, and delete
this instance's objects that are no longer needed. Namespaces are never deleted.

Without --user or --service-account, the identity that is already bound stays bound.`,
		Example: `  gatehouse apply --config gatehouse.yaml --kubeconfig ~/.kube/config --dry-run
  gatehouse apply --config gatehouse.yaml --kubeconfig ~/.kube/config`,
		Args: cobra.NoArgs,
	}
	path, names, connect := configFlag(cmd), rbacFlags(cmd), adminFlags(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would change, and change nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, spec, err := loadWithNames(cmd, *path, *names)
		if err != nil {
			return err
		}
		admin, err := connect()
		if err != nil {
			return err
		}
		if spec.RBAC, err = admin.chooseIdentity(cmd, spec.RBAC, names.User != "" || names.ServiceAccount != ""); err != nil {
			return err
		}
		return admin.apply(cmd, spec, cfg.Policy, *dryRun)
	}
	return cmd
}

// administrator is a connection that may change RBAC.
type administrator struct {
	connection *rest.Config
	client     *kube.Client
}

// adminFlags has no default kubeconfig: kubectl's current context may well be
// another cluster, or Gatehouse itself.
func adminFlags(cmd *cobra.Command) func() (*administrator, error) {
	path := cmd.Flags().String("kubeconfig", "", "a cluster administrator's kubeconfig `file`; \"\" is the pod's ServiceAccount")
	context := cmd.Flags().String("context", "", "`name` of the context in that file (default: its current one)")
	return func() (*administrator, error) {
		if !cmd.Flags().Changed("kubeconfig") {
			return nil, errors.New("name a cluster administrator's kubeconfig, as in --kubeconfig ~/.kube/config")
		}
		connection, err := connectionOf(*path, *context)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w; name the file that kubectl uses for this cluster, or save one with `kubectl config view --raw --minify --flatten`", err)
		} else if err != nil {
			return nil, err
		}
		client, err := kube.ForConfig(connection)
		return &administrator{connection, client}, err
	}
}

func connectionOf(path, context string) (*rest.Config, error) {
	if context == "" {
		return kubeconfig.RESTConfig(path)
	}
	file, err := kubeconfig.Load(path)
	if err != nil {
		return nil, err
	}
	if file.Contexts[context] == nil {
		return nil, fmt.Errorf("%s has no context %q; `kubectl config get-contexts` lists them", path, context)
	}
	file.CurrentContext = context
	return kubeconfig.Current(file)
}

// chooseIdentity decides whom to bind. Only a flag may unbind an identity,
// since that locks out the Gatehouse that uses it.
func (a *administrator) chooseIdentity(cmd *cobra.Command, names config.RBAC, byFlag bool) (config.RBAC, error) {
	bound, err := install.Bound(cmd.Context(), a.client, names.Instance)
	if err != nil {
		return names, a.explain(err)
	}
	if len(bound) > 0 && names.User == "" && names.ServiceAccount == "" {
		names = bound[0]
	}
	for _, other := range bound {
		was, now := install.Identity(other), install.Identity(names)
		switch {
		case was == now:
		case byFlag:
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s takes the place of %s, which loses its access\n", now, was)
		default:
			return names, fmt.Errorf("the instance %s is bound to %s, which would lose its access to %s; choose one with `gatehouse apply --user` or `--service-account`, and make the Gateway's rbac keys agree",
				cmp.Or(names.Instance, install.DefaultName), was, now)
		}
	}
	return names, nil
}

func (a *administrator) apply(cmd *cobra.Command, spec config.GatewaySpec, policy *authz.Policy, dryRun bool) error {
	plan, err := install.NewPlan(spec, policy)
	if err != nil {
		return err
	}
	changes, err := plan.Apply(cmd.Context(), a.client, dryRun)
	out, verb, suffix := cmd.OutOrStdout(), "Applied to", ""
	if dryRun {
		verb, suffix = "Dry run on", " (dry run)"
	}
	count := map[install.Action]int{}
	terminating := map[string]bool{}
	for _, change := range changes {
		count[change.Action]++
		switch change.Action {
		case install.Unchanged:
		case install.PassedOver:
			terminating[change.Namespace] = true
		default:
			fmt.Fprintf(out, "%s %s%s\n", change.Action, change.Object, suffix)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(terminating)) {
		cmd.PrintErrf("warning: passing over the namespace %s, which is terminating; once it is gone, apply creates it again unless you remove it from the configuration\n", namespace)
	}
	if err != nil {
		return a.explain(err)
	}
	_, err = fmt.Fprintf(out, "%s %s, for %s: %d created, %d updated, %d deleted, %d unchanged.\n", verb, a.connection.Host,
		install.Identity(spec.RBAC), count[install.Created], count[install.Updated], count[install.Deleted], count[install.Unchanged])
	return err
}

func (a *administrator) explain(err error) error {
	if _, unreachable := errors.AsType[*url.Error](err); unreachable || apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return fmt.Errorf("%w\nCheck that --kubeconfig is a cluster administrator's, and that kubectl works with it against %s", err, a.connection.Host)
	}
	return err
}
