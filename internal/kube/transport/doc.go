// Package transport carries requests to the apiserver under Gatehouse's own
// credential.
//
// It trusts its kubeconfig, and its caller to have set the identity headers.
// It guarantees that a request goes only to a configured server, over verified
// TLS, with no Authorization header but Gatehouse's; that a write is sent again
// only when the server certainly did not process it; that a change of
// credential or CA cuts no request; and that a response nobody reads holds a
// bounded amount of memory and delays no other.
package transport
