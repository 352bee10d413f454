// Package endpoints serves Gatehouse's own routes: the well-known document, and
// the token, enroll and renew routes, which issue credentials.
//
// The routes are one table. Each declares how its caller is authenticated, and
// its handler runs only for a caller who passed that and is not revoked. A route
// that declares nothing refuses everybody.
//
// It trusts the sources, and expects an audit record in each request's context.
// It guarantees that a password is accepted at the token route and nowhere else,
// and that no credential is issued before its audit record has been written.
package endpoints
