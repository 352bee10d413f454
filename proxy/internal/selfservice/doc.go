// Package selfservice answers the requests by which kubectl and Helm get to a
// namespace.
//
// # How it works
//
// Nothing that a caller sends here is forwarded. For a new namespace, the
// policy composes a Namespace from the caller's name and allowed labels, with
// the mark of a pending one. That is created as the tenant, once the controller
// has shown that it is there. The caller is answered when the controller has
// taken the mark off, this replica has seen that, and the apiserver enforces
// the bindings.
//
// For a namespace that the caller has, a create gets the apiserver's usual 409,
// and an apply that would change nothing of weight gets the Namespace as it is.
// Within one that the caller has yet to make, there is nothing to be found.
//
// # What it trusts and guarantees
//
// It trusts the controller to have the last word on max. It guarantees that no
// existing Namespace is changed, and that it shows none but the caller's own.
package selfservice
