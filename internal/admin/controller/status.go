package controller

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/workload"
)

// The reasons of the condition Ready.
const (
	reasonReady       = "Ready"
	reasonSuspended   = "Suspended"
	reasonInvalid     = "Invalid"
	reasonNameTaken   = "NameTaken"
	reasonFailed      = "InstallFailed"
	reasonUnconfirmed = "Unconfirmed"
)

const shownNamespaces, longestMessage = 100, 2000

// result is what one pass made of a policy.
type result struct {
	policy *authz.Policy
	// byTenant, byNamespace and shared each have some of the failures.
	byTenant, byNamespace map[string][]error
	shared                []error
	// written has, by tenant, an object that was changed. waiting has the namespaces that lack some.
	written map[string]string
	waiting map[string]bool

	workloads workloads
}

func newResult(policy *authz.Policy, changes []install.Change, failures install.Failures) *result {
	r := &result{policy: policy, byTenant: map[string][]error{}, byNamespace: map[string][]error{}, written: map[string]string{}, waiting: map[string]bool{}}
	for _, c := range changes {
		if c.Action == install.Waiting {
			r.waiting[c.Namespace] = true
		} else if isWrite(c) && c.Action != install.Released {
			r.written[c.Tenant] = c.Object
		}
	}
	for i, err := range failures.Unwrap() {
		switch f := failures[i]; {
		case f.Action == install.Deleted:
		case f.Namespace != "":
			r.byNamespace[f.Namespace] = append(r.byNamespace[f.Namespace], err)
		case f.Tenant != "":
			r.byTenant[f.Tenant] = append(r.byTenant[f.Tenant], err)
		default:
			r.shared = append(r.shared, err)
		}
	}
	return r
}

// holding finds a tenant in any cluster.
func (r *result) holding(tenant string) (authz.Holding, bool) {
	if holding, found := r.policy.Holding(tenant); found {
		return holding, true
	}
	return r.policy.Everywhere().Holding(tenant)
}

func (r *result) isUnready(namespace string) bool {
	return r.waiting[namespace] || len(r.byNamespace[namespace]) > 0
}

// failuresOf returns what keeps a tenant's RBAC and baselines from being whole.
func (r *result) failuresOf(tenant string) []error {
	failures := slices.Concat(r.shared, r.byTenant[tenant])
	if len(r.byNamespace) > 0 {
		holding, _ := r.policy.Holding(tenant)
		for _, namespace := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(holding.Namespaces, holding.Named)))) {
			failures = append(failures, r.byNamespace[namespace]...)
		}
	}
	return failures
}

// statusOf returns false while a write has met another's or has to wait, since the next pass will know more.
func statusOf(o live.Outcome, set *setOutcome, r *result) (status v1.Status, known bool) {
	status.ObservedGeneration = o.Generation
	ready := metav1.Condition{Type: v1.ConditionReady, Status: metav1.ConditionTrue, Reason: reasonReady, ObservedGeneration: status.ObservedGeneration}
	var failures []error
	switch o.Kind {
	case "Tenant":
		holding, found := r.holding(o.Name)
		if found && o.Problem == nil {
			describeHolding(holding, &status, &ready)
		}
		if holding.Cluster == "" {
			failures = r.failuresOf(o.Name)
		} else if o.Problem == nil && !r.workloads.describeTenant(o.Name, r.policy.In(holding.Cluster), &ready) {
			return status, false
		}
	case workload.Kind:
		if o.Problem == nil && !r.workloads.describeCluster(r.policy.In(o.Name), &status, &ready) {
			return status, false
		}
	case "TenantSet":
		made := o.Made
		if set != nil && o.Problem == nil {
			made, failures = set.tenants, slices.Clone(set.problems)
		}
		for _, name := range made {
			holding, _ := r.holding(name)
			if holding.Origin.Set == o.Name {
				status.Tenants++
			} else if set != nil {
				failures = append(failures, fmt.Errorf("the Tenant %s is not in force; its own status says why", name))
			}
			// A workload cluster that is down shows in its own status, and not in the set's.
			if holding.Cluster == "" {
				failures = append(failures, r.failuresOf(name)...)
			}
		}
		if set != nil && o.Problem == nil {
			failures = append(failures, r.workloads.notInForce(o.Name, set.clusters)...)
		}
	}

	nameTaken := errors.Is(o.Problem, authz.ErrNameTaken)
	switch {
	case slices.ContainsFunc(failures, apierrors.IsConflict):
		return status, false
	case o.Kind == "TenantSet" && o.Problem == nil && set != nil && set.unfinished && len(set.problems) == 0:
		return status, false
	case errors.Is(o.Problem, live.ErrUnconfirmed):
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, reasonUnconfirmed, message(o.Problem)
	case o.Problem != nil && !nameTaken:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, reasonInvalid, message(o.Problem)
	case len(failures) > 0:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, reasonFailed, message(failures...)
	case nameTaken:
		ready.Status, ready.Reason, ready.Message = metav1.ConditionFalse, reasonNameTaken, message(o.Problem)
	}
	status.Conditions = []metav1.Condition{ready}
	return status, true
}

func describeHolding(holding authz.Holding, status *v1.Status, ready *metav1.Condition) {
	status.Members = holding.Members
	status.Namespaces = holding.Namespaces[:min(len(holding.Namespaces), shownNamespaces)]
	status.NamespaceCount = strconv.Itoa(len(holding.Namespaces))
	if slices.Equal(holding.Namespaces, []string{"*"}) {
		status.NamespaceCount = "all"
	}
	if holding.Max > 0 {
		status.SelfService = fmt.Sprintf("%d/%d", len(holding.Owned), holding.Max)
	}
	if holding.Suspended {
		ready.Reason, ready.Message = reasonSuspended, "its members can only read"
	}
}

// message is the same for the same problems in any order, so that it is not written again.
func message(problems ...error) string {
	lines := strings.Split(errors.Join(problems...).Error(), "\n")
	slices.Sort(lines)
	text := strings.Join(slices.Compact(lines), "\n")
	if len(text) > longestMessage {
		return strings.ToValidUTF8(text[:longestMessage], "") + "..."
	}
	return text
}

// sameStatus leaves the time of the last transition out of account.
func sameStatus(a, b v1.Status) bool {
	sameCondition := func(x, y metav1.Condition) bool {
		x.LastTransitionTime = y.LastTransitionTime
		return x == y
	}
	sameCounts := a.NamespaceCount == b.NamespaceCount && a.SelfService == b.SelfService && a.Members == b.Members && a.Tenants == b.Tenants
	sameCluster := a.Server == b.Server && a.CredentialExpires == b.CredentialExpires
	return sameCounts && sameCluster && a.ObservedGeneration == b.ObservedGeneration && slices.Equal(a.Namespaces, b.Namespaces) && slices.EqualFunc(a.Conditions, b.Conditions, sameCondition)
}
