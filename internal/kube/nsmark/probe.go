package nsmark

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/internal/digest"
)

// Before `serve` creates a namespace, it asks whether a controller is there to
// finish it. It writes a random text to AskedAnnotation on a Lease, and the
// leader copies that to AnsweredAnnotation.
const (
	ProbeNamespace     = metav1.NamespacePublic
	ProbeLeases        = "/apis/coordination.k8s.io/v1/namespaces/" + ProbeNamespace + "/leases"
	AskedAnnotation    = Domain + "asked"
	AnsweredAnnotation = Domain + "answered"
)

// ProbeName names that Lease after the user that `serve` connects as, since
// `serve` may not know the name of its instance.
func ProbeName(user string) string { return "gatehouse-probe-" + digest.Of(user).Short() }
