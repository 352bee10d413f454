package server

import (
	"runtime"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	registry           *prometheus.Registry
	reloads            *prometheus.CounterVec
	lastReload         prometheus.Gauge
	restartRequired    prometheus.Gauge
	drift              prometheus.Gauge
	rejected           prometheus.Gauge
	resourcesReadable  prometheus.Gauge
	refusedConnections prometheus.Counter
}

func newMetrics(version string) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(registry)
	with.NewGauge(prometheus.GaugeOpts{
		Name: "gatehouse_build_info", Help: "Always 1; the labels describe the binary.",
		ConstLabels: prometheus.Labels{"version": version, "go_version": runtime.Version()},
	}).Set(1)
	m := &metrics{
		registry: registry,
		reloads: with.NewCounterVec(prometheus.CounterOpts{
			Name: "gatehouse_config_reloads_total", Help: "Reloads of the configuration, by result.",
		}, []string{"result"}),
		lastReload: with.NewGauge(prometheus.GaugeOpts{
			Name: "gatehouse_config_last_reload_successful", Help: "0 while the files are invalid and an older configuration is in force.",
		}),
		restartRequired: with.NewGauge(prometheus.GaugeOpts{
			Name: "gatehouse_config_restart_required", Help: "1 while the configuration has a change that only a restart applies.",
		}),
		drift: with.NewGauge(prometheus.GaugeOpts{
			Name: "gatehouse_rbac_drift", Help: "1 while the installed RBAC differs from what the configuration needs.",
		}),
		rejected: with.NewGauge(prometheus.GaugeOpts{
			Name: "gatehouse_resources_rejected", Help: "Resources in the cluster that are not in force as written.",
		}),
		resourcesReadable: with.NewGauge(prometheus.GaugeOpts{
			Name: "gatehouse_resources_readable", Help: "0 while changes to the cluster's Tenants and other resources cannot be read.",
		}),
		refusedConnections: with.NewCounter(prometheus.CounterOpts{
			Name: "gatehouse_connections_refused_total", Help: "Connections closed because limits.connections were open.",
		}),
	}
	m.reloads.WithLabelValues("success")
	m.reloads.WithLabelValues("failure")
	m.lastReload.Set(1)
	m.resourcesReadable.Set(1)
	return m
}

// expiries reports when each certificate ends. One that is absent or unknown
// has no sample, since a zero would read as long expired.
type expiries map[string]func() time.Time

func (expiries) description() *prometheus.Desc {
	return prometheus.NewDesc("gatehouse_certificate_expiry_timestamp_seconds", "When a certificate in use expires.", []string{"certificate"}, nil)
}

func (e expiries) Describe(out chan<- *prometheus.Desc) { out <- e.description() }

func (e expiries) Collect(out chan<- prometheus.Metric) {
	for name, expiry := range e {
		if t := expiry(); !t.IsZero() {
			out <- prometheus.MustNewConstMetric(e.description(), prometheus.GaugeValue, float64(t.Unix()), name)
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
