// Package install puts into a cluster what a configuration needs there: RBAC,
// flow control, namespaces and Gatehouse's own credential. It also tells when
// those are missing or stale.
//
// It trusts the client that it is given, which is an administrator's for
// every write, and stores nothing of that credential. It deletes only objects
// that carry its instance's label and name, and never a namespace. A Target
// and a Survey let a command check the cluster and the removals beforehand.
package install
