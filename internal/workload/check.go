package workload

import (
	"k8s.io/apimachinery/pkg/util/validation"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// Kind is that of the documents.
const Kind = "WorkloadCluster"

// IsName reports whether a cluster can have this name.
func IsName(name string) bool { return protocol.IsClusterName(name) }

// Check returns what is wrong with a document by itself. Only one that is
// written out in a file may name a kubeconfig.
func Check(cluster *v1.WorkloadCluster, inFile bool) (problems document.Problems) {
	spec := &cluster.Spec
	if !IsName(cluster.Metadata.Name) {
		problems.Addf(cluster.Position.At("metadata"), "%q cannot name a cluster; use at most 63 lower-case letters, digits, dots and hyphens", cluster.Metadata.Name)
	}
	secret := spec.AdminSecret
	switch {
	case spec.Kubeconfig != "" && !inFile:
		problems.Addf(spec.Position.At("kubeconfig"), "only a WorkloadCluster that is written out in a file can name a kubeconfig; give it an adminSecret")
	case (spec.Kubeconfig == "") == (secret == nil):
		problems.Addf(cluster.Position, "the cluster %q needs either a kubeconfig or an adminSecret", cluster.Metadata.Name)
	case secret == nil:
	case len(validation.IsDNS1123Label(secret.Namespace)) > 0 || len(validation.IsDNS1123Subdomain(secret.Name)) > 0:
		problems.Addf(secret.Position, "adminSecret needs the namespace and the name of a Secret")
	case secret.Key != "" && len(validation.IsConfigMapKey(secret.Key)) > 0:
		problems.Addf(secret.Position.At("key"), "%q cannot be a key of a Secret", secret.Key)
	}
	return problems
}
