package cluster

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

// NamespacesPath is the collection of Namespaces.
const NamespacesPath = "/api/v1/namespaces"

// Namespaces has, by name, what a policy needs of each Namespace.
type Namespaces = map[string]*metav1.ObjectMeta

// Summarize keeps what a policy needs of a Namespace.
func Summarize(namespace metav1.Object) *metav1.ObjectMeta {
	own := maps.Clone(namespace.GetAnnotations())
	maps.DeleteFunc(own, func(key, _ string) bool { return !strings.HasPrefix(key, nsmark.Domain) })
	return &metav1.ObjectMeta{
		Name: namespace.GetName(), UID: namespace.GetUID(), Labels: namespace.GetLabels(), Annotations: own,
		CreationTimestamp: namespace.GetCreationTimestamp(), DeletionTimestamp: namespace.GetDeletionTimestamp(),
	}
}

func namespaces(client *kube.Client) kube.Collection[*corev1.Namespace] {
	return kube.Collection[*corev1.Namespace]{Client: client, Path: NamespacesPath, ListKind: "NamespaceList"}
}

// ReadNamespaces returns them as they are now.
func ReadNamespaces(ctx context.Context, client *kube.Client) (Namespaces, error) {
	list, _, err := namespaces(client).List(ctx)
	if err != nil {
		return nil, fmt.Errorf("list Namespaces: %w", err)
	}
	found := Namespaces{}
	for _, namespace := range list {
		found[namespace.Name] = Summarize(namespace)
	}
	return found, nil
}

// Namespaces returns them as last read, or nil before FollowNamespaces has read
// them. The map must not be modified.
func (c *Cluster) Namespaces() Namespaces {
	if known := c.namespaces.Load(); known != nil {
		return *known
	}
	return nil
}

// NamespacesStale reports whether they have been unreadable for kube.StaleAfter.
func (c *Cluster) NamespacesStale() bool { return c.namespacesStale.Load() }

// FollowNamespaces calls changed when Namespaces or NamespacesStale may have a new answer, until ctx ends.
func (c *Cluster) FollowNamespaces(ctx context.Context, logger *slog.Logger, changed func()) {
	summarize := func(namespace *corev1.Namespace) (*metav1.ObjectMeta, error) { return Summarize(namespace), nil }
	reported := ""
	var outage kube.Outage
	kube.Follow(ctx, namespaces(c.Client), summarize, func(found Namespaces, err error) {
		stale := outage.Stale(err)
		if err == nil {
			reported = ""
			c.namespaces.Store(&found)
			c.namespacesStale.Store(false)
			changed()
			return
		}
		if err.Error() != reported {
			reported = err.Error()
			logger.Warn("cannot follow the cluster's Namespaces; trying again, and if that is forbidden, run `gatehouse apply`", "error", err)
		}
		if stale && c.namespacesStale.CompareAndSwap(false, true) {
			logger.Error("the cluster's Namespaces are stale; callers with selected or self-service namespaces get 503 until they can be read", "error", err)
			changed()
		}
		// The listed namespaces need not wait for an administrator.
		if apierrors.IsForbidden(err) && c.namespaces.CompareAndSwap(nil, &Namespaces{}) {
			changed()
		}
	})
}
