package proxy

import (
	"errors"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// clusterMetrics have series only for the workload clusters that are in use.
type clusterMetrics struct {
	requests *prometheus.CounterVec

	mu    sync.Mutex
	known []string
}

func newClusterMetrics() *clusterMetrics {
	return &clusterMetrics{requests: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gatehouse_cluster_requests_total", Help: "Requests for a workload cluster by callers who have a tenant there, by outcome.",
	}, []string{"cluster", "outcome"})}
}

func (m *clusterMetrics) register(registry prometheus.Registerer, shared *resources) error {
	up := prometheus.NewDesc("gatehouse_cluster_up", "1 while a workload cluster that is in use answers Gatehouse's own calls.", []string{"cluster"}, nil)
	return errors.Join(registry.Register(m.requests), registry.Register(clustersUp{up, shared}))
}

// keepClusters forgets the clusters that are not among the sorted names.
func (m *metrics) keepClusters(names []string) {
	c := m.clusters
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range c.known {
		if _, kept := slices.BinarySearch(names, name); kept {
			continue
		}
		for _, outcome := range outcomes() {
			c.requests.DeleteLabelValues(name, outcome)
		}
	}
	c.known = names
}

type clustersUp struct {
	description *prometheus.Desc
	shared      *resources
}

func (c clustersUp) Describe(out chan<- *prometheus.Desc) { out <- c.description }

func (c clustersUp) Collect(out chan<- prometheus.Metric) {
	for _, b := range c.shared.backends() {
		up := 0.0
		if b.cluster.Up() {
			up = 1
		}
		if b.name != "" {
			out <- prometheus.MustNewConstMetric(c.description, prometheus.GaugeValue, up, b.name)
		}
	}
}
