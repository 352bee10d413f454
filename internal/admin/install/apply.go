package install

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/live"
)

// Apply makes the cluster match the plan, writing only what differs. It goes
// on past an object that fails, so that one stuck namespace cannot keep a
// removed tenant's access alive, and returns the changes made with any error.
func (s *Survey) Apply(ctx context.Context, dryRun bool) ([]Change, error) {
	p := s.plan
	defer p.memory.turn()
	var roles, rest, owners, own []*wanted
	deleteNamespace := p.instance.Live().DeleteNamespace()
	for _, w := range p.objects {
		switch {
		case w.tenant == "" && w.GetName() == p.instance.Proxy():
			own = append(own, w)
		case w.isRole:
			roles = append(roles, w)
		case w.roleRef == deleteNamespace:
			owners = append(owners, w)
		default:
			rest = append(rest, w)
		}
	}

	a := &applier{Survey: s, dryRun: dryRun, changes: make([]Change, 0, len(p.objects)), bare: map[string]bool{}}
	a.createMark(ctx)
	a.createNamespaces(ctx)
	a.keepNamed(ctx)
	a.markOwners(ctx)
	a.installBaselines(ctx)
	a.put(ctx, roles)
	a.put(ctx, rest)
	a.put(ctx, owners) // last, since `serve` takes this binding for a sign of the others
	a.prune(ctx)
	// The digest vouches for all the rest of the files' RBAC, so it is written last, and only if true.
	incomplete := slices.ContainsFunc(a.failures, func(f Failure) bool {
		return !f.live || (a.bare[f.Namespace] && slices.Contains(p.fileNamespaces, f.Namespace))
	})
	for _, w := range own {
		if incomplete && w.isRole {
			w = &wanted{object: w.DeepCopy(), description: w.description}
			annotate(w.object, authz.DigestAnnotation, "incomplete")
		}
		a.put(ctx, []*wanted{w})
	}
	return a.changes, a.err(ctx)
}

func (m *memory) turn() {
	m.marks.Turn()
	m.matching.Turn()
	m.settled.Turn()
	m.retries.failed.Turn()
}

type applier struct {
	*Survey
	dryRun   bool
	changes  []Change
	failures Failures
	// bare namespaces lack their baseline, and so get no new binding.
	bare map[string]bool
}

func (a *applier) createMark(ctx context.Context) {
	mark, memory := a.plan.mark, a.plan.memory
	if mark == nil || memory.marked {
		return
	}
	a.run(ctx, []task{{Change: Change{Object: manifest.Describe(mark), Namespace: mark.GetNamespace()}, do: func(ctx context.Context) (Action, error) {
		action := Unchanged
		_, err := kube.Get[object](ctx, a.client, pathOf(mark), nil)
		if apierrors.IsNotFound(err) {
			action = Created
			_, err = a.create(ctx, mark)
		}
		memory.marked = err == nil && !a.dryRun
		return action, err
	}}})
}

func (a *applier) createNamespaces(ctx context.Context) {
	var tasks []task
	for _, name := range a.plan.namespaces {
		if a.namespace(name) != nil {
			continue
		}
		tasks = append(tasks, task{Change: Change{Object: describeNamespace(name), Namespace: name, live: !slices.Contains(a.plan.fileNamespaces, name)}, do: func(ctx context.Context) (Action, error) {
			created, err := a.create(ctx, namespaceObject(name))
			if err == nil {
				a.noteNamespace(created)
			}
			return Created, err
		}})
	}
	a.run(ctx, tasks)
}

// put writes those of the objects that differ from what is installed.
func (a *applier) put(ctx context.Context, objects []*wanted) {
	var tasks []task
	matching := &a.plan.memory.matching
	for _, w := range objects {
		change := Change{Action: Unchanged, Object: w.description, Namespace: w.namespace, Tenant: w.tenant}
		installed := a.installed[w.description]
		known, _ := matching.Last(w)
		if installed != nil && (installed == known || matches(installed, w)) {
			matching.Keep(w, installed)
			a.changes = append(a.changes, change)
			continue
		}
		change.live = a.plan.instance.Live().Owns(w.GetName())
		tasks = append(tasks, task{change, fmt.Sprintf("%p", w.object), func(ctx context.Context) (Action, error) { return a.putOne(ctx, w, installed) }})
	}
	a.run(ctx, tasks)
}

func matches(installed *object, w *wanted) bool {
	_, changed := manifest.Updated(installed, w.object)
	return !changed && installed.GetDeletionTimestamp() == nil
}

// putOne writes an object, unless that is impossible because its namespace is
// terminating. What is still there is kept up to date, since it still grants access.
func (a *applier) putOne(ctx context.Context, w *wanted, installed *object) (action Action, err error) {
	// Gatehouse cannot run without what is in its own namespaces.
	if w.namespace == "" || slices.Contains(a.plan.own, w.namespace) {
		return a.write(ctx, w.object, installed)
	}
	namespace := a.namespace(w.namespace)
	terminating := isTerminating(namespace)
	if installed != nil && installed.GetDeletionTimestamp() != nil && isHeld(installed) && !stillNeedsHolds(namespace) {
		installed, err = a.release(ctx, installed)
		if err != nil || terminating {
			return Released, err
		}
	}
	if installed == nil && terminating {
		return PassedOver, nil
	}
	if installed == nil && w.tenant != "" && (namespace == nil || a.bare[w.namespace]) {
		return Waiting, nil
	}
	action, err = a.write(ctx, w.object, installed)
	removedMeanwhile := terminating && apierrors.IsNotFound(err)
	if removedMeanwhile || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return PassedOver, nil
	}
	return action, err
}

func (a *applier) write(ctx context.Context, wanted, installed *object) (Action, error) {
	if installed == nil {
		_, err := a.create(ctx, wanted)
		return Created, err
	}
	next, changed := manifest.Updated(installed, wanted)
	switch {
	case !changed:
		return Unchanged, nil
	case a.dryRun:
		return Updated, nil
	case !equality.Semantic.DeepEqual(installed.Object["roleRef"], wanted.Object["roleRef"]):
		// A roleRef cannot be changed in place.
		if err := a.remove(ctx, installed); err != nil {
			return Updated, err
		}
		_, err := a.create(ctx, wanted)
		return Updated, err
	}
	// A replacement, unlike a server-side apply, also removes what others added
	// to the body. Controllers write status meanwhile, so it is unconditional
	// where the apiserver allows that.
	if next.GetKind() != definitionKind {
		next.SetResourceVersion("")
	}
	next, err := kube.Update(ctx, a.client, pathOf(next), next)
	if err == nil {
		a.wrote(wanted, next)
	}
	return Updated, err
}

// create uses server-side apply, which also takes back an object whose label was removed.
func (a *applier) create(ctx context.Context, o *object) (*object, error) {
	if a.dryRun {
		return o, nil
	}
	created, err := kube.Apply(ctx, a.client, pathOf(o), nil, o)
	if err != nil {
		return nil, err
	}
	a.wrote(o, created)
	if o.GetKind() == definitionKind {
		err = a.awaitServed(ctx, o)
	}
	return created, err
}

// awaitServed lets the next command create a resource of a new definition.
func (a *applier) awaitServed(ctx context.Context, definition *object) error {
	const patience = 20 * time.Second
	kind, _, _ := unstructured.NestedString(definition.Object, "spec", "names", "kind")
	return await(ctx, patience, fmt.Errorf("the apiserver did not serve it within %s", patience), func(ctx context.Context) (bool, error) {
		found := discover(ctx, a.client, document.APIVersion, kind)
		_, err := kube.Get[metav1.List](ctx, a.client, live.Path(kind), url.Values{"limit": {"1"}})
		return found.err == nil && err == nil, nil
	})
}

func (a *applier) prune(ctx context.Context) {
	var tasks []task
	for description, o := range a.unwanted {
		change := Change{Action: Deleted, Object: description, Namespace: o.GetNamespace(), live: a.plan.instance.Live().Owns(o.GetName())}
		tasks = append(tasks, task{Change: change, do: func(ctx context.Context) (Action, error) { return Deleted, a.remove(ctx, o) }})
	}
	a.run(ctx, tasks)
}

// remove releases the object first, since a held binding would still authorize.
func (a *applier) remove(ctx context.Context, o *object) error {
	left, err := a.release(ctx, o)
	if a.dryRun || err != nil || left == nil {
		return err
	}
	err = kube.Delete(ctx, a.client, pathOf(o), *metav1.NewPreconditionDeleteOptions(string(o.GetUID())))
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	a.wrote(o, nil)
	return nil
}

func (a *applier) wrote(o, now *object) {
	a.view.Wrote(selectionOf(a.plan.instance, o), manifest.Describe(o), now)
}
