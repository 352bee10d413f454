// Package controller is `apply` that never stops.
//
// # How it works
//
// The leader keeps a copy of all that it manages, and makes one pass over the
// whole whenever any of it changes. A pass keeps nothing that the next one
// needs, so a controller can be killed at any point:
//
//  1. Write the Tenants and WorkloadClusters for each object that a set reads.
//  2. Admit pending namespaces, oldest first, while their tenant is below its max.
//  3. Apply the plan, as `apply` does: namespaces, baselines, roles, bindings.
//  4. Take the pending mark off each admitted namespace that is now complete,
//     which gives it to its tenant, and delete those that were refused.
//  5. Report by status, Events and metrics.
//
// A pass never waits for a workload cluster. It tells package fleet what they
// need, and reports what that has found.
//
// # What it trusts and guarantees
//
// It holds an administrator's credential, and takes no request from a caller.
// Of what tenants can write it reads the names of the objects that sets select,
// pending namespaces, and the kubeconfigs that WorkloadClusters name. It deletes
// no namespace but a pending one that no tenant lists, in which no request has
// been served.
package controller
