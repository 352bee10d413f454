package controller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/tenantset"
	"gatehouse.dev/gatehouse/internal/workload"
)

const (
	// maxObjectsPerNamespace keeps a tenant who can create objects from growing the policy without end.
	maxObjectsPerNamespace = 500
	// writesPerNamespace is how many resources a pass writes for the objects of one
	// namespace, so that a burst of them holds up no other tenant.
	writesPerNamespace = 16
	// madeDigest, on a made resource, covers all that the controller wrote.
	madeDigest = "gatehouse.dev/made-digest"
)

// setOutcome is what became of a set that reads objects.
type setOutcome struct {
	tenants, clusters []string
	problems          []error
	// unfinished says that some of its resources wait for the next pass.
	unfinished bool
	// stale says that its objects have been unreadable for kube.StaleAfter.
	stale bool
}

type madeKey struct {
	set    *v1.TenantSet
	source tenantset.Source
	ending bool
}

// resourceName tells a Tenant from a WorkloadCluster of the same name.
type resourceName struct{ kind, name string }

// madeResources are those for one object, clusters first.
type madeResources struct {
	resources []*object
	err       error
}

// makeResources writes the Tenants and WorkloadClusters for each object that a set
// reads, and deletes those that no set makes. Those of a set that is broken, or
// whose objects cannot be read, stay: a new Tenant would not inherit their namespaces.
// If the objects stay unreadable, the Tenants are marked, and so are out of force.
func (t *term) makeResources(ctx context.Context, cfg *configuration, assembly *live.Assembly) (sets map[string]*setOutcome, wrote bool) {
	defer t.made.Turn()
	defer t.outages.Turn()
	sets = map[string]*setOutcome{}
	anyIsMade := slices.ContainsFunc(assembly.Outcomes, func(o live.Outcome) bool { return o.MadeBy != "" })
	if len(assembly.ObjectSets) == 0 && !anyIsMade {
		return sets, false
	}
	existing, spared := make(map[resourceName]*live.Resource, len(assembly.Outcomes)), map[string]bool{}
	for _, o := range assembly.Outcomes {
		if o.Kind == "Tenant" || o.Kind == workload.Kind {
			existing[resourceName{o.Kind, o.Name}] = o.Resource
		}
		if o.Kind == "TenantSet" && o.Problem != nil && !errors.Is(o.Problem, authz.ErrNameTaken) {
			spared[o.Name] = true
		}
	}
	var wanted []*object
	for _, set := range assembly.ObjectSets {
		outcome := &setOutcome{}
		sets[set.Metadata.Name] = outcome
		made, read := t.fillSet(ctx, cfg, set, outcome)
		wanted, spared[set.Metadata.Name] = append(wanted, made...), !read
	}
	unwanted := maps.Clone(existing)
	for _, o := range wanted {
		delete(unwanted, resourceName{o.GetKind(), o.GetName()})
	}

	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(16)
	writes := map[string]int{}
	write := func(o *object, do func() error) {
		set, namespace := o.GetLabels()[live.SetLabel], tenantset.ParseSource(annotation(o, live.SourceAnnotation)).Namespace
		writes[namespace]++
		if namespace != "" && writes[namespace] > writesPerNamespace {
			if outcome := sets[set]; outcome != nil {
				outcome.unfinished = true
			}
			return
		}
		group.Go(func() error {
			err := do()
			mu.Lock()
			defer mu.Unlock()
			wrote = wrote || err == nil
			if outcome := sets[set]; err != nil && outcome != nil {
				outcome.problems = append(outcome.problems, err)
			}
			return nil
		})
	}
	isOwn := func(r *live.Resource) bool {
		return r.MadeBy != "" && r.Object.GetLabels()[authz.InstanceLabel] == cfg.plan.Instance()
	}
	for _, r := range unwanted {
		if !isOwn(r) || r.Object.GetDeletionTimestamp() != nil {
			continue
		}
		set := sets[r.MadeBy]
		switch {
		case !spared[r.MadeBy]:
			write(r.Object, func() error { return t.deleteResource(ctx, r) })
		case set != nil && set.stale && r.Kind == "Tenant" && annotation(r.Object, live.UnconfirmedAnnotation) == "":
			write(r.Object, func() error { return t.markUnconfirmed(ctx, r) })
		}
	}
	var taken []*object
	for _, o := range wanted {
		switch r := existing[resourceName{o.GetKind(), o.GetName()}]; {
		case r != nil && annotation(r.Object, madeDigest) == annotation(o, madeDigest):
		case r != nil && !isOwn(r):
			taken = append(taken, o)
		case r == nil || r.Object.GetDeletionTimestamp() == nil:
			write(o, func() error { return t.putResource(ctx, o, r) })
		}
	}
	_ = group.Wait() // failures are collected above
	for _, o := range taken {
		outcome := sets[o.GetLabels()[live.SetLabel]]
		outcome.problems = append(outcome.problems, fmt.Errorf("there is already a %s %s, which it did not make", o.GetKind(), o.GetName()))
	}
	return sets, wrote
}

func annotation(o *object, key string) string {
	value, _, _ := unstructured.NestedString(o.Object, "metadata", "annotations", key)
	return value
}

// fillSet returns a set's resources, oldest object first, and whether it could read the objects.
func (t *term) fillSet(ctx context.Context, cfg *configuration, set *v1.TenantSet, outcome *setOutcome) (wanted []*object, read bool) {
	objects, err := t.readObjects(ctx, cfg, &set.Spec.ForEach)
	outage := t.outages.Get(set.Metadata.Name, func() *kube.Outage { return &kube.Outage{} })
	outcome.stale = outage.Stale(err)
	if err != nil {
		outcome.problems = append(outcome.problems, err)
		return nil, false
	}
	inNamespace := map[string]int{}
	for _, o := range objects {
		key := madeKey{set, tenantset.Source{Namespace: o.GetNamespace(), Name: o.GetName()}, o.GetDeletionTimestamp() != nil}
		inNamespace[key.source.Namespace]++
		if count := inNamespace[key.source.Namespace]; count > maxObjectsPerNamespace && key.source.Namespace != "" {
			if count == maxObjectsPerNamespace+1 {
				outcome.problems = append(outcome.problems, fmt.Errorf("only the oldest %d objects of the namespace %s get tenants", maxObjectsPerNamespace, key.source.Namespace))
			}
			continue
		}
		made := t.made.Get(key, func() madeResources { return resourcesFor(key, cfg.plan.Instance()) })
		if made.err != nil {
			outcome.problems = append(outcome.problems, made.err)
		}
		for _, resource := range made.resources {
			if resource.GetKind() == workload.Kind {
				outcome.clusters = append(outcome.clusters, resource.GetName())
			} else {
				outcome.tenants = append(outcome.tenants, resource.GetName())
			}
		}
		wanted = append(wanted, made.resources...)
	}
	return wanted, true
}

// readObjects returns the oldest first.
func (t *term) readObjects(ctx context.Context, cfg *configuration, each *v1.ForEach) ([]*object, error) {
	resource, err := cfg.plan.Kinds().Find(ctx, t.client, each.APIVersion, each.Kind)
	if err != nil {
		return nil, err
	}
	selection := install.Selection{Path: resource.Path(""), Kind: each.Kind, NamesOnly: true}
	if each.Selector != nil {
		selector, err := each.Selector.Selector()
		if err != nil {
			return nil, err
		}
		selection.Labels = selector.String()
	}
	found, err := t.cache.Read(ctx, selection)
	if err != nil {
		return nil, fmt.Errorf("%w; the controller needs to list and watch them", err)
	}
	// In RFC 3339 and UTC, times sort as text.
	order := make(map[*object]string, len(found))
	for description, o := range found {
		created, _, _ := unstructured.NestedString(o.Object, "metadata", "creationTimestamp")
		order[o] = created + description
	}
	return slices.SortedFunc(maps.Keys(order), func(a, b *object) int { return cmp.Compare(order[a], order[b]) }), nil
}

// resourcesFor writes out each spec for people to read. Gatehouse itself goes by the set.
func resourcesFor(key madeKey, instance string) (made madeResources) {
	filled, problems := tenantset.Fill(key.set, key.source)
	made.err = problems.Err()
	mark := func(metadata *authz.Metadata) {
		metadata.Labels = withPairs(metadata.Labels, live.SetLabel, key.set.Metadata.Name, authz.InstanceLabel, instance)
		metadata.Annotations = withPairs(metadata.Annotations, live.SourceAnnotation, key.source.String())
		if key.ending {
			metadata.Annotations[live.EndingAnnotation] = "true"
		}
	}
	add := func(resource *object, err error) {
		made.err = errors.Join(made.err, err)
		if err == nil {
			made.resources = append(made.resources, resource)
		}
	}
	for _, cluster := range filled.Clusters {
		mark(&cluster.Metadata)
		add(asResource(workload.Kind, cluster))
	}
	for _, tenant := range filled.Tenants {
		mark(&tenant.Metadata)
		add(asResource("Tenant", tenant))
	}
	return made
}

func asResource[T authz.Tenant | v1.WorkloadCluster](kind string, doc T) (*object, error) {
	o := &object{Object: map[string]any{"spec": map[string]any{}}}
	text, err := document.Encode(doc)
	if err == nil {
		err = json.Unmarshal(text, &o.Object)
	}
	if err != nil {
		return nil, err
	}
	if name := o.GetName(); len(name) > validation.DNS1123LabelMaxLength {
		return nil, fmt.Errorf("the name %q is longer than %d characters", name, validation.DNS1123LabelMaxLength)
	}
	o.SetAPIVersion(document.APIVersion)
	o.SetKind(kind)
	o.SetAnnotations(withPairs(o.GetAnnotations(), madeDigest, digest.Of(string(text)).Short()))
	return o, nil
}

func withPairs(m map[string]string, pairs ...string) map[string]string {
	joined := map[string]string{}
	maps.Copy(joined, m)
	for pair := range slices.Chunk(pairs, 2) {
		joined[pair[0]] = pair[1]
	}
	return joined
}

// putResource never takes over one that was made for another object.
func (t *term) putResource(ctx context.Context, wanted *object, existing *live.Resource) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	kind, name, action := wanted.GetKind(), wanted.GetName(), install.Created
	var stored *object
	var err error
	switch {
	case existing == nil:
		stored, err = kube.Create(ctx, t.client, live.Path(kind), wanted)
	case existing.MadeBy != wanted.GetLabels()[live.SetLabel], annotation(existing.Object, live.SourceAnnotation) != annotation(wanted, live.SourceAnnotation):
		return t.deleteResource(ctx, existing) // the next pass makes it anew
	default:
		next := wanted.DeepCopy()
		next.SetResourceVersion(existing.Object.GetResourceVersion())
		action = install.Updated
		stored, err = kube.Update(ctx, t.client, live.Path(kind)+"/"+name, next)
	}
	if err != nil {
		return fmt.Errorf("write the %s %s: %w", kind, name, err)
	}
	t.cache.Wrote(resourcesOf(kind), manifest.DescribeName(kind, "", name), stored)
	t.noteWrite(action, manifest.DescribeName(kind, "", name))
	return nil
}

// markUnconfirmed also takes off the digest, so that the resource is written
// again, without the mark, once its object is seen.
func (t *term) markUnconfirmed(ctx context.Context, r *live.Resource) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	patch := kube.MetadataPatch{UID: r.Object.GetUID(), Annotations: map[string]*string{live.UnconfirmedAnnotation: new("true"), madeDigest: nil}}
	stored, err := kube.PatchMetadata[object](ctx, t.client, live.Path(r.Kind)+"/"+r.Name, patch)
	if err != nil {
		return fmt.Errorf("mark the %s %s as unconfirmed: %w", r.Kind, r.Name, err)
	}
	t.cache.Wrote(resourcesOf(r.Kind), manifest.DescribeName(r.Kind, "", r.Name), stored)
	t.noteWrite(install.Updated, manifest.DescribeName(r.Kind, "", r.Name))
	return nil
}

func (t *term) deleteResource(ctx context.Context, r *live.Resource) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	err := kube.Delete(ctx, t.client, live.Path(r.Kind)+"/"+r.Name, *metav1.NewPreconditionDeleteOptions(string(r.Object.GetUID())))
	if err != nil && !kube.Absent(err) {
		return fmt.Errorf("delete the %s %s: %w", r.Kind, r.Name, err)
	}
	t.cache.Wrote(resourcesOf(r.Kind), manifest.DescribeName(r.Kind, "", r.Name), nil)
	t.noteWrite(install.Deleted, manifest.DescribeName(r.Kind, "", r.Name))
	return nil
}
