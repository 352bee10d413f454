// Package checked serves requests whose rule depends on the object: its labels,
// the name in a create's body, or CEL checks.
//
// It trusts the apiserver to compute what a write would store, by a dry run of
// the very bytes that are then sent, and mutating webhooks to do the same both
// times. It refuses bodies that the apiserver is known to read differently from
// one request to the next.
//
// It guarantees that a write lands only on the version of the object
// that was checked, and that no byte of an object that is not the caller's is
// returned, in an error either. What it decodes, holds and evaluates is bounded
// for one request, for one tenant and for the process.
package checked
