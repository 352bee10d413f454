// Package cluster learns the two facts about a cluster that decisions need:
// the rules of its ClusterRoles, and which resources are namespaced.
//
// It trusts the apiserver and asks with Gatehouse's own credential. It never
// guesses: what it could not learn is an error.
package cluster
