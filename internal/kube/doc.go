// Package kube makes Gatehouse's own calls to an apiserver, in JSON, and keeps
// copies of collections up to date with client-go's reflector.
//
// It stands in for client-go's typed clients, which link every API group into
// the binary. It trusts its transport to authenticate and to verify the
// server, never follows a redirect, and reports the apiserver's refusals as
// errors that k8s.io/apimachinery/pkg/api/errors understands.
package kube
