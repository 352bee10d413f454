package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/kube/podsecurity"
)

// settledBaseline is all that was looked at when a namespace last needed no write.
type settledBaseline struct {
	namespace *object
	baselines []*authz.TenantBaseline
	objects   []installedObject
	// departed are the tenants in its record that no longer have the namespace.
	departed []string
}

// installedObject has a nil object if there is none.
type installedObject struct {
	selection   Selection
	description string
	object      *object
}

// installBaselines writes each namespace's baseline, and removes what the
// baselines of its tenants no longer have. What a tenant leaves behind stays:
// its pods still run, and must not lose their NetworkPolicy.
func (a *applier) installBaselines(ctx context.Context) {
	var mu sync.Mutex
	var tasks []task
	settled := &a.plan.memory.settled
	for _, namespace := range a.allNamespaces() {
		marks := a.marksOf(namespace)
		name := marks.name
		baselines := a.plan.policy.Baselines()[name]
		if len(baselines) == 0 && !marks.hasBaseline {
			continue
		}
		last, _ := settled.Last(name)
		if last.namespace == namespace && slices.Equal(last.baselines, baselines) && a.isUntouched(ctx, last) {
			settled.Keep(name, last)
			continue
		}
		if isTerminating(namespace) {
			continue
		}
		w := &baselineWriter{applier: a, seen: settledBaseline{namespace: namespace, baselines: baselines}}
		change := Change{Object: "the baseline of " + name, Namespace: name, live: true}
		if len(baselines) > 0 {
			change.Tenant = baselines[0].Tenant
		}
		tasks = append(tasks, task{change, fmt.Sprint(namespace.GetUID(), baselines), func(ctx context.Context) (Action, error) {
			err := w.install(ctx)
			mu.Lock()
			defer mu.Unlock()
			if err == nil && w.action == Unchanged {
				settled.Keep(name, w.seen)
			}
			return w.action, err
		}})
	}
	a.runOrStayBare(ctx, tasks)
}

// runOrStayBare keeps new bindings out of the namespace of each task that fails.
func (a *applier) runOrStayBare(ctx context.Context, tasks []task) {
	earlier := len(a.failures)
	a.run(ctx, tasks)
	for _, f := range a.failures[earlier:] {
		a.bare[f.Namespace] = true
	}
}

func (a *applier) isUntouched(ctx context.Context, last settledBaseline) bool {
	for _, was := range last.objects {
		now, err := a.read(ctx, was.selection)
		if err != nil || now[was.description] != was.object {
			return false
		}
	}
	return !slices.ContainsFunc(last.departed, func(tenant string) bool { return a.plan.has(tenant, last.namespace.GetName()) })
}

func (p *Plan) has(tenant, namespace string) bool {
	holding, _ := p.policy.Holding(tenant)
	_, found := slices.BinarySearch(holding.Namespaces, namespace)
	return found
}

// baselineWriter brings one namespace up to its baseline.
type baselineWriter struct {
	*applier
	seen   settledBaseline
	action Action
}

func (w *baselineWriter) install(ctx context.Context) error {
	w.action = Unchanged
	namespace := w.seen.namespace
	wanted, was := mergeBaselines(namespace.GetName(), w.seen.baselines), recordOf(namespace)
	record := baselineRecord{Labels: map[string]string{}}
	patch := kube.MetadataPatch{Labels: w.changedLabels(wanted, was, record.Labels)}

	var failures []error
	for _, o := range wanted.objects {
		var last baselineEntry
		if i := slices.IndexFunc(was.Objects, func(e baselineEntry) bool { return e.isAbout(o) }); i >= 0 {
			last = was.Objects[i]
		}
		entry, err := w.putObject(ctx, o, last)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s %s: %w", o.GetKind(), o.GetName(), err))
			entry = last
		}
		if entry.Name != "" {
			record.Objects = append(record.Objects, entry)
		}
	}
	for _, entry := range was.Objects {
		if slices.ContainsFunc(wanted.objects, entry.isAbout) {
			continue
		}
		// What is replaced goes only once its successors are there.
		removed := len(failures) == 0 && w.isPresent(entry.Tenant) && w.removeObject(ctx, entry) == nil
		if !removed {
			record.Objects = append(record.Objects, entry)
		}
	}

	if text := record.text(); *cmp.Or(text, new("")) != namespace.GetAnnotations()[baselineKey] {
		patch.Annotations = map[string]*string{baselineKey: text}
	}
	if len(patch.Labels) > 0 || len(patch.Annotations) > 0 {
		w.action = Updated
		failures = append(failures, w.patchNamespace(ctx, namespace, patch))
	}
	if w.action == Updated && was.text() == nil {
		w.action = Created
	}
	return errors.Join(failures...)
}

// isPresent reports whether a tenant in the record still has the namespace.
func (w *baselineWriter) isPresent(tenant string) bool {
	present := w.plan.has(tenant, w.seen.namespace.GetName())
	if !present {
		w.seen.departed = append(w.seen.departed, tenant)
	}
	return present
}

// changedLabels returns the labels to set and to remove, and notes whose each is from then on.
func (w *baselineWriter) changedLabels(wanted baseline, was baselineRecord, tenants map[string]string) map[string]*string {
	changed, current := map[string]*string{}, w.seen.namespace.GetLabels()
	// A label is the baseline's to lower or remove only if one of the present tenants set it.
	own := map[string]bool{}
	for key, tenant := range was.Labels {
		own[key] = w.isPresent(tenant)
		_, stillWanted := wanted.labels[key]
		_, isSet := current[key]
		switch {
		case !own[key]:
			tenants[key] = tenant
		case !stillWanted && isSet:
			changed[key] = nil
		}
	}
	for key, value := range wanted.labels {
		now, isSet := current[key]
		if !own[key] && podsecurity.Stricter(key, now, value) {
			continue
		}
		tenants[key] = wanted.labelTenants[key]
		if !isSet || now != value {
			changed[key] = &value
		}
	}
	return changed
}

// find returns where an object is served, and the object if it has the baseline's label.
func (w *baselineWriter) find(ctx context.Context, entry baselineEntry) (Resource, installedObject, error) {
	resource, err := w.plan.memory.kinds.Find(ctx, w.client, entry.APIVersion, entry.Kind)
	found := installedObject{selection: Selection{Path: resource.Path(""), Kind: entry.Kind, Labels: baselineKey, SmallOnly: true}}
	found.description = manifest.DescribeName(entry.Kind, w.seen.namespace.GetName(), entry.Name)
	switch {
	case err != nil:
		return resource, found, err
	case !resource.Namespaced:
		return resource, found, errors.New("that kind is not namespaced; take it out of the baseline")
	case !authz.CouldBePlural(resource.Name, entry.Kind):
		return resource, found, fmt.Errorf("its plural, %s, is so unlike its kind that Gatehouse could not keep tenants from changing it", resource.Name)
	}
	installed, err := w.read(ctx, found.selection)
	found.object = installed[found.description]
	w.seen.objects = append(w.seen.objects, found)
	if found.object != nil && found.object.Object[abridgedKey] != nil {
		found.object, err = kube.Get[object](ctx, w.client, resource.Path(found.object.GetNamespace())+"/"+entry.Name, nil)
		if kube.Absent(err) {
			err = nil
		}
	}
	return resource, found, err
}

// putObject replaces the whole body, and the first time the metadata too, so that
// nothing stays of an object that a tenant made under that name beforehand. With
// an ownerReference the tenant could have Kubernetes delete it.
func (w *baselineWriter) putObject(ctx context.Context, wanted *object, last baselineEntry) (baselineEntry, error) {
	entry := entryOf(wanted)
	entry.Sent = digestOf(wanted.Object)
	resource, found, err := w.find(ctx, entry)
	if err != nil {
		return entry, err
	}
	next := wanted.DeepCopy()
	switch installed := found.object; {
	case installed == nil:
	case last.Name == "":
		next.SetResourceVersion(installed.GetResourceVersion())
	default:
		next, _ = manifest.Updated(installed, wanted)
		sameMetadata := maps.Equal(next.GetLabels(), installed.GetLabels()) && maps.Equal(next.GetAnnotations(), installed.GetAnnotations())
		entry.Stored = bodyDigest(installed)
		if entry == last && sameMetadata && installed.GetDeletionTimestamp() == nil {
			return entry, nil
		}
	}
	w.action = Updated
	if w.dryRun {
		return entry, nil
	}
	stored, err := w.replace(ctx, resource.Path(wanted.GetNamespace()), next)
	if err != nil {
		return entry, err
	}
	w.view.Wrote(found.selection, found.description, stored)
	if stored.GetDeletionTimestamp() != nil {
		// A tenant that holds its finalizer could let it go once it is inside.
		return entry, errors.New("an object of that name is being deleted; clear its finalizers")
	}
	entry.Stored = bodyDigest(stored)
	return entry, nil
}

func (w *baselineWriter) replace(ctx context.Context, collection string, next *object) (*object, error) {
	path := collection + "/" + next.GetName()
	if next.GetResourceVersion() == "" {
		created, err := kube.Create(ctx, w.client, collection, next)
		if !apierrors.IsAlreadyExists(err) {
			return created, err
		}
		other, err := kube.Get[object](ctx, w.client, path, nil)
		if err != nil {
			return nil, err
		}
		next.SetResourceVersion(other.GetResourceVersion())
	}
	stored, err := kube.Update(ctx, w.client, path, next)
	if next.GetKind() != "ResourceQuota" || !onlyScopesDiffer(err) {
		return stored, err
	}
	// Unlike other kinds, a quota holds nothing that would be lost.
	if err := kube.Delete(ctx, w.client, path, *metav1.NewRVDeletionPrecondition(next.GetResourceVersion())); err != nil {
		return nil, err
	}
	next.SetResourceVersion("")
	return kube.Create(ctx, w.client, collection, next)
}

// onlyScopesDiffer reports whether a quota was refused for no other reason than
// that its scopes cannot be changed.
func onlyScopesDiffer(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok || status.ErrStatus.Details == nil {
		return false
	}
	causes := status.ErrStatus.Details.Causes
	return len(causes) == 1 && causes[0].Field == "spec.scopes" && strings.HasSuffix(causes[0].Message, validation.FieldImmutableErrorMsg)
}

// removeObject is tried again at the next change if it fails: what is left over grants nothing.
func (w *baselineWriter) removeObject(ctx context.Context, entry baselineEntry) error {
	resource, found, err := w.find(ctx, entry)
	if err != nil || found.object == nil {
		return err
	}
	w.action = Updated
	if w.dryRun {
		return nil
	}
	err = kube.Delete(ctx, w.client, resource.Path(w.seen.namespace.GetName())+"/"+entry.Name, *metav1.NewPreconditionDeleteOptions(string(found.object.GetUID())))
	if err != nil && !kube.Absent(err) {
		return err
	}
	w.view.Wrote(found.selection, found.description, nil)
	return nil
}
