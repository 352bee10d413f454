// Package rbacname spells the users, groups and objects that Gatehouse makes up
// in a cluster. What writes a name and what recognises it both use this package.
//
// Names of tenants and profiles hold no colon, so no two of these can meet.
package rbacname

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/digest"
)

const (
	// ReservedPrefix starts every user and group.
	ReservedPrefix = "gatehouse:"
	// TenantPrefix starts the users and groups that belong to one tenant.
	TenantPrefix = ReservedPrefix + "tenant:"
	// InstanceLabel marks every object with its installation.
	InstanceLabel = "gatehouse.dev/instance"
)

// SelfServiceGroup may create Namespaces. Gatehouse adds it to that one request.
const SelfServiceGroup = ReservedPrefix + "self-service"

// TenantUser is who a tenant's requests run as.
func TenantUser(tenant string) string { return TenantPrefix + tenant }

// GrantGroup is bound to a profile's rules in one tenant's namespaces.
func GrantGroup(tenant, profile string) string { return TenantUser(tenant) + ":" + profile }

// UserOfGrantGroup returns the TenantUser that goes with a GrantGroup.
func UserOfGrantGroup(group string) string {
	tenant, _, _ := strings.Cut(strings.TrimPrefix(group, TenantPrefix), ":")
	return TenantUser(tenant)
}

// ProfileGroup is bound to what all of a profile's tenants may do cluster-wide.
func ProfileGroup(profile string) string { return ReservedPrefix + "profile:" + profile }

// Instance is the name of one installation. Its methods name that
// installation's objects; a role and its binding have the same name.
type Instance string

func (i Instance) name(rest string) string { return string(i) + ":" + rest }

// Live is the part of the installation that follows from the cluster's own
// objects, and not from files alone. No other instance has a dot in its name.
func (i Instance) Live() Instance {
	const suffix = ".live"
	if len(i)+len(suffix) > validation.LabelValueMaxLength {
		sum := digest.Of(string(i)).String()
		return i[:40] + "-" + Instance(sum[:16]) + suffix
	}
	return i + suffix
}

// Impersonation lets Gatehouse's credential act as one part of the tenants.
func (i Instance) Impersonation(part int) string { return i.name("impersonate:" + strconv.Itoa(part)) }

// CreateNamespaces is the one right of SelfServiceGroup.
func (i Instance) CreateNamespaces() string { return i.name("create-namespaces") }

// DeleteNamespace is bound in a namespace, and gives that Namespace alone.
func (i Instance) DeleteNamespace() string { return i.name("delete-namespace") }

// Owner binds DeleteNamespace for a tenant.
func (i Instance) Owner(tenant string) string { return i.name("tenant:" + tenant + "::owner") }

// ControllerProbe is the credential's access to the Lease on which the controller answers.
func (i Instance) ControllerProbe() string { return i.name("controller-probe") }

// Proxy is what Gatehouse's own credential may do cluster-wide.
func (i Instance) Proxy() string { return i.name("proxy") }

// State is that credential's access to the state namespace.
func (i Instance) State() string { return i.name("state") }

// ClusterCredentials is the Role by which Gatehouse reads its credentials for workload clusters.
func (i Instance) ClusterCredentials() string { return i.name("cluster-credentials") }

// StateMark is its access to the Lease that tells a lost state from a new one.
func (i Instance) StateMark() string { return i.name("state-mark") }

// APIServices lets every tenant's requests find out which APIs are aggregated.
func (i Instance) APIServices() string { return i.name("apiservices") }

// KarmadaProxy lists the tenants that Karmada may impersonate on its members.
func (i Instance) KarmadaProxy() string { return i.name("karmada-proxy") }

// Profile holds what all of a profile's tenants may do cluster-wide.
func (i Instance) Profile(profile string) string { return i.name("profile:" + profile) }

// Grant holds a profile's own rules in a namespace of one tenant.
func (i Instance) Grant(tenant, profile string) string {
	return i.name("tenant:" + tenant + ":" + profile)
}

// GrantOfRole binds a profile's ClusterRole for one tenant. A binding's roleRef
// cannot change, so its name changes instead.
func (i Instance) GrantOfRole(tenant, profile, role string) string {
	return i.Grant(tenant, profile) + ":clusterrole:" + role
}

// Watcher binds the ClusterRole under which watches are shared.
func (i Instance) Watcher(role string) string { return i.name("watcher:clusterrole:" + role) }

// FlowControl is the tenants' FlowSchema and priority level, whose names cannot
// hold a colon.
func (i Instance) FlowControl() string { return string(i) + "-tenants" }

// Owns reports whether an object's name is one of the installation's.
func (i Instance) Owns(name string) bool {
	return strings.HasPrefix(name, i.name("")) || name == i.FlowControl()
}

// TenantOf returns the tenant in a name that Grant or GrantOfRole made.
func (i Instance) TenantOf(name string) (tenant string, ok bool) {
	rest, ok := strings.CutPrefix(name, i.name("tenant:"))
	tenant, _, _ = strings.Cut(rest, ":")
	return tenant, ok
}

// Labels returns the labels of each of the installation's objects.
func (i Instance) Labels() map[string]string {
	return map[string]string{InstanceLabel: string(i), "app.kubernetes.io/managed-by": "gatehouse"}
}
