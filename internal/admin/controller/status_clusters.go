package controller

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/controller/fleet"
	"gatehouse.dev/gatehouse/internal/live"
)

// The reasons that only a tenant in a workload cluster has.
const (
	reasonNoCluster       = "NoCluster"
	reasonClusterNotReady = "ClusterNotReady"
	reasonUnmanaged       = "Unmanaged"
)

// reasonPending counts the clusters whose first round has not ended. Their status stays as it is.
const reasonPending = "Pending"

// workloads is what one pass knows of the workload clusters.
type workloads struct {
	clusters live.Clusters
	reports  map[string]fleet.Report
}

// report returns false unless there is one about the document as it is now.
func (w workloads) report(name string) (fleet.Report, bool) {
	report, found := w.reports[name]
	return report, found && report.Cluster == w.clusters[name]
}

// describeCluster takes the policy of that cluster, and reports whether its status is known.
func (w workloads) describeCluster(policy *authz.Policy, status *v1.Status, ready *metav1.Condition) bool {
	report, known := w.report(policy.Cluster())
	status.Tenants, status.Server = len(policy.Tenants()), report.Server
	if !report.Expires.IsZero() {
		status.CredentialExpires = report.Expires.UTC().Format(time.RFC3339)
	}
	if report.Reason != fleet.ReasonReady {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, report.Reason, report.Message
		return known
	}
	return known && report.Policy.SameTenants(policy)
}

// describeTenant takes the policy of its cluster, and reports whether its status is known.
func (w workloads) describeTenant(tenant string, policy *authz.Policy, ready *metav1.Condition) bool {
	name := policy.Cluster()
	cluster := w.clusters[name]
	report, known := w.report(name)
	notReady := func(reason, text string) {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, reason, text
	}
	someObjectsFailed := len(report.Failures) > 0 && report.Reason == fleet.ReasonInstallFailed && !report.Expires.IsZero()
	switch {
	case cluster == nil:
		notReady(reasonNoCluster, fmt.Sprintf("no WorkloadCluster %q is in force", name))
	case cluster.Spec.AdminSecret == nil:
		if ready.Reason == reasonReady {
			ready.Reason, ready.Message = reasonUnmanaged, fmt.Sprintf("it is in force, and gets its RBAC from `gatehouse apply --cluster %s`", name)
		}
	case !known:
		return false
	case report.Reason != fleet.ReasonReady && !someObjectsFailed:
		notReady(reasonClusterNotReady, fmt.Sprintf("its cluster %s is not ready (%s): %s", name, report.Reason, report.Message))
	case !report.Policy.SameTenants(policy):
		return false
	case someObjectsFailed:
		if failures := newResult(policy, nil, report.Failures).failuresOf(tenant); len(failures) > 0 {
			notReady(reasonFailed, message(failures...))
		}
	}
	return true
}

// notInForce returns a failure for each of the clusters that a set makes, and that is left out.
func (w workloads) notInForce(set string, made []string) (failures []error) {
	for _, name := range made {
		if cluster := w.clusters[name]; cluster == nil || cluster.Origin.Set != set {
			failures = append(failures, fmt.Errorf("the WorkloadCluster %s is not in force; its own status says why", name))
		}
	}
	return failures
}

// byReason counts the clusters that have an adminSecret.
func (w workloads) byReason() map[string]int {
	counts := map[string]int{}
	for name, cluster := range w.clusters {
		switch report, found := w.reports[name]; {
		case cluster.Spec.AdminSecret == nil:
		case found:
			counts[report.Reason]++
		default:
			counts[reasonPending]++
		}
	}
	return counts
}
