// Package fleet is the controller's work on the workload clusters that have an
// adminSecret. It runs beside the passes, which say what is wanted and read reports.
//
// # How it works
//
// Each cluster has a keeper, which makes a round when the cluster's documents or
// either of its Secrets change, and every few minutes:
//
//  1. Read the administrator's kubeconfig, and discard a credential that no
//     longer fits it. This asks only the management cluster.
//  2. Wait for a turn, and visit the cluster: install what its tenants need, and
//     get Gatehouse a credential if it has no good one.
//
// All that a later round needs is in the credential's Secret, so a controller can
// be killed at any point.
//
// # What it trusts and guarantees
//
// A tenant may control the kubeconfig, the cluster, and hundreds of each. So a
// visit is bounded in time and memory, and one namespace's clusters get few turns
// at once. A cluster is sent no credential but those that are its own. A report
// has a cause in this package's words, and nothing that a cluster has said. The
// log has one short line of that.
package fleet
