// Package audit writes one audit.k8s.io/v1 event for every request and every
// change of access, as a line of JSON.
//
// It trusts its writer to keep what it accepts. It guarantees that a committed
// record was accepted before Commit returned, that every other record is
// offered within a second, and that records which the writer refuses are kept,
// in order and up to a bound, until it recovers. A file holds only whole
// lines. Refusals past a Quota are counted instead of recorded. It never records
// a header or a body, so no credential reaches the log.
package audit
