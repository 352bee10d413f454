// Package install puts into a cluster what a configuration needs there: RBAC,
// flow control, namespaces and their baselines, the definitions of the
// resources, and Gatehouse's own credential.
//
// It trusts the client that it is given, which is an administrator's for
// every write, and stores nothing of that credential. It deletes only objects
// that carry its instance's label and name, or that it installed for a
// baseline, and never a namespace. A namespace gets no new binding before it
// has its baseline.
//
// A command calls Connect, then Prepare, which checks the cluster and the
// removals and returns a Survey, and then the Survey's Apply. The controller
// does the last two again and again, on a View that it keeps up to date.
package install
