package diagnose

import (
	"context"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// guards holds the guards against the kinds that the cluster serves.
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
	served, unread, err := discover(ctx, client)
	if err != nil {
		return err
	}
	advice := d.policy.WithRoles(roles).GuardAdvice(served, d.stateIsAt(connection))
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

// discover returns the resources of every version, and the versions that did not answer.
func discover(ctx context.Context, client *kube.Client) (served []authz.Request, unread []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, 4*timeout)
	defer cancel()
	groups, err := kube.Get[metav1.APIGroupList](ctx, client, "/apis", nil)
	if err != nil {
		return nil, nil, err
	}
	paths := map[string]string{"/api/v1": ""}
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			paths["/apis/"+version.GroupVersion] = group.Name
		}
	}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(16)
	for path, group := range paths {
		reads.Go(func() error {
			list, err := kube.Get[metav1.APIResourceList](ctx, client, path, nil)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				served = append(served, resourcesOf(group, list)...)
			} else {
				unread = append(unread, path)
			}
			return nil
		})
	}
	err = reads.Wait()
	slices.Sort(unread)
	return served, unread, err
}

func resourcesOf(group string, list *metav1.APIResourceList) []authz.Request {
	var resources []authz.Request
	for _, resource := range list.APIResources {
		if strings.Contains(resource.Name, "/") {
			continue
		}
		scope := authz.ClusterScoped
		if resource.Namespaced {
			scope = authz.Namespaced
		}
		resources = append(resources, authz.Request{APIGroup: group, Resource: resource.Name, Scope: scope})
	}
	return resources
}
