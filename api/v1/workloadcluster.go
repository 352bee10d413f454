package v1

import "gatehouse.dev/gatehouse/authz"

// WorkloadCluster is a further cluster, whose API Gatehouse serves under /clusters/NAME.
type WorkloadCluster struct {
	Position authz.Position      `json:"-" yaml:"-"`
	Origin   authz.Origin        `json:"-" yaml:"-"`
	Metadata authz.Metadata      `yaml:"metadata"`
	Spec     WorkloadClusterSpec `yaml:"spec"`
}

// WorkloadClusterSpec is the body of a WorkloadCluster. It has one of its two keys.
type WorkloadClusterSpec struct {
	Position authz.Position `json:"-" yaml:"-"`
	// Kubeconfig is the file with Gatehouse's own credential there, which
	// `gatehouse cluster add` writes. A resource or a template cannot have it.
	Kubeconfig string `yaml:"kubeconfig"`
	// AdminSecret holds an administrator's kubeconfig, with which `gatehouse
	// controller` installs the RBAC there and gets Gatehouse its credential.
	AdminSecret *SecretKey `yaml:"adminSecret"`
}

// SecretKey is one value of a Secret in the management cluster.
type SecretKey struct {
	Position authz.Position `json:"-" yaml:"-"`
	// Namespace is the Secret's.
	Namespace string `yaml:"namespace"`
	// Name is the Secret's.
	Name string `yaml:"name"`
	// Key is where the kubeconfig is in its data. The default is value, as Cluster API has it.
	Key string `yaml:"key"`
}
