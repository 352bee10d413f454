// Package workload has what `serve`, the controller and the commands must agree
// on about a workload cluster: what its document may say, which kubeconfigs and
// addresses are acceptable, and where the controller leaves Gatehouse's credential.
//
// A tenant may control both the Secret that a document names and the cluster
// behind it. So nothing in such a kubeconfig makes Gatehouse run a program, read
// a file, or dial an address that the Gateway does not allow.
package workload
