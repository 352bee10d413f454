package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
)

// What is measured, with its unit.
const (
	requestCPU       = "CPU per request, µs"
	h2loadCPU        = "CPU per request from h2load, µs"
	listCPU          = "CPU per GiB of list, s"
	watchMemory      = "Memory per idle watch, KiB"
	watchConnections = "Upstream connections"
	reloadTime       = "reload, s"
	mergeMemory      = "merge, MiB"
	getLatency       = "latency, ms"
	neighbourP99     = "p99, ms"
	controlP99       = "p99 bypassing Gatehouse, ms"

	direct        = "direct"
	quiet         = "quiet"
	flooded       = "flooded"
	impersonating = "direct, impersonating"
	floodStarting = "as the flood starts"
)

type series struct{ measure, subject string }

// samples holds one value for each round.
type samples map[series][]float64

func (s samples) add(measure, subject string, value float64) {
	s[series{measure, subject}] = append(s[series{measure, subject}], value)
	fmt.Fprintf(os.Stderr, "  %s: %s: %.3g\n", subject, measure, value)
}

// median is NaN for what was not run.
func (s samples) median(measure, subject string) float64 {
	return quantile(s[series{measure, subject}], 0.5)
}

func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

// targetTable prints results beside their targets, and leaves out what was not run.
type targetTable struct {
	w       io.Writer
	samples samples
	begun   bool
}

func (t *targetTable) row(what, shown string, value, most float64, unit string) {
	if math.IsNaN(value) {
		return
	}
	if !t.begun {
		t.begun = true
		_, _ = fmt.Fprint(t.w, "\n| Measure | Result | Target | Met |\n|---|--:|--:|---|\n")
	}
	met := "yes"
	if value > most {
		met = "**no**"
	}
	_, _ = fmt.Fprintf(t.w, "| %s | %s | %g %s | %s |\n", what, shown, most, unit, met)
}

func (t *targetTable) ratio(what, measure, subject, base string, most float64) {
	a, b := t.samples.median(measure, subject), t.samples.median(measure, base)
	t.row(what, fmt.Sprintf("%.2f × (%.3g / %.3g)", a/b, a, b), a/b, most, "×")
}

func (t *targetTable) absolute(what, measure, subject string, most float64, unit string) {
	value := t.samples.median(measure, subject)
	t.row(what, fmt.Sprintf("%.3g %s", value, unit), value, most, unit)
}

// report prints the medians, and each target beside its result, as Markdown.
func (s samples) report(w io.Writer, o options) {
	_, _ = fmt.Fprintf(w, "Medians of %d rounds.\n\n| Proxy | %s | %s | %s | %s for %d watches |\n|---|--:|--:|--:|--:|\n",
		o.rounds, requestCPU, listCPU, watchMemory, watchConnections, o.watches)
	for _, name := range append(proxyNames(), o.against...) {
		_, _ = fmt.Fprintf(w, "| %s | %.1f | %.2f | %.1f | %.0f |\n", name,
			s.median(requestCPU, name), s.median(listCPU, name), s.median(watchMemory, name), s.median(watchConnections, name))
	}

	t := &targetTable{w: w, samples: s}
	t.ratio("CPU per request against nginx, µs", requestCPU, gatehouse, nginx, 2)
	t.ratio("The same with h2load as the client, µs", h2loadCPU, gatehouse, nginx, 2)
	for _, binary := range o.against {
		t.ratio("CPU per request against "+binary+", µs", requestCPU, gatehouse, binary, 1)
	}
	t.ratio("CPU per request against Caddy, µs", requestCPU, gatehouse, caddy, 0.7)
	t.ratio("CPU per GiB of a one-slice list against Caddy, s", listCPU, gatehouse, caddy, 0.8)
	t.absolute("Memory per idle watch", watchMemory, gatehouse, 48, "KiB")
	t.absolute("Upstream connections for those watches", watchConnections, gatehouse, 300, "")
	t.ratio("Median GET on the real apiserver against direct, ms", getLatency, gatehouse, direct, 1.25)
	t.ratio("CPU per request with 5,000 tenants against 5, µs", requestCPU, "5000 tenants", "5 tenants", 1.1)
	t.absolute("Reload with 5,000 tenants", reloadTime, "5000 tenants", 2, "s")
	t.ratio("CPU per request with 1,000 clusters against one, µs", requestCPU, manyClusters, oneCluster, 1.1)
	t.absolute("Memory for a cluster that was never used", clusterMemory, neverUsed, 100, "KiB")
	t.absolute("The same once it has been used and left", clusterMemory, leftIdle, 100, "KiB")
	t.absolute("Connections to clusters that were never used", clusterConnections, neverUsed, 0, "")
	t.absolute("The same once they have been used and left", clusterConnections, leftIdle, 0, "")
	t.absolute("Streams that one more cluster ended", disturbedStreams, manyClusters, 0, "")
	t.absolute("Peak growth for a merged list of 200 MiB", mergeMemory, gatehouse, 64, "MiB")
	t.ratio("A tenant's p99 in a flood's first 6 s against its quiet p99, ms", neighbourP99, floodStarting, quiet, 2)
	t.ratio("The same in the next 6 s, with the flood's burst spent, ms", neighbourP99, flooded, quiet, 2)
	if took := s.median(getLatency, impersonating); !math.IsNaN(took) {
		_, _ = fmt.Fprintf(w, "\nA direct GET with Gatehouse's impersonation headers takes %.3g ms.\n", took)
	}
	if each := s.median(clusterMemory, inUse); !math.IsNaN(each) {
		_, _ = fmt.Fprintf(w, "\nA cluster that is in use takes %.3g KiB.\n", each)
	}
	if took := s.median(controlP99, quiet); !math.IsNaN(took) {
		_, _ = fmt.Fprintf(w, "\nA client that bypasses Gatehouse has a p99 of %.3g ms when quiet, and %.3g and %.3g ms in the flood's two phases.\n",
			took, s.median(controlP99, floodStarting), s.median(controlP99, flooded))
	}
}

// reportFeeds prints the targets of merged lists and watches, as Markdown.
func (s samples) reportFeeds(w io.Writer) {
	t := &targetTable{w: w, samples: s}
	t.ratio("CPU for 100 watchers against direct, with `sharedWatches`, s", watchersCPU, sharedSource, direct, 0.8)
	t.ratio("The same without it, s", watchersCPU, namespacesSource, direct, 1.2)
	t.absolute("Upstream watches for those, with `sharedWatches`", upstreamWatches, sharedSource, 1, "")
	t.absolute("The same without it", upstreamWatches, namespacesSource, 100, "")
	t.absolute("Peak memory when 40 informers over 30 MB list at once", listingMemory, worstCase, 256, "MiB")
	t.absolute("The same when all stall", stalledMemory, worstCase, 256, "MiB")
	t.ratio("A neighbour's slowest GET during 20 merged lists of 30 MB against unmerged ones, s", slowestGet, merged, unmerged, 3)
	t.absolute("Those merged lists that failed", failedLists, merged, 0, "")
	t.ratio("The apiserver's CPU for an informer's start with 20,000 objects elsewhere against none, with `sharedWatches`, s", startCPU(sharedSource), crowded, empty, 3)
	t.ratio("The same without it, s", startCPU(namespacesSource), crowded, empty, 3)
	t.absolute("Relists of 40 informers in a rolling restart, with `sharedWatches`", relists, sharedSource, 0, "")
	if count := s.median(relists, namespacesSource); !math.IsNaN(count) {
		_, _ = fmt.Fprintf(w, "\nWithout `sharedWatches`, that restart causes %.0f relists.\n", count)
	}
}

// reportLive prints the controller's targets, as Markdown.
func (s samples) reportLive(w io.Writer) {
	t := &targetTable{w: w, samples: s}
	t.absolute("From `kubectl apply` of a Tenant to its member's first answer, with 2,000 tenants", tenantTime, manyTenants, 1, "s")
	t.ratio("The same against 20 tenants, s", tenantTime, manyTenants, fewTenants, 2)
	t.absolute("A self-service namespace, created and written to, with 20 tenants", namespaceTime, fewTenants, 1, "s")
	t.absolute("The same with 2,000", namespaceTime, manyTenants, 1, "s")
	t.ratio("Writes for one more tenant, with 2,000 against 20", tenantWrites, manyTenants, fewTenants, 1)
	t.absolute("Writes when idle, with 2,000", idleWrites, manyTenants, 0, "")
	t.absolute("Writes on a restart, with 2,000", restartWrites, manyTenants, 0, "")
}

// chart draws the three comparisons side by side.
func (s samples) chart() []byte {
	const labels, panel, bar, rowHeight = 170, 220, 160, 28
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="170" font-family="sans-serif" font-size="13" role="img">`+"\n"+
		`<title>CPU and memory of four proxies; shorter is better</title><rect width="100%%" height="100%%" fill="#fff"/>`+"\n", labels+3*panel)
	for i, name := range proxyNames() {
		svg = fmt.Appendf(svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", labels-12, 60+i*rowHeight, name)
	}
	for column, measure := range []string{requestCPU, listCPU, watchMemory} {
		left, longest := labels+column*panel, 0.0
		for _, name := range proxyNames() {
			longest = max(longest, s.median(measure, name))
		}
		svg = fmt.Appendf(svg, `<text x="%d" y="26" font-weight="bold">%s</text>`+"\n", left, measure)
		for i, name := range proxyNames() {
			value, color := s.median(measure, name), "#b4bcc6"
			if name == gatehouse {
				color = "#1f63b5"
			}
			width := bar * value / longest
			svg = fmt.Appendf(svg, `<rect x="%d" y="%d" width="%.0f" height="20" fill="%s"/><text x="%.0f" y="%d">%.3g</text>`+"\n",
				left, 45+i*rowHeight, width, color, float64(left)+width+6, 60+i*rowHeight, value)
		}
	}
	return append(svg, "</svg>\n"...)
}
