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
)

const (
	// maxObjectsPerNamespace keeps a tenant who can create objects from growing the policy without end.
	maxObjectsPerNamespace = 500
	// writesPerNamespace is how many Tenants a pass writes for the objects of one
	// namespace, so that a burst of them holds up no other tenant.
	writesPerNamespace = 16
	// madeDigest, on a made Tenant, covers all that the controller wrote.
	madeDigest = "gatehouse.dev/made-digest"
)

// setOutcome is what became of a set that reads objects.
type setOutcome struct {
	tenants  []string
	problems []error
	// unfinished says that some of its Tenants wait for the next pass.
	unfinished bool
}

type madeKey struct {
	set    *v1.TenantSet
	source tenantset.Source
	ending bool
}

// madeTenants are the resources for one object.
type madeTenants struct {
	resources []*object
	err       error
}

// makeTenants writes a Tenant for each object that a set reads, and deletes
// those that no set makes. Those of a set that is broken, or whose objects
// cannot be read, stay: a new one would not inherit their namespaces.
func (t *term) makeTenants(ctx context.Context, cfg *configuration, assembly *live.Assembly) (sets map[string]*setOutcome, wrote bool) {
	defer t.made.Turn()
	sets = map[string]*setOutcome{}
	wanted, spared := map[string]*object{}, map[string]bool{}
	existing := map[string]*live.Resource{}
	for _, o := range assembly.Outcomes {
		if o.Kind == "Tenant" {
			existing[o.Name] = o.Resource
		}
		if o.Kind == "TenantSet" && o.Problem != nil && !errors.Is(o.Problem, authz.ErrNameTaken) {
			spared[o.Name] = true
		}
	}
	for _, set := range assembly.ObjectSets {
		outcome := &setOutcome{}
		sets[set.Metadata.Name] = outcome
		spared[set.Metadata.Name] = !t.fillSet(ctx, cfg, set, wanted, outcome)
	}

	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(16)
	writes := map[string]int{}
	write := func(tenant *object, do func() error) {
		set, namespace := tenant.GetLabels()[live.SetLabel], tenantset.ParseSource(annotation(tenant, live.SourceAnnotation)).Namespace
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
	for name, r := range existing {
		if wanted[name] == nil && !spared[r.MadeBy] && isOwn(r) && r.Object.GetDeletionTimestamp() == nil {
			write(r.Object, func() error { return t.deleteTenant(ctx, r) })
		}
	}
	var taken []*object
	for name, o := range wanted {
		switch r := existing[name]; {
		case r != nil && annotation(r.Object, madeDigest) == annotation(o, madeDigest):
		case r != nil && !isOwn(r):
			taken = append(taken, o)
		case r == nil || r.Object.GetDeletionTimestamp() == nil:
			write(o, func() error { return t.putTenant(ctx, o, r) })
		}
	}
	_ = group.Wait() // failures are collected above
	for _, o := range taken {
		outcome := sets[o.GetLabels()[live.SetLabel]]
		outcome.problems = append(outcome.problems, fmt.Errorf("there is already a Tenant %s, which it did not make", o.GetName()))
	}
	return sets, wrote
}

func annotation(o *object, key string) string {
	value, _, _ := unstructured.NestedString(o.Object, "metadata", "annotations", key)
	return value
}

// fillSet adds a set's Tenants to wanted, and reports whether it could read the objects.
func (t *term) fillSet(ctx context.Context, cfg *configuration, set *v1.TenantSet, wanted map[string]*object, outcome *setOutcome) bool {
	objects, err := t.readObjects(ctx, cfg, &set.Spec.ForEach)
	if err != nil {
		outcome.problems = append(outcome.problems, err)
		return false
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
		made := t.made.Get(key, func() madeTenants { return tenantsFor(key, cfg.plan.Instance()) })
		if made.err != nil {
			outcome.problems = append(outcome.problems, made.err)
		}
		for _, resource := range made.resources {
			wanted[resource.GetName()] = resource
			outcome.tenants = append(outcome.tenants, resource.GetName())
		}
	}
	return true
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

// tenantsFor writes out each spec for people to read. Gatehouse itself goes by the set.
func tenantsFor(key madeKey, instance string) (made madeTenants) {
	filled, problems := tenantset.Fill(key.set, key.source)
	made.err = problems.Err()
	for _, tenant := range filled.Tenants {
		if name := tenant.Metadata.Name; len(name) > validation.DNS1123LabelMaxLength {
			made.err = errors.Join(made.err, fmt.Errorf("the name %q is longer than %d characters", name, validation.DNS1123LabelMaxLength))
			continue
		}
		tenant.Metadata.Labels = withPairs(tenant.Metadata.Labels, live.SetLabel, key.set.Metadata.Name, authz.InstanceLabel, instance)
		tenant.Metadata.Annotations = withPairs(tenant.Metadata.Annotations, live.SourceAnnotation, key.source.String())
		if key.ending {
			tenant.Metadata.Annotations[live.EndingAnnotation] = "true"
		}
		o := &object{Object: map[string]any{"spec": map[string]any{}}}
		text, err := document.Encode(tenant)
		if err == nil {
			err = json.Unmarshal(text, &o.Object)
		}
		if err != nil {
			return madeTenants{err: err}
		}
		o.SetAPIVersion(document.APIVersion)
		o.SetKind("Tenant")
		o.SetAnnotations(withPairs(o.GetAnnotations(), madeDigest, digest.Of(string(text)).Short()))
		made.resources = append(made.resources, o)
	}
	return made
}

func withPairs(m map[string]string, pairs ...string) map[string]string {
	joined := map[string]string{}
	maps.Copy(joined, m)
	for pair := range slices.Chunk(pairs, 2) {
		joined[pair[0]] = pair[1]
	}
	return joined
}

// putTenant never takes over a Tenant that was made for another object.
func (t *term) putTenant(ctx context.Context, wanted *object, existing *live.Resource) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	name, action := wanted.GetName(), install.Created
	var stored *object
	var err error
	switch {
	case existing == nil:
		stored, err = kube.Create(ctx, t.client, live.Path("Tenant"), wanted)
	case existing.MadeBy != wanted.GetLabels()[live.SetLabel], annotation(existing.Object, live.SourceAnnotation) != annotation(wanted, live.SourceAnnotation):
		return t.deleteTenant(ctx, existing) // the next pass makes it anew
	default:
		next := wanted.DeepCopy()
		next.SetResourceVersion(existing.Object.GetResourceVersion())
		action = install.Updated
		stored, err = kube.Update(ctx, t.client, live.Path("Tenant")+"/"+name, next)
	}
	if err != nil {
		return fmt.Errorf("write the Tenant %s: %w", name, err)
	}
	t.cache.Wrote(resourcesOf("Tenant"), manifest.DescribeName("Tenant", "", name), stored)
	t.noteWrite(action, manifest.DescribeName("Tenant", "", name))
	return nil
}

func (t *term) deleteTenant(ctx context.Context, r *live.Resource) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	err := kube.Delete(ctx, t.client, live.Path("Tenant")+"/"+r.Name, *metav1.NewPreconditionDeleteOptions(string(r.Object.GetUID())))
	if err != nil && !kube.Absent(err) {
		return fmt.Errorf("delete the Tenant %s: %w", r.Name, err)
	}
	t.cache.Wrote(resourcesOf("Tenant"), manifest.DescribeName("Tenant", "", r.Name), nil)
	t.noteWrite(install.Deleted, manifest.DescribeName("Tenant", "", r.Name))
	return nil
}
