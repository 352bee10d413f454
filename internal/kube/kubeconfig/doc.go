// Package kubeconfig reads kubeconfig files, however an editor saved them.
//
// It trusts a kubeconfig as kubectl does, exec plugins included. It guarantees
// that a connection it describes is HTTPS to a verified server, and that its
// certificates, key and token were whole and usable when they were read.
package kubeconfig
