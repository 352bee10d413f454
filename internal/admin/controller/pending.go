package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

const (
	// installPatience is how long a pending namespace's objects may keep failing.
	installPatience = 5 * time.Second
	// ownerPatience is how long it may be without a tenant. `serve` can have
	// read a new file before the controller has.
	ownerPatience = 3 * time.Minute
)

// pendingNamespace is one that `serve` has created, and that is nobody's yet.
type pendingNamespace struct {
	*metav1.ObjectMeta
	// tenant is "" if it has none.
	tenant string
	waited time.Duration
	// refusal is a value of nsmark.RefusedAnnotation, or "".
	refusal string
}

// admit has the last word on max, since replicas race. It takes the pending
// mark off the admitted ones in namespaces, so that the plan covers them.
func (t *term) admit(policy *authz.Policy, namespaces cluster.Namespaces) (pending []pendingNamespace) {
	defer t.pendingSince.Turn()
	for _, namespace := range namespaces {
		if nsmark.Pending(namespace) && namespace.DeletionTimestamp == nil && !install.IsKept(policy, namespace) {
			since := t.pendingSince.Get(string(namespace.UID), time.Now)
			pending = append(pending, pendingNamespace{namespace, policy.Owner(namespace), time.Since(since), namespace.Annotations[nsmark.RefusedAnnotation]})
		}
	}
	if len(pending) == 0 {
		return nil
	}
	owned := map[string]int{}
	for _, namespace := range namespaces {
		if !nsmark.Pending(namespace) {
			owned[policy.Owner(namespace)]++
		}
	}
	slices.SortFunc(pending, func(a, b pendingNamespace) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(b.waited, a.waited), cmp.Compare(a.Name, b.Name))
	})
	for i := range pending {
		p := &pending[i]
		holding, _ := policy.Holding(p.tenant)
		switch {
		case p.refusal != "":
		case p.tenant == "" && p.waited > ownerPatience:
			p.refusal = nsmark.RefusedUnready
		case p.tenant == "":
		case owned[p.tenant] >= holding.Max:
			p.refusal = nsmark.RefusedAtMax
		default:
			owned[p.tenant]++
			admitted := *p.ObjectMeta
			admitted.Annotations = maps.Clone(p.Annotations)
			delete(admitted.Annotations, nsmark.PendingAnnotation)
			namespaces[p.Name] = &admitted
		}
	}
	return pending
}

// settle gives each admitted namespace that is complete to its tenant, and deletes the refused ones.
func (t *term) settle(ctx context.Context, cfg *configuration, pending []pendingNamespace, result *result) (failures install.Failures) {
	for _, p := range pending {
		unready := result.isUnready(p.Name)
		if p.refusal == "" && unready && p.waited > installPatience {
			p.refusal = nsmark.RefusedUnready
		}
		change := install.Change{Action: install.Updated, Object: manifest.DescribeName("Namespace", "", p.Name), Namespace: p.Name, Tenant: p.tenant}
		var err error
		switch {
		case p.refusal != "":
			change.Action = install.Deleted
			err = t.refuse(ctx, p)
		case p.tenant == "" || unready:
			continue
		default:
			_, err = t.annotate(ctx, p, kube.MetadataPatch{UID: p.UID, Annotations: map[string]*string{
				nsmark.PendingAnnotation: nil, nsmark.InstanceAnnotation: new(cfg.plan.Instance()),
			}})
		}
		if err == nil {
			t.noteWrite(change.Action, change.Object)
		} else if !kube.Absent(err) {
			failures = append(failures, install.Failure{Change: change, Err: err})
		}
	}
	return failures
}

func (t *term) annotate(ctx context.Context, p pendingNamespace, patch kube.MetadataPatch) (*object, error) {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	patched, err := kube.PatchMetadata[object](ctx, t.client, cluster.NamespacesPath+"/"+p.Name, patch)
	if err == nil {
		t.cache.Wrote(install.AllNamespaces(), manifest.DescribeName("Namespace", "", p.Name), patched)
	}
	return patched, err
}

// refuse deletes the very version that it has seen to be pending. The copy may
// be behind, and the namespace already in use.
func (t *term) refuse(ctx context.Context, p pendingNamespace) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	path := cluster.NamespacesPath + "/" + p.Name
	current, err := kube.Get[metav1.PartialObjectMetadata](ctx, t.client, path, nil)
	if err != nil || current.UID != p.UID || !nsmark.Pending(&current.ObjectMeta) || current.DeletionTimestamp != nil {
		return err
	}
	marked, err := t.annotate(ctx, p, kube.MetadataPatch{
		ResourceVersion: current.ResourceVersion, Annotations: map[string]*string{nsmark.RefusedAnnotation: &p.refusal},
	})
	if err != nil {
		return err
	}
	err = kube.Delete(ctx, t.client, path, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &p.UID, ResourceVersion: new(marked.GetResourceVersion())}})
	if err == nil {
		t.metrics.refused.WithLabelValues(p.refusal).Inc()
		t.reporter.refused(p)
	}
	return err
}
