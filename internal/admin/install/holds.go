package install

import (
	"context"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"gatehouse.dev/gatehouse/internal/kube"
)

// holdFinalizer keeps a tenant's roles and bindings while their namespace is
// being deleted. They would otherwise go first, and the tenant's controllers
// could no longer clear their own finalizers. A held binding still authorizes.
const holdFinalizer = "gatehouse.dev/hold"

// remainingFinalizer finds the names in "...finalizers remaining: a in 1 resource instances, b in 2 resource instances".
var remainingFinalizer = regexp.MustCompile(`(\S+) in \d+ resource instances`)

func isHeld(o *object) bool { return slices.Contains(o.GetFinalizers(), holdFinalizer) }

func isTerminating(namespace *object) bool {
	return namespace != nil && namespace.GetDeletionTimestamp() != nil
}

// stillNeedsHolds reports whether a terminating namespace may have objects with
// other finalizers. Only Kubernetes' namespace controller sees every kind, so
// this goes by its conditions. If their wording changed, the holds would end
// early, and never too late.
func stillNeedsHolds(namespace *object) bool {
	var typed corev1.Namespace
	if !isTerminating(namespace) || runtime.DefaultUnstructuredConverter.FromUnstructured(namespace.Object, &typed) != nil {
		return false
	}
	counted := false
	for _, c := range typed.Status.Conditions {
		switch {
		case c.Status != corev1.ConditionTrue:
		case c.Type == corev1.NamespaceDeletionContentFailure, c.Type == corev1.NamespaceDeletionDiscoveryFailure:
			return true
		case c.Type == corev1.NamespaceFinalizersRemaining:
			isOthers := func(match []string) bool { return match[1] != holdFinalizer }
			counted = !slices.ContainsFunc(remainingFinalizer.FindAllStringSubmatch(c.Message, -1), isOthers)
		}
	}
	return !counted
}

// release takes the hold off an object, and returns what is left of it.
func (a *applier) release(ctx context.Context, o *object) (*object, error) {
	if a.dryRun || !isHeld(o) {
		return o, nil
	}
	next := o.DeepCopy()
	next.SetFinalizers(slices.DeleteFunc(next.GetFinalizers(), func(name string) bool { return name == holdFinalizer }))
	gone := next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0
	next, err := kube.Update(ctx, a.client, pathOf(next), next)
	if kube.Absent(err) || (err == nil && gone) {
		next, err = nil, nil
	}
	if err == nil {
		a.wrote(o, next)
	}
	return next, err
}

// ReleaseHolds takes the controller's finalizers off all of the instance's objects.
func (s *Survey) ReleaseHolds(ctx context.Context, dryRun bool) ([]Change, error) {
	a := &applier{Survey: s, dryRun: dryRun}
	var tasks []task
	for description, o := range s.installed {
		if isHeld(o) {
			tasks = append(tasks, task{Change: Change{Object: description}, do: func(ctx context.Context) (Action, error) {
				_, err := a.release(ctx, o)
				return Released, err
			}})
		}
	}
	a.run(ctx, tasks)
	return a.changes, a.err(ctx)
}
