// Command bench measures Gatehouse beside nginx, Caddy and a plain
// httputil.ReverseProxy, its feeds beside direct watches, and its reading of
// audit logs, or soaks it. Run it through `make bench` or `make soak`.
//
// Each proxy is pinned to core 0, and this process, which is both the load and
// the upstream, to core 1, as is a real apiserver. Everything listens on
// loopback, and every load is bounded in count and time.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

const maxRun = 45 * time.Minute

type options struct {
	rounds, requests, watches int
	only, source, chart       string
	against                   []string
	alone                     bool
	soak                      time.Duration
}

func main() {
	var o options
	flag.IntVar(&o.rounds, "rounds", 3, "how often everything is measured")
	flag.IntVar(&o.requests, "requests", 32000, "requests for each proxy in a round")
	flag.IntVar(&o.watches, "watches", 10000, "idle watches for each proxy in a round")
	flag.StringVar(&o.only, "only", "", "run only these, separated by commas: "+strings.Join(measureNames(), ", "))
	flag.StringVar(&o.source, "source", "", "measure feeds from this source only: shared or namespaces")
	flag.BoolVar(&o.alone, "alone", false, "leave the other proxies out, while tuning")
	flag.Func("against", "also measure the gatehouse binary at this path; may be repeated", func(path string) error {
		absolute, err := filepath.Abs(path)
		o.against = append(o.against, absolute)
		return err
	})
	flag.StringVar(&o.chart, "chart", "", "write an SVG chart to this file")
	flag.DurationVar(&o.soak, "soak", 0, "soak for this long instead")
	plain := flag.String("plain", "", "be the httputil.ReverseProxy peer, with the files in this folder")
	flag.Parse()

	var err error
	if *plain != "" {
		err = servePlain(*plain, flag.Arg(0), flag.Arg(1))
	} else {
		err = run(o)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func measureNames() (names []string) {
	b := &bench{}
	for _, m := range slices.Concat(b.auditMeasures(), b.measures(), b.feedMeasures()) {
		names = append(names, m.name)
	}
	return names
}

func (o options) check() error {
	for name := range strings.SplitSeq(o.only, ",") {
		if name != "" && !slices.Contains(measureNames(), name) {
			return fmt.Errorf("-only: there is no measure %q", name)
		}
	}
	if !slices.Contains([]string{"", sharedSource, namespacesSource}, o.source) {
		return fmt.Errorf("-source: there is no source %q", o.source)
	}
	return nil
}

// chosen returns those of the measures that -only asks for.
func (o options) chosen(measures []measure) []measure {
	return slices.DeleteFunc(measures, func(m measure) bool {
		return o.only != "" && !slices.Contains(strings.Split(o.only, ","), m.name)
	})
}

func run(o options) error {
	if err := o.check(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, maxRun)
	defer cancel()
	b := &bench{options: o, samples: samples{}}
	if o.soak > 0 {
		return b.onNewBed(func() error { return soak(ctx, b.bed, o.soak) })
	}

	if err := b.runEach(ctx, o.chosen(b.auditMeasures())); err != nil {
		return err
	}
	if measures := o.chosen(b.measures()); len(measures) > 0 {
		if err := b.onNewBed(func() error { return b.runRounds(ctx, measures) }); err != nil {
			return err
		}
		b.samples.report(os.Stdout, o)
	}
	if err := b.runEach(ctx, o.chosen(b.feedMeasures())); err != nil {
		return err
	}
	b.samples.reportFeeds(os.Stdout)
	b.samples.reportLive(os.Stdout)
	b.samples.reportAuditReaders(os.Stdout)
	if o.chart == "" {
		return nil
	}
	return testbed.WriteFile(o.chart, b.samples.chart())
}

// runEach gives each measure a bed of its own, on which it runs its rounds.
func (b *bench) runEach(ctx context.Context, measures []measure) error {
	for _, m := range measures {
		fmt.Fprintf(os.Stderr, "%d rounds: %s\n", b.rounds, m.name)
		if err := b.onNewBed(func() error { return m.run(ctx) }); err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
	}
	return nil
}

// onNewBed runs work with a cluster that nothing else has written to.
func (b *bench) onNewBed(work func() error) (err error) {
	b.bed, err = testbed.Start()
	if err != nil {
		return err
	}
	defer b.bed.Close()
	return work()
}

func (b *bench) runRounds(ctx context.Context, measures []measure) error {
	b.upstream = startUpstream(b.bed.Cluster.CA)
	defer b.upstream.server.Close()
	for round := 1; round <= b.rounds; round++ {
		for _, m := range measures {
			fmt.Fprintf(os.Stderr, "round %d of %d: %s\n", round, b.rounds, m.name)
			if err := errors.Join(m.run(ctx), ctx.Err()); err != nil {
				return fmt.Errorf("%s: %w", m.name, err)
			}
		}
	}
	return nil
}
