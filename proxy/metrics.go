package proxy

import (
	"errors"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"gatehouse.dev/gatehouse/internal/audit"
)

// metrics have only labels that the configuration bounds, never a caller's text.
type metrics struct {
	requests      *prometheus.CounterVec
	authFailures  *prometheus.CounterVec
	addedLatency  prometheus.Histogram
	streams       *prometheus.GaugeVec
	gone, leftOut *prometheus.CounterVec
	guardWarnings *prometheus.CounterVec
	clusters      *clusterMetrics
}

func newMetrics(registry prometheus.Registerer, log *audit.Log, shared *resources) (*metrics, error) {
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_requests_total", Help: "Requests by tenant and outcome. The tenant is empty until one is chosen.",
		}, []string{"tenant", "outcome"}),
		authFailures: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_authentication_failures_total", Help: "Failed authentications by reason.",
		}, []string{"reason"}),
		addedLatency: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "gatehouse_added_latency_seconds", Help: "Time from a request's arrival until it is forwarded.",
			Buckets: prometheus.ExponentialBuckets(25e-6, 4, 10),
		}),
		streams: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "gatehouse_open_streams", Help: "Open watches, logs, execs, attaches, port-forwards and proxies.",
		}, []string{"kind"}),
		gone: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_gone_total", Help: "Lists and watches that Gatehouse answered with 410, by reason.",
		}, []string{"reason"}),
		leftOut: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_namespaces_left_out_total", Help: "Namespaces that a list or a watch went without, because the apiserver refuses them.",
		}, []string{"tenant"}),
		guardWarnings: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_guard_warnings_total", Help: "Requests that a guard in warn mode would have refused.",
		}, []string{"guard", "tenant"}),
		clusters: newClusterMetrics(),
	}
	if registry == nil {
		return m, nil
	}
	return m, errors.Join(
		registry.Register(m.requests), registry.Register(m.authFailures), registry.Register(m.addedLatency), registry.Register(m.streams),
		registry.Register(m.gone), registry.Register(m.leftOut), registry.Register(m.guardWarnings),
		registerFeeds(registry, shared, true), registerFeeds(registry, shared, false), m.clusters.register(registry, shared),
		registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "gatehouse_audit_backlog_bytes", Help: "Audit records that have not been written yet.",
		}, func() float64 { return float64(log.Backlog()) })),
		registry.Register(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "gatehouse_audit_dropped_total", Help: "Audit records of refused requests that were lost because the backlog was full.",
		}, func() float64 { return float64(log.Dropped()) })),
		registry.Register(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "gatehouse_audit_counted_total", Help: "Refusals past the audit log's quota, which were counted and got no record of their own.",
		}, func() float64 { return float64(log.Counted()) })),
		registry.Register(prometheus.NewCounterFunc(prometheus.CounterOpts{
			Name: "gatehouse_memory_short_seconds_total", Help: "Time for which memory was short, so that the tenants with the most were refused.",
		}, func() float64 { return time.Duration(shared.pressure.shortFor.Load()).Seconds() })),
	)
}

func registerFeeds(registry prometheus.Registerer, all *resources, shared bool) error {
	count := func() (feeds, watches int) {
		for _, b := range all.backends() {
			own, theirWatches := b.merger.Feeds.Count(shared)
			feeds, watches = feeds+own, watches+theirWatches
		}
		return feeds, watches
	}
	source := prometheus.Labels{"source": sourceLabel(shared)}
	return errors.Join(
		registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "gatehouse_feeds", Help: "Open feeds, each of which serves all the merged watches of one query.", ConstLabels: source,
		}, func() float64 {
			feeds, _ := count()
			return float64(feeds)
		})),
		registry.Register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "gatehouse_upstream_watches", Help: "Watches that the feeds hold at the apiserver.", ConstLabels: source,
		}, func() float64 {
			_, watches := count()
			return float64(watches)
		})),
	)
}

// finished takes a cluster only if the caller has a tenant there, so that no stranger can add a series.
func (m *metrics) finished(r *audit.Record, cluster string) {
	m.requests.WithLabelValues(r.Tenant, outcome(r)).Inc()
	if cluster != "" {
		m.clusters.requests.WithLabelValues(cluster, outcome(r)).Inc()
	}
}

// outcome tells Gatehouse's refusals apart. Whatever the apiserver answered is served.
func outcome(r *audit.Record) string {
	switch {
	case r.Refusal == "":
		return "served"
	case r.Code == http.StatusUnauthorized:
		return "unauthenticated"
	case r.Code == http.StatusForbidden:
		return "forbidden"
	case r.Code == http.StatusTooManyRequests:
		return "limited"
	case r.Code >= http.StatusInternalServerError:
		return "unavailable"
	}
	return "refused"
}

func (m *metrics) forget(tenants []string) {
	for _, tenant := range tenants {
		m.leftOut.DeleteLabelValues(tenant)
		m.guardWarnings.DeletePartialMatch(prometheus.Labels{"tenant": tenant})
		for _, outcome := range outcomes() {
			m.requests.DeleteLabelValues(tenant, outcome)
		}
	}
}

func outcomes() []string {
	return []string{"served", "unauthenticated", "forbidden", "limited", "unavailable", "refused"}
}
