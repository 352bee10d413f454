package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
)

// Served is one version of a resource that the cluster serves.
type Served struct {
	// Request has the group, the version, the resource and its scope.
	authz.Request
	Kind string
}

// APIPath is where the apiserver serves one version of a group.
func APIPath(api schema.GroupVersion) string {
	if api.Group == "" {
		return "/api/" + api.Version
	}
	return "/apis/" + api.String()
}

// Discover returns the resources of every version, and the paths of the versions that did not answer.
func Discover(ctx context.Context, client *kube.Client) (served []Served, unread []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	groups, err := kube.Get[metav1.APIGroupList](ctx, client, "/apis", nil)
	if err != nil {
		return nil, nil, err
	}
	apis := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range groups.Groups {
		for _, version := range group.Versions {
			apis = append(apis, schema.GroupVersion{Group: group.Name, Version: version.Version})
		}
	}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(16)
	for _, api := range apis {
		reads.Go(func() error {
			list, err := kube.Get[metav1.APIResourceList](ctx, client, APIPath(api), nil)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				served = append(served, resourcesOf(api, list)...)
			} else {
				unread = append(unread, APIPath(api))
			}
			return nil
		})
	}
	err = reads.Wait()
	slices.Sort(unread)
	slices.SortFunc(served, func(a, b Served) int {
		return cmp.Or(cmp.Compare(a.APIGroup, b.APIGroup), cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.APIVersion, b.APIVersion))
	})
	return served, unread, err
}

func resourcesOf(api schema.GroupVersion, list *metav1.APIResourceList) (served []Served) {
	for _, resource := range list.APIResources {
		if strings.Contains(resource.Name, "/") {
			continue
		}
		scope := authz.ClusterScoped
		if resource.Namespaced {
			scope = authz.Namespaced
		}
		served = append(served, Served{authz.Request{APIGroup: api.Group, APIVersion: api.Version, Resource: resource.Name, Scope: scope}, resource.Kind})
	}
	return served
}
