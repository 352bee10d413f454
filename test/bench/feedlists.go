package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	listingMemory = "peak while listing, MiB"
	stalledMemory = "peak while stalled, MiB"
	slowestGet    = "slowest GET, s"
	failedLists   = "failed lists"

	worstCase = "worst case"
	merged    = "merged"
	unmerged  = "unmerged"

	// The tenant t0 holds 30 MB.
	largeNamespaces, largeEach, largeBytes = 20, 15, 100_000

	informerCount = 40
	listsAtOnce   = 20
	stallFor      = 10 * time.Second
)

// informerMemory takes the whole resident peak of a fresh process, for each
// source and each way to begin. A round's figure is the worst of those.
func (b *bench) informerMemory(ctx context.Context) error {
	installations, err := b.installEach(tenants(1, largeNamespaces))
	if err != nil {
		return err
	}
	objects, err := b.fill(ctx, "t0", largeNamespaces, largeEach, largeBytes)
	if err != nil {
		return err
	}
	worstPeak := func(measure string, load func(i *installation, streaming bool) error) error {
		var worst float64
		for _, source := range b.sources() {
			for _, streaming := range []bool{true, false} {
				i, name := installations[source], fmt.Sprintf("%s, streaming %t", source, streaming)
				var used usage
				err := i.during(func() (err error) {
					if err := load(i, streaming); err != nil {
						return err
					}
					used, err = process(i.PID()).usage()
					return err
				})
				if err != nil {
					return fmt.Errorf("%s: %w", name, err)
				}
				b.samples.add(measure, name, used.peak/(1<<20))
				worst = max(worst, used.peak/(1<<20))
			}
		}
		b.samples.add(measure, worstCase, worst)
		return nil
	}
	return b.eachRound(ctx, func() error {
		err := worstPeak(listingMemory, func(i *installation, streaming bool) error {
			started, err := i.startInformers(i.Addr, informerCount, streaming)
			if err != nil {
				return err
			}
			defer started.stop()
			return started.await(objects)
		})
		if err != nil {
			return err
		}
		return worstPeak(stalledMemory, func(i *installation, streaming bool) error { return i.stall(ctx, streaming) })
	})
}

// stall asks as informers do, and reads nothing. Gatehouse may turn some
// requests away, or keep them waiting.
func (i *installation) stall(ctx context.Context, streaming bool) error {
	path := allConfigMaps + "?resourceVersion=0&limit=500"
	if streaming {
		path = allConfigMaps + "?watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
	}
	ctx, cancel := context.WithTimeout(ctx, stallFor)
	defer cancel()
	failures := make([]error, informerCount)
	var answered atomic.Int64
	var readers sync.WaitGroup
	for n := range informerCount {
		c := i.member("t0", n)
		c.header.Set("Accept", "application/vnd.kubernetes.protobuf,application/json")
		readers.Go(func() {
			_, err := c.open(ctx, path) //nolint:bodyclose // the timeout ends it
			if err == nil {
				answered.Add(1)
			} else if ctx.Err() == nil && !errors.Is(err, errLimited) {
				failures[n] = err
			}
			<-ctx.Done()
		})
	}
	readers.Wait()
	fmt.Fprintf(os.Stderr, "  %d of %d stalled readers were answered\n", answered.Load(), informerCount)
	return errors.Join(failures...)
}

// neighbourDuringLists reads the same objects as t0, whose list is merged, and
// as a tenant of the whole cluster, whose list is not.
func (b *bench) neighbourDuringLists(ctx context.Context) error {
	documents := tenants(1, largeNamespaces) + tenant("whole", "view", 1_000_000, `"*"`) + tenant("neighbour", "view", 1_000_000, "neighbour-0")
	i, err := b.install(namespacesSource, documents)
	if err != nil {
		return err
	}
	if _, err := b.fill(ctx, "t0", largeNamespaces, largeEach, largeBytes); err != nil {
		return err
	}
	if _, err := b.fill(ctx, "neighbour", 1, 1, objectBytes); err != nil {
		return err
	}
	if err := b.awaitSizesLearnt(ctx); err != nil {
		return err
	}
	return b.eachRound(ctx, func() error {
		return i.during(func() error {
			return errors.Join(b.getDuringLists(ctx, i, unmerged, "whole"), b.getDuringLists(ctx, i, merged, "t0"))
		})
	})
}

// awaitSizesLearnt waits until priority and fairness charges a list by the
// real size of its objects, which takes the apiserver about two minutes.
func (b *bench) awaitSizesLearnt(ctx context.Context) error {
	fmt.Fprintln(os.Stderr, "  waiting until the apiserver has learnt the objects' sizes")
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(5 * time.Second) {
		size, err := b.bed.Cluster.APIServer.Metric("apiserver_resource_size_estimate_bytes", "resource", "configmaps")
		if err != nil || size > 0.9*largeBytes {
			return err
		}
	}
	return fmt.Errorf("wait for apiserver_resource_size_estimate_bytes: %w", ctx.Err())
}

func (b *bench) getDuringLists(ctx context.Context, i *installation, name, tenant string) error {
	const own = "/api/v1/namespaces/neighbour-0/configmaps/c0"
	neighbour := i.member("neighbour", 0)
	if _, err := neighbour.get(ctx, own); err != nil {
		return err
	}
	var ended, failed atomic.Int64
	var listers sync.WaitGroup
	defer listers.Wait()
	start := time.Now()
	for n := range listsAtOnce {
		c := i.member(tenant, n)
		listers.Go(func() {
			defer ended.Add(1)
			length, err := c.get(ctx, allConfigMaps)
			if err != nil || length < largeNamespaces*largeEach*largeBytes {
				failed.Add(1)
			}
		})
	}
	took := []float64{0}
	for ; ended.Load() < listsAtOnce; time.Sleep(50 * time.Millisecond) {
		sent := time.Now()
		// A GET that the apiserver gave up queueing has waited too.
		if _, err := neighbour.get(ctx, own); err != nil && !errors.Is(err, errLimited) {
			return err
		}
		took = append(took, time.Since(sent).Seconds())
	}
	b.samples.add("all lists, s", name, time.Since(start).Seconds())
	b.samples.add("median GET, s", name, quantile(took[1:], 0.5))
	b.samples.add(slowestGet, name, slices.Max(took))
	b.samples.add(failedLists, name, float64(failed.Load()))
	return nil
}
