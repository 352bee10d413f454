package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	watchersCPU     = "CPU less that of the writes, s"
	upstreamWatches = "upstream watches"

	watcherCount      = 100
	watchedNamespaces = 100
	watchedEvents     = 600
	// With its metadata, such a ConfigMap makes an event of 1.5 KB.
	watchedBytes = 1100
)

// watchers compares what 100 watchers of one tenant cost Gatehouse and the
// apiserver together with what 100 cluster-wide watches cost the apiserver.
func (b *bench) watchers(ctx context.Context) error {
	installations, err := b.installEach(tenants(1, watchedNamespaces))
	if err != nil {
		return err
	}
	if _, err := b.fill(ctx, "t0", watchedNamespaces, 1, watchedBytes); err != nil {
		return err
	}
	if err := b.letDirectViewAll(ctx); err != nil {
		return err
	}
	apiserver := process(b.bed.Cluster.APIServer.PID())
	if _, err := b.watchAndWrite(ctx, nil, apiserver); err != nil { // to warm up
		return err
	}
	return b.eachRound(ctx, func() error {
		writes, err := b.watchAndWrite(ctx, nil, apiserver)
		if err != nil {
			return err
		}
		b.samples.add("CPU, s", "the writes alone", writes.cpu[0].Seconds())
		measure := func(name string, watcher func(n int) *client, processes ...process) error {
			var clients []*client
			for n := range watcherCount {
				clients = append(clients, watcher(n))
			}
			cost, err := b.watchAndWrite(ctx, clients, processes...)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			total := cost.cpu[0] - writes.cpu[0]
			if name != direct {
				b.samples.add("CPU of Gatehouse alone, s", name, cost.cpu[1].Seconds())
				total += cost.cpu[1]
			}
			b.samples.add(watchersCPU, name, total.Seconds())
			b.samples.add(upstreamWatches, name, cost.watches-writes.watches)
			return nil
		}
		err = measure(direct, func(int) *client { return b.directClient() }, apiserver)
		if err := errors.Join(err, b.awaitUpstreamWatches(writes.watches)); err != nil {
			return err
		}
		for _, source := range b.sources() {
			i := installations[source]
			err := i.during(func() error {
				return measure(source, func(n int) *client { return i.member("t0", n) }, apiserver, process(i.PID()))
			})
			if err := errors.Join(err, b.awaitUpstreamWatches(writes.watches)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *bench) letDirectViewAll(ctx context.Context) error {
	_, err := b.bed.Cluster.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: direct},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: direct}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return b.bed.Cluster.SyncRBAC()
}

type watchersCost struct {
	// cpu has each process's, in the order in which they were given.
	cpu []time.Duration
	// watches counts the apiserver's watches of ConfigMaps, its own included.
	watches float64
}

// watchAndWrite measures from the first watch's opening until every client has
// every event. The clients have connected and listed before that.
func (b *bench) watchAndWrite(ctx context.Context, clients []*client, processes ...process) (cost watchersCost, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	// Any other write keeps the lists' version apart from that of the last event.
	if err := b.bed.Cluster.SyncRBAC(); err != nil {
		return cost, err
	}
	var versions []string
	for _, c := range clients {
		defer c.transport.CloseIdleConnections()
		version, err := c.listVersion(ctx)
		if err != nil {
			return cost, err
		}
		versions = append(versions, version)
	}

	var err error
	cost.cpu, err = cpuDuring(processes, func() error {
		var readers errgroup.Group
		for n, c := range clients {
			response, err := c.open(ctx, allConfigMaps+"?watch=true&allowWatchBookmarks=true&resourceVersion="+versions[n])
			if err != nil {
				return err
			}
			readers.Go(func() error { return readUpdates(response.Body, watchedEvents) })
		}
		for n := range watchedEvents {
			if err := b.rewrite(ctx, n%watchedNamespaces, watchedBytes, testbed.Versions{}); err != nil {
				return err
			}
		}
		return readers.Wait()
	})
	if err != nil {
		return cost, err
	}
	cost.watches, err = b.openUpstreamWatches()
	return cost, err
}

func (c *client) listVersion(ctx context.Context) (string, error) {
	response, err := c.open(ctx, allConfigMaps+"?limit=1")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var list metav1.List
	err = json.NewDecoder(response.Body).Decode(&list)
	return list.ResourceVersion, err
}

// readUpdates counts lines, because decoding 60,000 events would take the apiserver's core.
func readUpdates(events io.Reader, count int) error {
	lines := bufio.NewScanner(events)
	for count > 0 && lines.Scan() {
		switch line := lines.Bytes(); {
		case bytes.HasPrefix(line, []byte(`{"type":"MODIFIED"`)):
			count--
		case !bytes.HasPrefix(line, []byte(`{"type":"BOOKMARK"`)):
			return fmt.Errorf("a watcher got %.300s", line)
		}
	}
	if count > 0 {
		return errors.Join(fmt.Errorf("a watch ended %d events early", count), lines.Err())
	}
	return nil
}

func (b *bench) openUpstreamWatches() (float64, error) {
	return b.bed.Cluster.APIServer.Metric("apiserver_longrunning_requests", "resource", "configmaps", "verb", "WATCH")
}

// awaitUpstreamWatches keeps the closing of one turn's watches out of the next turn's cost.
func (b *bench) awaitUpstreamWatches(most float64) error {
	return testbed.Await(func() error {
		open, err := b.openUpstreamWatches()
		if err == nil && open > most {
			return fmt.Errorf("%.0f watches of the last turn are still open", open-most)
		}
		return err
	})
}
