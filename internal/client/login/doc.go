// Package login signs people and scripts in to a Gatehouse, and keeps kubectl
// supplied with tokens afterwards.
//
// It trusts the Gatehouse, once verified by TLS, to name its issuers, and the
// user's own files. It guarantees that no secret is written to a kubeconfig,
// that a password is never stored, that a refresh token goes only to the
// issuer that gave it and is used by one process at a time, and that a context
// never turns into another user without a new login.
package login
