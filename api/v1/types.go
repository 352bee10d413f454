// Package v1 describes the custom resources of gatehouse.dev/v1.
//
// A resource is the same document as in a file, with a status. Package authz
// has Tenant, Profile and Guard; this one adds TenantSet, WorkloadCluster, the
// status and the CustomResourceDefinitions.
//
// The definitions check types, and keep unknown keys and nulls. The apiserver
// would drop those in silence, and a misspelt expires would then grant for
// ever. Gatehouse judges them as it does in a file.
package v1

import (
	_ "embed"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
)

// Definitions holds the CustomResourceDefinitions, as a stream of YAML documents.
//
//go:embed definitions.yaml
var Definitions string

// TenantSet makes Tenants and WorkloadClusters for each of some values, or for each object of a kind.
type TenantSet struct {
	Position authz.Position `json:"-" yaml:"-"`
	Origin   authz.Origin   `json:"-" yaml:"-"`
	Metadata authz.Metadata `yaml:"metadata"`
	Spec     TenantSetSpec  `yaml:"spec"`
}

// TenantSetSpec is the body of a TenantSet.
type TenantSetSpec struct {
	Position authz.Position `json:"-" yaml:"-"`
	// ForEach says what the templates are filled in for.
	ForEach ForEach `yaml:"forEach"`
	// Templates are whole Tenants and WorkloadClusters, in which ${name} and ${namespace} are filled in.
	Templates []Template `yaml:"templates"`
}

// ForEach is either values, or a kind of object.
type ForEach struct {
	Position authz.Position `json:"-" yaml:"-"`
	// Values each become ${name}.
	Values []string `yaml:"values"`
	// APIVersion is that of the objects. They need `gatehouse controller` and policy.fromCluster.
	APIVersion string `yaml:"apiVersion"`
	// Kind is that of the objects.
	Kind string `yaml:"kind"`
	// Selector keeps to the objects that have certain labels.
	Selector *authz.LabelSelector `yaml:"selector"`
}

// Template is a document that a TenantSet makes.
type Template struct {
	Position authz.Position `json:"-" yaml:"-"`
	// APIVersion is gatehouse.dev/v1.
	APIVersion string `yaml:"apiVersion"`
	// Kind is Tenant or WorkloadCluster.
	Kind string `yaml:"kind"`
	// Metadata has the name, which must differ for each value or object.
	Metadata authz.Metadata `yaml:"metadata"`
	// Spec has the keys of that kind's.
	Spec authz.TenantSpec `yaml:"spec"`
	// ClusterSpec takes the place of Spec in a WorkloadCluster.
	ClusterSpec WorkloadClusterSpec `specOf:"WorkloadCluster" yaml:"-"`
}

// ConditionReady is true while a resource is in force as written, and all that it needs is installed.
const ConditionReady = "Ready"

// Status is what the controller says of a resource.
type Status struct {
	// ObservedGeneration is the generation that the rest is about.
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
	// Namespaces are a Tenant's first hundred, and NamespaceCount how many it has, or "all".
	Namespaces     []string `json:"namespaces,omitempty"`
	NamespaceCount string   `json:"namespaceCount,omitempty"`
	// SelfService is how many namespaces a Tenant's members have made, and may make, as in 3/20.
	SelfService string `json:"selfService,omitempty"`
	// Members counts a Tenant's, and Tenants those that a TenantSet has made or a WorkloadCluster has.
	Members int `json:"members,omitempty"`
	Tenants int `json:"tenants,omitempty"`
	// Server is a WorkloadCluster's, and CredentialExpires the end of Gatehouse's credential there, in RFC 3339.
	Server            string `json:"server,omitempty"`
	CredentialExpires string `json:"credentialExpires,omitempty"`
}
