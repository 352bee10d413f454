// Package sources turns a Gateway's sources into one Authenticator. Prepare
// reads a configuration into a Set, which never changes. The Manager holds the
// Set in force and what outlives a reload: Gatehouse's own credentials, the
// revocations and the issuers' keys.
//
// It trusts the configuration, the files that it names and the state store. It
// guarantees that a reload keeps the keys and caches of unchanged sources, that
// nobody is authenticated before the revocations have been read, and that no
// Authenticator of its making accepts a password.
package sources
