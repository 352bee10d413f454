// Package credentials issues, verifies and revokes Gatehouse's own tokens and
// certificates, and holds the revocations and the known callers of every source.
//
// It trusts the state store: whoever can write there, or read its keys, can be
// anybody. It guarantees that a token's secret is never stored, that every
// credential expires, that a join token enrolls once however many race for it,
// and that a credential works on every replica as soon as it is returned.
// Nothing is verified until the revocations have been read. After that a
// request waits on the store only for a token that this process has not heard
// of yet, and those lookups are rationed.
package credentials
