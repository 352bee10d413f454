// Package openid reads an OpenID Connect issuer's discovery document and keys,
// and verifies its tokens, for the server and for login alike.
//
// It trusts the issuer, once verified by TLS. It guarantees that nothing is
// fetched over plain HTTP, that every fetch is bounded in time and size, that
// tokens cause few fetches however many are sent, and that no error holds a token.
package openid
