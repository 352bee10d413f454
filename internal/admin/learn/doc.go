// Package learn writes the Profile that covers what one user did.
//
// A Learner sums the user's requests up by resource, namespace and verb. Those
// sums become rules, which are widened only where the next run would otherwise
// fail, as for generated names, and each such rule says so in a comment.
//
// It trusts nothing in a record. It guarantees that text from a log is never
// more than a value or a comment in the result, that it cannot become a
// wildcard or a param, that the result compiles, and that memory is bounded.
package learn
