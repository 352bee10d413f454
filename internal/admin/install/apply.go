package install

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// concurrency bounds the requests in flight to the apiserver.
const concurrency = 16

// Action is what Apply does to one object.
type Action string

// The actions.
const (
	Created   Action = "created"
	Updated   Action = "updated"
	Deleted   Action = "deleted"
	Unchanged Action = "unchanged"
	// PassedOver is for an object that cannot be created, because its namespace is terminating.
	PassedOver Action = "passed over"
)

// Change is what became of one object.
type Change struct {
	Action Action
	Object string
	// Namespace is that of the object, if it has one.
	Namespace string
}

// Apply makes the cluster match the plan, writing only what differs. It goes
// on past an object that fails, so that one stuck namespace cannot keep a
// removed tenant's access alive, and returns the changes made with any error.
func (s *Survey) Apply(ctx context.Context, dryRun bool) ([]Change, error) {
	p := s.plan
	var missing, roles, rest, own []*object
	for _, name := range p.namespaces {
		if o := namespaceObject(name); s.namespaces[manifest.Describe(o)] == nil {
			missing = append(missing, o)
		}
	}
	for _, o := range p.objects {
		switch {
		case o.GetName() == manifest.OwnName(p.instance):
			own = append(own, o.DeepCopy())
		case strings.HasSuffix(o.GetKind(), "Role"):
			roles = append(roles, o)
		default:
			rest = append(rest, o)
		}
	}

	a := &applier{Survey: s, dryRun: dryRun}
	if p.mark != nil {
		a.each(ctx, []*object{p.mark}, a.createIfMissing)
	}
	for _, phase := range [][]*object{missing, roles, rest} {
		a.each(ctx, phase, a.put)
	}
	a.each(ctx, slices.Collect(maps.Values(s.unwanted)), a.remove)
	// The digest vouches for all the rest, so it is written last, and only if true.
	for _, o := range own {
		if len(a.failures) > 0 && o.GetKind() == "ClusterRole" {
			annotate(o, authz.DigestAnnotation, "incomplete")
		}
		a.each(ctx, []*object{o}, a.put)
	}
	return a.changes, a.err(ctx)
}

type applier struct {
	*Survey
	dryRun   bool
	changes  []Change
	failures []error
}

func (a *applier) each(ctx context.Context, objects []*object, do func(context.Context, *object) (Action, error)) {
	var mu sync.Mutex
	var changes []Change
	var group errgroup.Group
	group.SetLimit(concurrency)
	for _, o := range objects {
		group.Go(func() error {
			action, err := do(ctx, o)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				a.failures = append(a.failures, fmt.Errorf("%s: %w", manifest.Describe(o), err))
			} else {
				changes = append(changes, Change{action, manifest.Describe(o), o.GetNamespace()})
			}
			return nil
		})
	}
	_ = group.Wait() // failures are collected above
	slices.SortFunc(changes, func(a, b Change) int { return strings.Compare(a.Object, b.Object) })
	a.changes = append(a.changes, changes...)
}

// put writes an object, unless that is impossible because its namespace is
// terminating. What is still there is kept up to date, since it still grants access.
func (a *applier) put(ctx context.Context, wanted *object) (Action, error) {
	if wanted.GetNamespace() == a.plan.stateNamespace {
		// Gatehouse cannot run without it.
		return a.write(ctx, wanted)
	}
	namespace := a.namespaces[manifest.Describe(namespaceObject(wanted.GetNamespace()))]
	terminating := namespace != nil && namespace.GetDeletionTimestamp() != nil
	if terminating && a.installed[manifest.Describe(wanted)] == nil {
		return PassedOver, nil
	}
	action, err := a.write(ctx, wanted)
	removedMeanwhile := terminating && apierrors.IsNotFound(err)
	if removedMeanwhile || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return PassedOver, nil
	}
	return action, err
}

func (a *applier) write(ctx context.Context, wanted *object) (Action, error) {
	installed := a.installed[manifest.Describe(wanted)]
	if installed == nil {
		return Created, a.create(ctx, wanted)
	}
	next, changed := manifest.Updated(installed, wanted)
	switch {
	case !changed:
		return Unchanged, nil
	case a.dryRun:
		return Updated, nil
	case !equality.Semantic.DeepEqual(installed.Object["roleRef"], wanted.Object["roleRef"]):
		// A roleRef cannot be changed in place.
		if _, err := a.remove(ctx, installed); err != nil {
			return Updated, err
		}
		return Updated, a.create(ctx, wanted)
	}
	// A replacement, unlike a server-side apply, also removes what others added
	// to the body. Controllers write status meanwhile, so it is unconditional.
	next.SetResourceVersion("")
	_, err := kube.Update(ctx, a.client, pathOf(next), next)
	return Updated, err
}

// create uses server-side apply, which also takes back an object whose label was removed.
func (a *applier) create(ctx context.Context, o *object) (err error) {
	if !a.dryRun {
		_, err = kube.Apply(ctx, a.client, pathOf(o), nil, o)
	}
	return err
}

func (a *applier) createIfMissing(ctx context.Context, o *object) (Action, error) {
	_, err := kube.Get[object](ctx, a.client, pathOf(o), nil)
	if apierrors.IsNotFound(err) {
		return Created, a.create(ctx, o)
	}
	return Unchanged, err
}

func (a *applier) remove(ctx context.Context, o *object) (Action, error) {
	if a.dryRun {
		return Deleted, nil
	}
	err := kube.Delete(ctx, a.client, pathOf(o), *metav1.NewPreconditionDeleteOptions(string(o.GetUID())))
	if apierrors.IsNotFound(err) {
		err = nil
	}
	return Deleted, err
}

func (a *applier) err(ctx context.Context) error {
	const shown = 10
	if len(a.failures) == 0 {
		return nil
	}
	if ctx.Err() != nil {
		return fmt.Errorf("stopped before the end: %w; run it again", ctx.Err())
	}
	return fmt.Errorf("%d of the objects failed; mend the cause and run it again:\n%w", len(a.failures), errors.Join(a.failures[:min(shown, len(a.failures))]...))
}
