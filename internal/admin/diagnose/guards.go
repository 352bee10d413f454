package diagnose

import (
	"context"
	"strings"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// guards holds the guards and the checks against the kinds that the cluster serves.
func (d doctor) guards(ctx context.Context, connection *rest.Config) {
	if err := d.checkGuards(ctx, connection); err != nil {
		d.report(Finding{Warning, "guards", "the guards were not held against the cluster: " + err.Error(), "mend what fails above, and try again"})
	}
}

func (d doctor) checkGuards(ctx context.Context, connection *rest.Config) error {
	client, err := kube.ForConfig(connection)
	if err != nil {
		return err
	}
	roles, err := cluster.ReadRoles(ctx, client)
	if err != nil {
		return err
	}
	served, unread, err := cluster.Discover(ctx, client)
	if err != nil {
		return err
	}
	var kinds []authz.Request
	for _, resource := range served {
		kinds = append(kinds, resource.Request)
	}
	advice := d.policy.WithRoles(roles).GuardAdvice(kinds, d.stateIsAt(connection))
	if len(unread) > 0 {
		advice = append(advice, authz.Advice{
			Text:   "the kinds of " + strings.Join(unread, ", ") + " could not be listed, so they may be unguarded",
			Remedy: "see `kubectl get apiservices` for a server that is down",
		})
	}
	for _, a := range advice {
		d.report(Finding{Warning, "guards", a.Text, a.Remedy})
	}
	if len(advice) == 0 {
		d.okf("guards", "no tenant can write a kind whose built-in guard is off, or that of an unknown Cluster API provider")
	}
	d.fields(ctx, client, served)
	return nil
}

func (d doctor) stateIsAt(connection *rest.Config) bool {
	if d.spec.State.Namespace == "" || d.spec.StateIsUpstream() {
		return d.spec.StateIsUpstream()
	}
	// A kubeconfig that cannot be read is reported with the state.
	own, err := kubeconfig.RESTConfig(d.spec.State.Kubeconfig)
	return err == nil && own.Host == connection.Host
}
