// Package tenantset turns a TenantSet into Tenants.
//
// It trusts whoever wrote the set, and whoever can create a cluster-scoped
// object. It does not trust the name of a namespaced object, which a tenant may
// have chosen. It guarantees that such a name cannot give two objects one
// tenant or one member, or choose a namespace, a profile or a guard.
package tenantset
