package install

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

// IsKept reports whether a pending namespace is no member's, but one that a
// tenant lists or has rules in. Requests are served there, so nothing may delete it.
func IsKept(policy *authz.Policy, namespace *metav1.ObjectMeta) bool {
	return policy.Owner(namespace) == "" && slices.Contains(policy.Namespaces(), namespace.Name)
}

// keepNamed takes the pending mark off such namespaces, before anybody is bound there.
func (a *applier) keepNamed(ctx context.Context) {
	var tasks []task
	for description, o := range a.namespaces {
		if !a.marksOf(o).pending || isTerminating(o) || !IsKept(a.plan.policy, cluster.Summarize(o)) {
			continue
		}
		tasks = append(tasks, task{Change: Change{Object: description, Namespace: o.GetName(), live: true}, do: func(ctx context.Context) (Action, error) {
			return Updated, a.patchNamespace(ctx, o, kube.MetadataPatch{Annotations: map[string]*string{nsmark.PendingAnnotation: nil, nsmark.RefusedAnnotation: nil}})
		}})
	}
	a.runOrStayBare(ctx, tasks)
}

// markOwners keeps the marks on self-service namespaces true. A namespace gets
// the mark of a resource that will take over from its tenant's file, and loses
// the file's or the set's when that no longer has its tenant, so that a later one
// does not inherit it.
func (a *applier) markOwners(ctx context.Context) {
	if !a.plan.live {
		return
	}
	var tasks []task
	for description, o := range a.namespaces {
		tenant := a.marksOf(o).tenant
		if tenant == "" {
			continue
		}
		namespace := cluster.Summarize(o)
		marks := a.plan.ownerMarks(namespace)
		if nsmark.Pending(namespace) || slices.Equal(marks, nsmark.Owners(namespace)) {
			continue
		}
		tasks = append(tasks, task{Change: Change{Object: description, Tenant: tenant, live: true}, do: func(ctx context.Context) (Action, error) {
			return Updated, a.patchNamespace(ctx, o, kube.MetadataPatch{Annotations: map[string]*string{
				nsmark.OwnerAnnotation: new(strings.Join(marks, ",")), nsmark.InstanceAnnotation: new(string(a.plan.instance)),
			}})
		}})
	}
	a.run(ctx, tasks)
}

func (p *Plan) ownerMarks(namespace *metav1.ObjectMeta) []string {
	marks, current := nsmark.Owners(namespace), p.policy.OwnerMarks(namespace.Labels[nsmark.TenantLabel])
	switch {
	case p.policy.Owner(namespace) != "":
		return current
	case namespace.Annotations[nsmark.InstanceAnnotation] == string(p.instance):
		return slices.DeleteFunc(marks, func(mark string) bool {
			outlivesTenant := mark == nsmark.FileOwner || slices.Contains(p.setMarks, mark)
			return outlivesTenant && !slices.Contains(current, mark)
		})
	}
	return marks
}

func (a *applier) patchNamespace(ctx context.Context, namespace *object, patch kube.MetadataPatch) error {
	if a.dryRun {
		return nil
	}
	patch.UID = namespace.GetUID()
	patched, err := kube.PatchMetadata[object](ctx, a.client, pathOf(namespace), patch)
	if err == nil {
		a.wrote(namespace, patched)
		a.noteNamespace(patched)
	}
	return err
}
