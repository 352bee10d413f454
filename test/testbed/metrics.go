package testbed

import (
	"fmt"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Metric sums the series of a metric that have the given labels, as name, value
// pairs. A histogram gives its count, and a metric without series 0.
func (g *Gatehouse) Metric(name string, labels ...string) (float64, error) {
	text, err := g.AdminGet("/metrics")
	if err != nil {
		return 0, err
	}
	return sumSeries(text, name, labels)
}

// Metric is like [Gatehouse.Metric], for the apiserver's own.
func (a *APIServer) Metric(name string, labels ...string) (float64, error) {
	ca := a.cluster.CA
	text, err := get(ca.Transport(ca.Client("admin", "system:masters").TLS), a.URL+"/metrics")
	if err != nil {
		return 0, err
	}
	return sumSeries(text, name, labels)
}

func sumSeries(text, name string, labels []string) (sum float64, _ error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(text))
	if err != nil {
		return 0, fmt.Errorf("parse metrics: %w", err)
	}
	for _, series := range families[name].GetMetric() {
		has := map[string]string{}
		for _, label := range series.GetLabel() {
			has[label.GetName()] = label.GetValue()
		}
		matches := true
		for i := 0; i < len(labels); i += 2 {
			matches = matches && has[labels[i]] == labels[i+1]
		}
		if matches {
			sum += series.GetCounter().GetValue() + series.GetGauge().GetValue() + float64(series.GetHistogram().GetSampleCount())
		}
	}
	return sum, nil
}
