package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The sources of a feed: with sharedWatches, and without.
const (
	sharedSource     = "shared"
	namespacesSource = "namespaces"
)

const allConfigMaps = "/api/v1/configmaps"

// feedMeasures depend on all that the apiserver holds, so each gets a cluster
// of its own, fills it once, and then runs its rounds.
func (b *bench) feedMeasures() []measure {
	return []measure{
		{"watchers", b.watchers}, {"memory", b.informerMemory}, {"neighbour", b.neighbourDuringLists},
		{"start", b.informerStart}, {"restart", b.rollingRestart}, {"live", b.liveTenants},
	}
}

func (b *bench) sources() []string {
	if b.source != "" {
		return []string{b.source}
	}
	return []string{sharedSource, namespacesSource}
}

// installation is a Gatehouse before the real apiserver, with its RBAC applied,
// which a measure starts afresh as often as it needs.
type installation struct {
	*testbed.Gatehouse
	bed *testbed.Bed
}

// install returns one of an instance's replicas. Each source has an instance of its own.
func (b *bench) install(source, documents string) (*installation, error) {
	name := instance + "-" + source
	spec := fmt.Sprintf("state: {dir: null, namespace: %s}\n", name)
	if source == sharedSource {
		spec += "upstream: {sharedWatches: {clusterRole: view}}\n"
	}
	g, err := b.bed.NewGatehouse(testbed.GatehouseOptions{Documents: documents, Instance: name, Spec: spec})
	if err != nil {
		return nil, err
	}
	return &installation{g, b.bed}, g.Apply()
}

// installEach returns an installation for each source.
func (b *bench) installEach(documents string) (map[string]*installation, error) {
	installations := map[string]*installation{}
	for _, source := range b.sources() {
		i, err := b.install(source, documents)
		if err != nil {
			return nil, err
		}
		installations[source] = i
	}
	return installations, nil
}

func (i *installation) start() error { return i.StartCommand(pinned(i.Serve())) }

// during runs work against a fresh process.
func (i *installation) during(work func() error) error {
	defer i.Close()
	if err := i.start(); err != nil {
		return err
	}
	return work()
}

// member returns the nth member of a tenant, on a connection of its own.
func (i *installation) member(tenant string, n int) *client {
	return &client{i.bed.CA.Transport(), i.URL, bearer(i.bed.Provider.Token(fmt.Sprint("user-", n), tenant))}
}

// startInformers starts that many members of t0 against a host:port. The caller stops them.
func (i *installation) startInformers(addr string, count int, streaming bool) (informers, error) {
	var started informers
	for n := range count {
		config := i.Config(i.bed.Provider.Token(fmt.Sprint("user-", n), "t0"))
		config.Host = "https://" + addr
		informer, err := testbed.StartInformer(config, "configmaps", streaming)
		if err != nil {
			started.stop()
			return nil, err
		}
		started = append(started, informer)
	}
	return started, nil
}

type informers []*testbed.Informer

func (all informers) stop() {
	for _, informer := range all {
		informer.Stop()
	}
}

func (all informers) await(want testbed.Versions) error {
	for _, informer := range all {
		if err := testbed.Await(func() error { return informer.Holds(want) }); err != nil {
			return fmt.Errorf("%.500s", err.Error())
		}
	}
	return nil
}

func (all informers) lists() (sum int) {
	for _, informer := range all {
		sum += informer.Lists()
	}
	return sum
}

// configMap returns one with that many bytes of random text.
func configMap(namespace, name string, size int) *corev1.ConfigMap {
	var text []byte
	for len(text) < size {
		text = append(text, rand.Text()...)
	}
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Data: map[string]string{"text": string(text[:size])}}
}

// fill creates ConfigMaps, c0 and on, in each of a tenant's first namespaces.
func (b *bench) fill(ctx context.Context, tenant string, namespaces, each, size int) (testbed.Versions, error) {
	var mu sync.Mutex
	versions := testbed.Versions{}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for i := range namespaces * each {
		group.Go(func() error {
			object := configMap(fmt.Sprint(tenant, "-", i/each), fmt.Sprint("c", i%each), size)
			created, err := b.bed.Cluster.Client.CoreV1().ConfigMaps(object.Namespace).Create(ctx, object, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			mu.Lock()
			defer mu.Unlock()
			return versions.Note(created)
		})
	}
	return versions, group.Wait()
}

// rewrite gives the ConfigMap c0 in the nth namespace of t0 new text, and notes its version.
func (b *bench) rewrite(ctx context.Context, n, size int, versions testbed.Versions) error {
	object := configMap(fmt.Sprint("t0-", n), "c0", size)
	updated, err := b.bed.Cluster.Client.CoreV1().ConfigMaps(object.Namespace).Update(ctx, object, metav1.UpdateOptions{})
	if err != nil {
		return err
	}
	return versions.Note(updated)
}

// eachRound runs one round after another, until one fails.
func (b *bench) eachRound(ctx context.Context, round func() error) error {
	for range b.rounds {
		if err := errors.Join(round(), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}
