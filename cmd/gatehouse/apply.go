package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/state"
)

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply --kubeconfig ADMIN",
		Short: "Install the RBAC that the configuration needs, and prune what it does not",
		Long: `Install what "gatehouse manifests" prints, create missing namespaces, and delete
this instance's objects that are no longer needed. Namespaces are never deleted.

It changes nothing if the cluster is not the configuration's upstream, or if it
would prune while documents near the configuration go unread.

Without --user or --service-account, the identity that is already bound stays bound.`,
		Example: `  gatehouse apply --config gatehouse.yaml --kubeconfig ~/.kube/config --dry-run
  gatehouse apply --config gatehouse.yaml --kubeconfig ~/.kube/config`,
		Args: cobra.NoArgs,
	}
	path, names, connect := configFlag(cmd), rbacFlags(cmd), adminFlags(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would change, and change nothing")
	var waived safeguards
	cmd.Flags().BoolVar(&waived.removeAllTenants, "remove-all-tenants", false, "go on though none of the cluster's tenants would remain")
	cmd.Flags().BoolVar(&waived.skipTargetCheck, "skip-target-check", false, "go on though the cluster, or the instance in it, seems to be another Gateway's")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, spec, err := loadWithNames(cmd, *path, *names)
		if err != nil {
			return err
		}
		admin, err := connect()
		if err != nil {
			return err
		}
		admin.aimAt(spec)
		proved, err := admin.checkCluster(cmd.Context(), waived)
		if err != nil {
			return err
		}
		spec.RBAC, err = admin.chooseIdentity(cmd, spec.RBAC, names.User != "" || names.ServiceAccount != "")
		if err != nil {
			return err
		}
		survey, err := admin.survey(cmd.Context(), spec, cfg.Policy)
		if err != nil {
			return err
		}
		if err := admin.checkPruning(cfg, survey, proved, waived); err != nil {
			return err
		}
		return admin.apply(cmd, spec, survey, *dryRun)
	}
	return cmd
}

// administrator is a connection that may change RBAC.
type administrator struct {
	connection *rest.Config
	client     *kube.Client
	// file and context are where the connection is from, unless it is a pod's.
	file    *clientcmdapi.Config
	context string

	// target and gatehouseURL are where the configuration's upstream and Gateway are.
	target       install.Target
	gatehouseURL string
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
		admin, err := connectAs(*path, *context)
		if errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w; name the file that kubectl uses for this cluster, or save one with `kubectl config view --raw --minify --flatten`", err)
		} else if err != nil {
			return nil, err
		}
		admin.client, err = kube.ForConfig(admin.connection)
		return admin, err
	}
}

func connectAs(path, context string) (*administrator, error) {
	if path == "" && context == "" {
		connection, err := kubeconfig.RESTConfig("")
		return &administrator{connection: connection}, err
	}
	file, err := kubeconfig.Load(path)
	if err != nil {
		return nil, err
	}
	if context != "" && file.Contexts[context] == nil {
		return nil, fmt.Errorf("%s has no context %q; `kubectl config get-contexts` lists them", path, context)
	}
	context = cmp.Or(context, file.CurrentContext)
	connection, err := connectionOf(file, context)
	if err != nil {
		return nil, fmt.Errorf("kubeconfig %s: %w", path, err)
	}
	return &administrator{connection: connection, file: file, context: context}, nil
}

func connectionOf(file *clientcmdapi.Config, context string) (*rest.Config, error) {
	chosen := *file
	chosen.CurrentContext = context
	return kubeconfig.Current(&chosen)
}

func (a *administrator) aimAt(spec config.GatewaySpec) {
	a.target, a.gatehouseURL = install.TargetOf(spec.Upstream), spec.URL()
}

// chooseIdentity decides whom to bind. Only a flag may unbind an identity,
// since that locks out the Gatehouse that uses it.
func (a *administrator) chooseIdentity(cmd *cobra.Command, names config.RBAC, byFlag bool) (config.RBAC, error) {
	bound, err := install.Bound(cmd.Context(), a.client, names.Instance)
	if err != nil {
		return names, a.explain(err)
	}
	if len(bound) > 0 && names.User == "" && names.ServiceAccount == "" {
		names.User, names.ServiceAccount = bound[0].User, bound[0].ServiceAccount
	}
	for _, other := range bound {
		was, now := install.Identity(other), install.Identity(names)
		switch {
		case was == now:
		case byFlag:
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s takes the place of %s, which loses its access\n", now, was)
		default:
			return names, fmt.Errorf("the instance %s is bound to %s, which would lose its access to %s; choose one with `gatehouse apply --user` or `--service-account`, and make the Gateway's rbac keys agree",
				cmp.Or(names.Instance, defaults.Instance), was, now)
		}
	}
	return names, nil
}

func (a *administrator) survey(ctx context.Context, spec config.GatewaySpec, policy *authz.Policy) (*install.Survey, error) {
	plan, err := install.NewPlan(spec, policy)
	if err != nil {
		return nil, err
	}
	survey, err := plan.Survey(ctx, a.client)
	return survey, a.explain(err)
}

func (a *administrator) apply(cmd *cobra.Command, spec config.GatewaySpec, survey *install.Survey, dryRun bool) error {
	changes, err := survey.Apply(cmd.Context(), dryRun)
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
	a.warnOfLostState(cmd, spec)
	_, err = fmt.Fprintf(out, "%s %s, for %s: %d created, %d updated, %d deleted, %d unchanged.\n", verb, a.connection.Host,
		install.Identity(spec.RBAC), count[install.Created], count[install.Updated], count[install.Deleted], count[install.Unchanged])
	return err
}

// warnOfLostState keeps a namespace that was made again from passing for a repair.
func (a *administrator) warnOfLostState(cmd *cobra.Command, spec config.GatewaySpec) {
	if !spec.StateIsUpstream() {
		return
	}
	err := state.OpenNamespace(a.client, spec.State.Namespace).Marked().Verify(cmd.Context())
	if errors.Is(err, state.ErrLost) {
		cmd.PrintErrln("warning:", err)
	}
}

// explain adds a remedy to an error that the choice of kubeconfig can cause.
func (a *administrator) explain(err error) error {
	_, unreachable := errors.AsType[*url.Error](err)
	refused := apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err)
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return fmt.Errorf("%w\nWait until that namespace is gone", err)
	case !unreachable && !refused:
		return err
	case a.throughGatehouse():
		return fmt.Errorf("%w\nThe context %s goes through Gatehouse, and this command needs a cluster administrator's own%s", err, a.context, a.contextAdvice())
	}
	return fmt.Errorf("%w\nCheck that --kubeconfig is a cluster administrator's, and that kubectl works with it against %s%s", err, a.connection.Host, a.contextAdvice())
}
