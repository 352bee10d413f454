// Package sources turns a Gateway's sources into one Authenticator, and serves
// the routes that issue credentials.
//
// It trusts the configuration, the files that it names and the state store. It
// guarantees that a reload keeps the keys and caches of unchanged sources, that
// nobody is authenticated before the revocations have been read, that a
// password is accepted at the token endpoint and nowhere else, and that no
// credential is issued before its audit record has been written.
package sources
