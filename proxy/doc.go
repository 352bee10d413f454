// Package proxy is Gatehouse's request pipeline: an http.Handler that finds
// out who is calling, confines the caller to a tenant, and forwards the request
// to the apiserver as that tenant. The method serve, in pipeline.go, is the
// whole path.
//
// It trusts its Authenticator, its Policy and the apiserver, and nothing that a
// caller sends. It guarantees that:
//
//   - nothing goes upstream without impersonation headers that it set. Without
//     them the apiserver would run the request as Gatehouse itself, so the last
//     step before the transport refuses such a request;
//   - what it forwards is what it authorized: ambiguous paths are refused, and
//     only known headers are passed on;
//   - a list is narrowed, and a write checked, with the tenant's own rights;
//   - an open stream ends when the grant that admitted it does;
//   - every request leaves an audit record, which for a write or an exec is
//     written before the request is forwarded.
//
// The handler must be served over TLS, without a read or write timeout.
package proxy
