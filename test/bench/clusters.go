package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	clusterCount = 1000

	oneCluster, manyClusters = "1 cluster", "1,000 clusters"
	neverUsed, leftIdle      = "never used", "used, and then idle"

	clusterMemory      = "memory for each cluster, KiB"
	clusterConnections = "connections to the clusters"
	disturbedStreams   = "streams that one more cluster ended"
	inUse              = "in use"
)

// clusters returns that many, c0 and on, each with a tenant that the group t0 is a member of.
func clusters(count int, kubeconfig string) string {
	var documents strings.Builder
	for i := range count {
		fmt.Fprintf(&documents, "---\n{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: c%d}, spec: {kubeconfig: %q}}\n", i, kubeconfig)
		own := tenant(fmt.Sprint("in-c", i), "view", 1_000_000, "t0-0")
		fmt.Fprintf(&documents, "%s  cluster: c%d\n", strings.Replace(own, fmt.Sprint("group: in-c", i), "group: t0", 1), i)
	}
	return documents.String()
}

// fleetRun is a Gatehouse whose clusters are all names for one fast upstream.
type fleetRun struct {
	*bench
	g          *testbed.Gatehouse
	proxy      *running
	fleet      *upstream
	kubeconfig string
}

func (b *bench) startFleet(fleet *upstream, count int) (r *fleetRun, err error) {
	r = &fleetRun{bench: b, fleet: fleet, kubeconfig: b.bed.Dir + "/fleet.kubeconfig"}
	own := b.bed.Cluster.Config(b.bed.Cluster.CA.Client(instance))
	own.Host = fleet.server.URL
	if err := testbed.WriteKubeconfig(r.kubeconfig, own); err != nil {
		return nil, err
	}
	r.g, r.proxy, err = startGatehouse(b.bed, b.upstream, clusters(count, r.kubeconfig))
	if err == nil {
		r.proxy.url += "/clusters/c0"
	}
	return r, err
}

func (b *bench) manyClusters(ctx context.Context) error {
	fleet := startUpstream(b.bed.Cluster.CA)
	defer fleet.server.Close()
	few, err := b.startFleet(fleet, 1)
	if err != nil {
		return err
	}
	defer few.proxy.close()
	many, err := b.startFleet(fleet, clusterCount)
	if err != nil {
		return err
	}
	defer many.proxy.close()

	b.samples.add(clusterConnections, neverUsed, float64(fleet.connections.Load()))
	if err := b.requestCost(ctx, map[string]*running{oneCluster: few.proxy, manyClusters: many.proxy}); err != nil {
		return err
	}
	base, err := few.liveMemory(ctx)
	if err != nil {
		return err
	}
	few.proxy.close()
	note := func(subject string) error {
		live, err := many.liveMemory(ctx)
		b.samples.add(clusterMemory, subject, (live-base)/1024/(clusterCount-1))
		return err
	}
	if err := errors.Join(note(neverUsed), many.addOne(ctx), many.useAll(ctx), note(inUse), many.leaveIdle()); err != nil {
		return err
	}
	b.samples.add(clusterConnections, leftIdle, float64(fleet.connections.Load()))
	return note(leftIdle)
}

// liveMemory is the least heap and stack that is seen while requests keep the collector running.
func (r *fleetRun) liveMemory(ctx context.Context) (float64, error) {
	const collections, maxTurns = 3, 2000
	c, least := r.client(r.proxy), math.MaxFloat64
	collectedAt := map[float64]bool{}
	for range maxTurns {
		heap, heapErr := r.g.Metric("go_memstats_heap_alloc_bytes")
		stacks, stackErr := r.g.Metric("go_memstats_stack_inuse_bytes")
		last, lastErr := r.g.Metric("go_memstats_last_gc_time_seconds")
		least, collectedAt[last] = min(least, heap+stacks), true
		err := errors.Join(heapErr, stackErr, lastErr, c.hammer(ctx, 256))
		if err != nil || len(collectedAt) > collections {
			return least, err
		}
	}
	return 0, errors.New("the collector did not run")
}

// addOne reloads with a further cluster while watches are open in others.
func (r *fleetRun) addOne(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var ended atomic.Int64
	for i := range 20 {
		watch, err := r.in(i).open(ctx, "/api/v1/namespaces/t0-0/configmaps?watch=true") //nolint:bodyclose // cancel ends it
		if err != nil {
			return err
		}
		go func() {
			_, _ = io.Copy(io.Discard, watch.Body)
			ended.Add(1)
		}()
	}
	r.g.Options.Documents = clusters(clusterCount+1, r.kubeconfig)
	if err := errors.Join(r.g.AwaitReload("success", r.g.WriteConfig), r.in(clusterCount).hammer(ctx, 2000)); err != nil {
		return err
	}
	r.samples.add(disturbedStreams, manyClusters, float64(ended.Load()))
	return nil
}

func (r *fleetRun) in(cluster int) *client {
	c := r.client(r.proxy)
	c.url = fmt.Sprint(r.g.URL, "/clusters/c", cluster)
	return c
}

func (r *fleetRun) useAll(ctx context.Context) error {
	var users errgroup.Group
	users.SetLimit(4)
	shared := r.in(0)
	for i := range clusterCount {
		users.Go(func() error {
			c := *shared
			c.url = r.in(i).url
			_, err := c.timed(ctx)
			return err
		})
	}
	return users.Wait()
}

// leaveIdle shortens the wait, and returns once every backend has gone and the connections have had their chance to.
func (r *fleetRun) leaveIdle() error {
	r.g.Options.Spec += "\nworkloadClusters: {idleTimeout: 2s}"
	if err := r.g.AwaitReload("success", r.g.WriteConfig); err != nil {
		return err
	}
	err := testbed.Await(func() error {
		up, err := r.g.Metric("gatehouse_cluster_up")
		if up > 0 {
			return fmt.Errorf("%v clusters are still in use", up)
		}
		return err
	})
	_ = testbed.Await(func() error { // the count is the result
		if r.fleet.connections.Load() > 0 {
			return errors.New("some are open")
		}
		return nil
	})
	return err
}
