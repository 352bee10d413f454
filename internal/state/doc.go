// Package state keeps what Gatehouse must remember: its CAs and signing keys,
// token hashes, revocations, issuers' public keys and ACME material.
//
// Dir keeps it in a directory, for the processes of one machine. Namespace
// keeps it in Secrets and Leases, for replicas. Both trust whoever can write
// there: every record carries a format version and a checksum, which reveal
// damage and not forgery. A record that fails either is an error that names
// it, and is never taken for absent. A Mark outside the store tells one that was
// lost from one that is new.
package state
