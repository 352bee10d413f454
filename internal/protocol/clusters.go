package protocol

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

// ClusterValue is the path value in which the proxy tells one of Gatehouse's own
// routes under which workload cluster's prefix it was reached.
const ClusterValue = "cluster"

// IsClusterName reports whether a workload cluster can have this name.
func IsClusterName(name string) bool {
	return len(name) <= validation.DNS1123LabelMaxLength && len(validation.IsDNS1123Subdomain(name)) == 0
}

// ClusterURL is where a Gatehouse serves a workload cluster or, for "", the management cluster.
func ClusterURL(gatehouse, cluster string) string {
	if cluster == "" {
		return gatehouse
	}
	return gatehouse + ClustersPrefix + cluster
}

// SplitClusterURL undoes ClusterURL. It goes by the form alone, which the
// address of a Gatehouse without workload clusters may have too.
func SplitClusterURL(address string) (gatehouse, cluster string) {
	at := strings.LastIndex(address, ClustersPrefix)
	if at <= len("https://") || !IsClusterName(address[at+len(ClustersPrefix):]) {
		return address, ""
	}
	return address[:at], address[at+len(ClustersPrefix):]
}
