package live

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/workload"
)

// Object is a resource as the apiserver has it. Nobody changes one.
type Object = unstructured.Unstructured

// Kinds are those of the resources.
func Kinds() []string { return []string{"Guard", "Profile", "TenantSet", workload.Kind, "Tenant"} }

// Path is the collection of a kind.
func Path(kind string) string {
	return "/apis/" + document.APIVersion + "/" + strings.ToLower(kind) + "s"
}

func collection(client *kube.Client, kind string) kube.Collection[*kube.Untyped] {
	return kube.Collection[*kube.Untyped]{Client: client, Path: Path(kind), ListKind: kind + "List"}
}

func unreadable(kind string, err error) error {
	return fmt.Errorf("read the cluster's %ss: %w; policy.fromCluster needs `gatehouse apply` or the controller first", kind, err)
}

// Read returns the resources of every kind.
func Read(ctx context.Context, client *kube.Client) (objects []*Object, err error) {
	for _, kind := range Kinds() {
		list, _, err := collection(client, kind).List(ctx)
		if err != nil {
			return nil, unreadable(kind, err)
		}
		for _, item := range list {
			objects = append(objects, &item.Unstructured)
		}
	}
	return objects, nil
}

// Follow calls changed once every kind has been read, and after each change,
// until ctx ends. While some kind cannot be read it calls changed with an error
// as well, and with the resources as they were last read, if they ever were.
// The calls come one at a time, and an unchanged resource keeps its address.
func Follow(ctx context.Context, client *kube.Client, changed func(objects []*Object, read bool, err error)) {
	var mu sync.Mutex
	byKind, failures := map[string]map[string]*Object{}, map[string]error{}
	slim := func(item *kube.Untyped) (*Object, error) {
		item.SetManagedFields(nil)
		return &item.Unstructured, nil
	}
	var followers sync.WaitGroup
	for _, kind := range Kinds() {
		followers.Go(func() {
			kube.Follow(ctx, collection(client, kind), slim, func(found map[string]*Object, err error) {
				mu.Lock()
				defer mu.Unlock()
				if err == nil {
					byKind[kind], failures[kind] = found, nil
				} else {
					failures[kind] = unreadable(kind, err)
				}
				var objects []*Object
				var failed []error
				for _, kind := range Kinds() {
					objects = slices.AppendSeq(objects, maps.Values(byKind[kind]))
					failed = append(failed, failures[kind])
				}
				changed(objects, len(byKind) == len(Kinds()), errors.Join(failed...))
			})
		})
	}
	followers.Wait()
}

// Current reads the cluster once, for a command. Its policy also has the
// namespaces that the tenants select or have made.
func Current(ctx context.Context, client *kube.Client, cfg *config.Config) (*Assembly, error) {
	assembly := &Assembly{Policy: cfg.Policy, Clusters: FileClusters(cfg)}
	if cfg.Gateway.Spec.Policy.FromCluster {
		objects, err := Read(ctx, client)
		if err != nil {
			return nil, err
		}
		assembly = NewAssembler(cfg, cfg.Documents).Assemble(objects)
	}
	if assembly.Policy.NeedsNamespaces() {
		namespaces, err := cluster.ReadNamespaces(ctx, client)
		if err != nil {
			return nil, err
		}
		assembly.Policy = assembly.Policy.WithNamespaces(namespaces)
	}
	return assembly, nil
}
