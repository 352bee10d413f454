package sources

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// maxAgentSeries bounds the agents that are reported. Those that end first are kept.
const maxAgentSeries = 5000

// agentCollector reports when enrolled agents' credentials end. It reads what
// the store holds, so every replica says the same, whichever one renewed.
type agentCollector struct {
	manager          *Manager
	expiry, lifetime *prometheus.Desc
}

func newAgentCollector(m *Manager) agentCollector {
	return agentCollector{
		manager: m,
		expiry: prometheus.NewDesc("gatehouse_enrollment_expiry_timestamp_seconds",
			"When an enrolled agent's newest credential ends.", []string{"user"}, nil),
		lifetime: prometheus.NewDesc("gatehouse_enrollment_lifetime_seconds",
			"How long a credential lasts that is enrolled or renewed now.", nil, nil),
	}
}

func (c agentCollector) Describe(descriptions chan<- *prometheus.Desc) {
	descriptions <- c.expiry
	descriptions <- c.lifetime
}

func (c agentCollector) Collect(samples chan<- prometheus.Metric) {
	set := c.manager.active.Load()
	if set == nil {
		return
	}
	samples <- prometheus.MustNewConstMetric(c.lifetime, prometheus.GaugeValue, set.spec.Credentials.EnrollmentLifetime.Seconds())

	ends := c.manager.authority.AgentEnds(time.Now().Add(-retention))
	users := slices.SortedFunc(maps.Keys(ends), func(a, b string) int {
		return cmp.Or(ends[a].Compare(ends[b]), cmp.Compare(a, b))
	})
	for _, user := range users[:min(len(users), maxAgentSeries)] {
		samples <- prometheus.MustNewConstMetric(c.expiry, prometheus.GaugeValue, float64(ends[user].Unix()), user)
	}
}
