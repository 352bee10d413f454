// Package checked serves requests whose rule depends on the object: its labels,
// the name in a create's body, or CEL checks.
//
// # How it works
//
// The policy gives a request one or more options, each a rule with conditions.
// Serve tries them in order, and makes every call as the option's own grant.
// Gatehouse never works out what a patch means. It asks the apiserver:
//
//  1. Read the stored object. If the option does not cover it, the caller gets
//     the same 404 as for an object that does not exist.
//  2. Pin the body: write the stored uid and resourceVersion into it, in the
//     encoding that it came in. A create gets the rule's labels and, in place of
//     generateName, a fixed name. An update of an absent object gets a version
//     that no object has.
//  3. Send the pinned body as a dry run, and judge the object that comes back.
//  4. Send the same bytes for real. If the object has changed meanwhile, the pins
//     make the apiserver refuse them, and the request starts again at 1.
//
// A get is judged by its own answer. A delete or an eviction has no dry run: the
// stored object is judged, and the pins go into the preconditions. A
// deletecollection becomes a list and one such delete for each object. For a
// subresource such as exec, Admit judges the parent and the proxy forwards the
// request.
//
// An error from the apiserver can quote whichever object has the name by then.
// So the object is read again, and the error is passed on only if it is still
// the one that was judged.
//
// Objects stay encoded between the steps that decode them. Each step waits for a
// turn, and its cost is estimated from the text first; see shared.go.
//
// # What it trusts and guarantees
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
