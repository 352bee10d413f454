// Package install puts into a cluster what a configuration needs there: RBAC,
// flow control, namespaces and Gatehouse's own credential.
//
// It trusts the client that it is given, which is an administrator's for
// every write, and stores nothing of that credential. It deletes only objects
// that carry its instance's label and name, and never a namespace.
//
// A command calls Connect, then Prepare, which checks the cluster and the
// removals and returns a Survey, and then the Survey's Apply.
package install
