package main

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	relists = "relists"

	empty   = "nothing elsewhere"
	crowded = "20,000 objects elsewhere"

	// startsPerRound lets a median pass over the apiserver's garbage collections.
	startsPerRound = 3
)

func startCPU(source string) string { return "the apiserver's CPU with the source " + source + ", s" }

// informerStart starts an informer over 100 empty namespaces, before and after
// another tenant has filled its own.
func (b *bench) informerStart(ctx context.Context) error {
	installations, err := b.installEach(tenants(2, watchedNamespaces))
	if err != nil {
		return err
	}
	measure := func(elsewhere string) error {
		return b.eachRound(ctx, func() (err error) {
			for range startsPerRound {
				for _, source := range b.sources() {
					i := installations[source]
					err = errors.Join(err, i.during(func() error { return b.oneStart(ctx, i, startCPU(source), elsewhere) }))
				}
			}
			return err
		})
	}
	if err := measure(empty); err != nil {
		return err
	}
	if _, err := b.fill(ctx, "t1", watchedNamespaces, 20_000/watchedNamespaces, watchedBytes); err != nil {
		return err
	}
	return measure(crowded)
}

// oneStart lasts until the informer has had an event, so that its watch is paid for too.
func (b *bench) oneStart(ctx context.Context, i *installation, measure, elsewhere string) error {
	var started informers
	defer func() { started.stop() }()
	cpu, err := cpuDuring([]process{process(b.bed.Cluster.APIServer.PID())}, func() (err error) {
		started, err = i.startInformers(i.Addr, 1, true)
		if err != nil {
			return err
		}
		if err := started.await(testbed.Versions{}); err != nil {
			return err
		}
		first, err := b.fill(ctx, "t0", 1, 1, watchedBytes)
		if err != nil {
			return err
		}
		return started.await(first)
	})
	if err != nil {
		return err
	}
	b.samples.add(measure, elsewhere, cpu[0].Seconds())
	return b.bed.Cluster.Client.CoreV1().ConfigMaps("t0-0").Delete(ctx, "c0", metav1.DeleteOptions{})
}

// rollingRestart replaces both replicas behind a TCP balancer. Before each goes,
// the last thing that the informers have had is an event.
func (b *bench) rollingRestart(ctx context.Context) error {
	pairs := map[string][]*installation{}
	for range 2 {
		installations, err := b.installEach(tenants(1, largeNamespaces))
		if err != nil {
			return err
		}
		for source, i := range installations {
			pairs[source] = append(pairs[source], i)
		}
	}
	objects, err := b.fill(ctx, "t0", largeNamespaces, largeEach, watchedBytes)
	if err != nil {
		return err
	}
	return b.eachRound(ctx, func() (err error) {
		for _, source := range b.sources() {
			first, second := pairs[source][0], pairs[source][1]
			err = errors.Join(err, first.during(func() error {
				return second.during(func() error { return b.replaceBoth(ctx, source, first, second, objects) })
			}))
		}
		return err
	})
}

func (b *bench) replaceBoth(ctx context.Context, source string, first, second *installation, objects testbed.Versions) error {
	balancer, err := testbed.StartTCPRelay(first.Addr, second.Addr)
	if err != nil {
		return err
	}
	defer balancer.Close()
	started, err := first.startInformers(balancer.Addr, informerCount, true)
	if err != nil {
		return err
	}
	defer started.stop()
	if err := started.await(objects); err != nil {
		return err
	}
	sendEvents := func() error {
		for n := range largeNamespaces {
			if err := b.rewrite(ctx, n, watchedBytes, objects); err != nil {
				return err
			}
		}
		return started.await(objects)
	}
	if err := sendEvents(); err != nil {
		return err
	}
	before := started.lists()
	for _, turn := range []struct{ leaving, staying *installation }{{first, second}, {second, first}} {
		balancer.Retarget(turn.staying.Addr)
		if err := turn.leaving.Stop(); err != nil {
			return fmt.Errorf("stop a replica: %w", err)
		}
		if err := errors.Join(sendEvents(), turn.leaving.start()); err != nil {
			return err
		}
	}
	b.samples.add(relists, source, float64(started.lists()-before))
	return nil
}
