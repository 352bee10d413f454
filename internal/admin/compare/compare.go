// Package compare says what a change of the configuration would do: who gains
// and loses access, which settings change, and what becomes of recorded traffic.
//
// It trusts neither the policies' text nor the log's. Each stays text in a
// terminal and in a pull request, and memory does not grow with the log.
package compare

import (
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
)

// Side is one version of the configuration.
type Side struct {
	Config *config.Config
	// Policy is Config's, with what the cluster adds if Live is set.
	Policy *authz.Policy
	Live   bool
	// Cluster, if set, is the one workload cluster that Policy is for.
	Cluster string
}

// hidesTenants reports whether the cluster may hold tenants that Policy lacks.
func (s Side) hidesTenants() bool { return s.Config.Gateway.Spec.Policy.FromCluster && !s.Live }

// Report is all that differs.
type Report struct {
	// Access has the gains first, and the widest first.
	Access   []authz.Difference `json:"access"`
	Settings []Setting          `json:"settings"`
	Traffic  *Traffic           `json:"traffic,omitempty"`
	// Unseen says what the comparison could not see.
	Unseen []string `json:"unseen,omitempty"`
}

// Differs reports whether the two configurations do anything differently.
func (r *Report) Differs() bool { return len(r.Access) > 0 || len(r.Settings) > 0 }

// Compare holds two sides against each other. scopeOf may return ScopeUnknown.
func Compare(before, after Side, scopeOf func(group, resource string) authz.Scope, now time.Time) (*Report, error) {
	settings, err := changedSettings(before, after)
	if err != nil {
		return nil, err
	}
	report := &Report{Access: []authz.Difference{}, Settings: settings}
	report.Access = append(report.Access, authz.Diff(before.Policy, after.Policy, scopeOf, now)...)
	if before.hidesTenants() || after.hidesTenants() {
		report.Unseen = append(report.Unseen, "Tenants that are resources, or that sets make for objects, are compared only with --live.")
	}
	return report, nil
}
