package install

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// Selection is the objects of a collection that have certain labels.
type Selection struct {
	Path, Kind, Labels string
	// NamesOnly lets a View abridge each object, and SmallOnly each large one.
	// They are for selections that tenants can add to.
	NamesOnly, SmallOnly bool
}

// abridgedKey stands in an object in place of what Abridge has dropped.
const abridgedKey = "gatehouse.dev/abridged"

// Abridge drops all of an object but what says which one it is, and how old.
func Abridge(o *object) {
	metadata, _ := o.Object["metadata"].(map[string]any)
	maps.DeleteFunc(metadata, func(key string, _ any) bool {
		return !slices.Contains([]string{"name", "namespace", "resourceVersion", "creationTimestamp", "deletionTimestamp"}, key)
	})
	o.Object = map[string]any{"metadata": metadata, abridgedKey: true}
}

// A View shows what a cluster holds. `apply` lists it, and the controller keeps a copy.
type View interface {
	// Read returns objects by their description. Nobody changes the map or its objects.
	Read(ctx context.Context, selection Selection) (map[string]*object, error)
	// Wrote tells the view what an object has become, or nil if it was deleted.
	Wrote(selection Selection, description string, now *object)
}

// listing is the View that asks the apiserver each time.
type listing struct{ client *kube.Client }

func (l listing) Read(ctx context.Context, selection Selection) (map[string]*object, error) {
	return manifest.List(ctx, l.client, selection.Labels, selection.Path)
}

func (listing) Wrote(Selection, string, *object) {}

// Kinds finds the resources of kinds. The zero value is ready.
type Kinds struct {
	mu    sync.Mutex
	known map[metav1.TypeMeta]foundKind
}

// Resource is where the apiserver serves a kind.
type Resource struct {
	metav1.APIResource
	apiVersion string
}

type foundKind struct {
	Resource
	err   error
	until time.Time
}

// Find remembers a resource for some minutes, and a failure for some seconds.
func (k *Kinds) Find(ctx context.Context, client *kube.Client, apiVersion, kind string) (Resource, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	key := metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}
	found := k.known[key]
	if time.Now().After(found.until) {
		found = discover(ctx, client, apiVersion, kind)
		if k.known == nil {
			k.known = map[metav1.TypeMeta]foundKind{}
		}
		k.known[key] = found
	}
	return found.Resource, found.err
}

const discoveryTimeout = 10 * time.Second

func discover(ctx context.Context, client *kube.Client, apiVersion, kind string) foundKind {
	ctx, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	started := time.Now()
	list, err := kube.Get[metav1.APIResourceList](ctx, client, apiPath(apiVersion), nil)
	if err == nil {
		for _, resource := range list.APIResources {
			if resource.Kind == kind && !strings.Contains(resource.Name, "/") {
				return foundKind{Resource: Resource{resource, apiVersion}, until: time.Now().Add(5 * time.Minute)}
			}
		}
	}
	if err == nil || apierrors.IsNotFound(err) {
		err = fmt.Errorf("the cluster has no kind %s in %s; `kubectl api-resources` lists those that it has", kind, apiVersion)
	}
	// What fails slowly, as an aggregated API can, holds up a pass, so it waits the longer.
	return foundKind{err: err, until: time.Now().Add(max(2*time.Second, 10*time.Since(started)))}
}

// Path returns the collection in a namespace, or in all of them.
func (r Resource) Path(namespace string) string {
	if namespace == "" {
		return path.Join(apiPath(r.apiVersion), r.Name)
	}
	return path.Join(apiPath(r.apiVersion), "namespaces", namespace, r.Name)
}

func apiPath(apiVersion string) string {
	if apiVersion == "v1" {
		return "/api/v1"
	}
	return "/apis/" + apiVersion
}
