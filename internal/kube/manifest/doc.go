// Package manifest names the objects that a configuration needs in a cluster,
// and compares them with those that are there.
//
// It trusts the cluster's answers, and guarantees that it only reads, so the
// server can use it without linking what an administrator's commands do.
package manifest
