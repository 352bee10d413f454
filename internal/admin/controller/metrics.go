package controller

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"gatehouse.dev/gatehouse/internal/admin/controller/fleet"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/live"
)

// metrics name no tenant, and so can be served without TLS.
type metrics struct {
	registry                             *prometheus.Registry
	leader, lastReload, matches, tenants prometheus.Gauge
	passes                               prometheus.Counter
	writes, refused, renewals            *prometheus.CounterVec
	resources, clusters                  *prometheus.GaugeVec
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	m := &metrics{
		registry:   registry,
		leader:     with.NewGauge(prometheus.GaugeOpts{Name: "gatehouse_controller_leader", Help: "1 while this process leads."}),
		lastReload: with.NewGauge(prometheus.GaugeOpts{Name: "gatehouse_controller_last_reload_successful", Help: "0 while an older configuration is in force."}),
		matches:    with.NewGauge(prometheus.GaugeOpts{Name: "gatehouse_controller_last_pass_successful", Help: "1 if the leader's last pass left the cluster as the policy needs it."}),
		tenants:    with.NewGauge(prometheus.GaugeOpts{Name: "gatehouse_controller_tenants", Help: "Tenants in force, from files and resources."}),
		passes:     with.NewCounter(prometheus.CounterOpts{Name: "gatehouse_controller_passes_total", Help: "Comparisons of the cluster with the policy."}),
		writes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_controller_writes_total", Help: "Objects that were changed, by action.",
		}, []string{"action"}),
		refused: with.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_controller_namespaces_refused_total", Help: "New self-service namespaces that were deleted, by reason.",
		}, []string{"reason"}),
		renewals: with.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_controller_renewals_total", Help: "Renewals of the upstream certificate, by result.",
		}, []string{"result"}),
		resources: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "gatehouse_controller_resources", Help: "Resources, by kind and by whether they are ready.",
		}, []string{"kind", "ready"}),
		clusters: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "gatehouse_controller_clusters", Help: "Workload clusters with an adminSecret, from files and resources, by the reason of their status.",
		}, []string{"reason"}),
	}
	m.lastReload.Set(1)
	return m
}

func (m *metrics) passed(err error) {
	m.passes.Inc()
	setFlag(m.matches, err == nil)
}

func (m *metrics) wrote(action install.Action) { m.writes.WithLabelValues(string(action)).Inc() }

func (m *metrics) countClusters(byReason map[string]int) {
	for _, reason := range append(fleet.Reasons(), reasonPending) {
		m.clusters.WithLabelValues(reason).Set(float64(byReason[reason]))
	}
}

type resourceState struct {
	kind  string
	ready bool
}

func (m *metrics) count(resources map[resourceState]int, tenants int) {
	m.tenants.Set(float64(tenants))
	for _, kind := range live.Kinds() {
		for _, ready := range []bool{true, false} {
			m.resources.WithLabelValues(kind, strconv.FormatBool(ready)).Set(float64(resources[resourceState{kind, ready}]))
		}
	}
}

func setFlag(gauge prometheus.Gauge, on bool) {
	if on {
		gauge.Set(1)
	} else {
		gauge.Set(0)
	}
}

func (c *controller) serveAdmin(ctx context.Context) error {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", c.AdminListen)
	if err != nil {
		return fmt.Errorf("--admin-listen: %w", err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := c.waiting.Load(); reason != nil {
			http.Error(w, *reason, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(c.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: time.Minute, MaxHeaderBytes: 16 << 10}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	c.Logger.Info("serving health and metrics", "address", listener.Addr().String())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
