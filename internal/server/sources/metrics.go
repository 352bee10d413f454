package sources

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func (m *Manager) registerMetrics() {
	factory := promauto.With(m.options.Metrics)
	m.reviews = factory.NewCounterVec(prometheus.CounterOpts{
		Name: "gatehouse_token_reviews_total", Help: "TokenReviews sent to the apiserver, by result.",
	}, []string{"result"})
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "gatehouse_state_readable", Help: "0 while new tokens and revocations cannot be read from the state store.",
	}, func() float64 {
		if m.authority.Current() {
			return 1
		}
		return 0
	})
	if m.options.Metrics != nil {
		m.options.Metrics.MustRegister(issuerCollector{m, prometheus.NewDesc("gatehouse_issuer_keys_fetched_timestamp_seconds",
			"When this process last fetched an issuer's keys; 0 if it has not.", []string{"source"}, nil)})
		m.options.Metrics.MustRegister(newAgentCollector(m))
	}
}

// issuerCollector reports on the issuers of the active Set, and no others.
type issuerCollector struct {
	manager *Manager
	fetched *prometheus.Desc
}

func (c issuerCollector) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- c.fetched }

func (c issuerCollector) Collect(samples chan<- prometheus.Metric) {
	set := c.manager.active.Load()
	if set == nil {
		return
	}
	for _, s := range set.sources {
		if s.issuer != nil {
			samples <- prometheus.MustNewConstMetric(c.fetched, prometheus.GaugeValue, float64(s.issuer.fetched.Load()), s.Name)
		}
	}
}
