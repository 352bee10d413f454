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

// Reading is what Follow knows of the resources.
type Reading struct {
	// Objects are as they were last read. An unchanged one keeps its address.
	Objects []*Object
	// Whole says that every kind has been read at some time.
	Whole bool
	// Err is set while some kind cannot be read, and Stale once that has lasted for kube.StaleAfter.
	Err   error
	Stale bool
}

// followedKind is what Follow knows of one kind.
type followedKind struct {
	// objects is nil until they have been read.
	objects map[string]*Object
	err     error
	stale   bool
}

// Follow calls changed after each list, change and failure, until ctx ends. The
// calls come one at a time.
func Follow(ctx context.Context, client *kube.Client, changed func(Reading)) {
	var mu sync.Mutex
	kinds := make([]followedKind, len(Kinds()))
	slim := func(item *kube.Untyped) (*Object, error) {
		item.SetManagedFields(nil)
		return &item.Unstructured, nil
	}
	var followers sync.WaitGroup
	for i, kind := range Kinds() {
		followers.Go(func() {
			var outage kube.Outage
			kube.Follow(ctx, collection(client, kind), slim, func(found map[string]*Object, err error) {
				mu.Lock()
				defer mu.Unlock()
				known := &kinds[i]
				known.stale = outage.Stale(err)
				if err == nil {
					known.objects, known.err = found, nil
				} else {
					known.err = unreadable(kind, err)
				}
				changed(readingOf(kinds))
			})
		})
	}
	followers.Wait()
}

func readingOf(kinds []followedKind) Reading {
	reading := Reading{Whole: true}
	for _, kind := range kinds {
		reading.Objects = slices.AppendSeq(reading.Objects, maps.Values(kind.objects))
		reading.Whole = reading.Whole && kind.objects != nil
		reading.Err = errors.Join(reading.Err, kind.err)
		reading.Stale = reading.Stale || kind.stale
	}
	return reading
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
