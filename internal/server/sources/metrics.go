package sources

import (
	"net/http"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"gatehouse.dev/gatehouse/authn"
)

// maxPasswordSeries bounds the users named in the password metric. Further
// ones are counted under an empty name, which no user has.
const maxPasswordSeries = 1000

type metrics struct {
	requests, reviews, passwords *prometheus.CounterVec

	mu            sync.Mutex
	passwordUsers map[[2]string]bool // source and user
}

func newMetrics(m *Manager) *metrics {
	factory := promauto.With(m.options.Metrics)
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
	return &metrics{
		requests: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_credential_requests_total", Help: "Requests to the token, enroll and renew routes, by result.",
		}, []string{"route", "result"}),
		reviews: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_token_reviews_total", Help: "TokenReviews sent to the apiserver, by result.",
		}, []string{"result"}),
		passwords: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_password_logins_total", Help: "Passwords exchanged for tokens, by the user who still has one.",
		}, []string{"source", "user"}),
		passwordUsers: map[[2]string]bool{},
	}
}

func (m *metrics) count(route string, status int) {
	result := "refused"
	switch status {
	case http.StatusOK:
		result = "issued"
	case http.StatusTooManyRequests:
		result = "limited"
	case http.StatusServiceUnavailable:
		result = "unavailable"
	}
	m.requests.WithLabelValues(route, result).Inc()
}

func (m *metrics) passwordUsed(id *authn.Identity) {
	m.mu.Lock()
	defer m.mu.Unlock()
	labels := [2]string{id.Source, id.User}
	if !m.passwordUsers[labels] && len(m.passwordUsers) >= maxPasswordSeries {
		labels[1] = ""
	}
	m.passwordUsers[labels] = true
	m.passwords.WithLabelValues(labels[:]...).Inc()
}

// forgetAbsent drops the series of users who no longer have a password.
func (m *metrics) forgetAbsent(set *Set) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for labels := range m.passwordUsers {
		if s := set.byName[labels[0]]; s == nil || s.passwords == nil || labels[1] != "" && s.passwords.entries[labels[1]] == nil {
			delete(m.passwordUsers, labels)
			m.passwords.DeleteLabelValues(labels[:]...)
		}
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
