// Package nsmark spells the labels and annotations by which `serve` and the
// controller tell each other about a Namespace.
//
// No tenant can write them: Gatehouse composes a new Namespace itself, and
// passes on no change to one.
package nsmark

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Domain starts every key that is Gatehouse's own.
const Domain = "gatehouse.dev/"

const (
	// TenantLabel names the tenant whose member made the namespace.
	TenantLabel = Domain + "tenant"
	// OwnerAnnotation tells that Tenant from a later one of the same name. It
	// lists UIDs, and FileOwner, with commas between them.
	OwnerAnnotation = Domain + "owner"
	// FileOwner stands for the UID of a Tenant in a file.
	FileOwner = "file"
	// InstanceAnnotation names the installation whose controller has accepted the namespace.
	InstanceAnnotation = Domain + "instance"
	// PendingAnnotation stays until the controller has installed the baseline
	// and the bindings. Until then the namespace is nobody's, and so empty.
	PendingAnnotation = Domain + "pending"
	// RefusedAnnotation says why the controller is deleting a pending namespace:
	// the tenant has its max, or the namespace could not be made ready.
	RefusedAnnotation = Domain + "refused"
	RefusedAtMax      = "max"
	RefusedUnready    = "unready"
)

// Owners returns the entries of OwnerAnnotation.
func Owners(namespace *metav1.ObjectMeta) []string {
	return strings.FieldsFunc(namespace.Annotations[OwnerAnnotation], func(r rune) bool { return r == ',' })
}

// Pending reports whether the namespace has PendingAnnotation.
func Pending(namespace *metav1.ObjectMeta) bool {
	return metav1.HasAnnotation(*namespace, PendingAnnotation)
}

// IsToolsLabel reports whether a label is one that Helm or Kubernetes gives a
// namespace. The value counts too, since a selector could ask for another.
func IsToolsLabel(namespace, key, value string) bool {
	switch key {
	case "name", "kubernetes.io/metadata.name":
		return value == namespace
	case "app.kubernetes.io/managed-by":
		return value == "Helm"
	}
	return false
}

// IsToolsAnnotation reports whether an annotation is Helm's or kubectl's own.
func IsToolsAnnotation(key string) bool {
	switch key {
	case "kubectl.kubernetes.io/last-applied-configuration", "meta.helm.sh/release-name", "meta.helm.sh/release-namespace", "helm.sh/resource-policy":
		return true
	}
	return false
}
