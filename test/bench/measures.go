package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	turns = 16
	// floodLimit is the flooding tenant's limit, in requests a second.
	floodLimit = 100
)

type bench struct {
	options
	bed      *testbed.Bed
	upstream *upstream
	samples  samples
}

type measure struct {
	name string
	run  func(context.Context) error
}

func (b *bench) measures() []measure {
	return []measure{
		{"requests", b.together(b.requestCost)}, {"h2load", b.h2loadCost},
		{"list", b.together(b.listCost)}, {"watches", b.oneByOne(b.watchCost)},
		{"tenants", b.manyTenants}, {"clusters", b.manyClusters}, {"merge", b.mergedList}, {"latency", b.latency}, {"fairness", b.fairness},
	}
}

func (b *bench) names() []string {
	if b.alone {
		return append([]string{gatehouse}, b.against...)
	}
	return append(proxyNames(), b.against...)
}

// together starts every proxy afresh, for a measure in which they alternate.
func (b *bench) together(measure func(context.Context, map[string]*running) error) func(context.Context) error {
	return func(ctx context.Context) error {
		proxies := map[string]*running{}
		for _, name := range b.names() {
			r, err := b.start(name)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			defer r.close()
			proxies[name] = r
		}
		return measure(ctx, proxies)
	}
}

// oneByOne is for a measure that leaves too much open for two proxies at once.
func (b *bench) oneByOne(turn func(context.Context, string, *running) error) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, name := range b.names() {
			r, err := b.start(name)
			if err == nil {
				err = turn(ctx, name, r)
				r.close()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	}
}

// alternate gives each proxy many short turns at work, after one to warm up,
// and records its CPU seconds times scale. A shared machine's speed drifts
// within seconds, and short turns spread that evenly.
func (b *bench) alternate(proxies map[string]*running, measure string, scale float64, work func(*client) error) error {
	clients, before := map[string]*client{}, map[string]usage{}
	for turn := range turns + 1 {
		for name, r := range proxies {
			if turn == 0 {
				clients[name] = b.client(r)
			}
			err := work(clients[name])
			if err == nil && turn == 0 {
				before[name], err = r.usage()
			}
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(proxies)) {
		after, err := proxies[name].usage()
		if err != nil {
			return err
		}
		b.samples.add(measure, name, (after.cpu-before[name].cpu).Seconds()*scale)
	}
	return nil
}

func (b *bench) requestCost(ctx context.Context, proxies map[string]*running) error {
	each := b.requests / turns
	return b.alternate(proxies, requestCPU, 1e6/float64(each*turns), func(c *client) error { return c.hammer(ctx, each) })
}

// listCost asks across all namespaces, which Gatehouse narrows to one.
func (b *bench) listCost(ctx context.Context, proxies map[string]*running) error {
	const mebibytes = 1024 / turns
	return b.alternate(proxies, listCPU, 1, func(c *client) error {
		n, err := c.get(ctx, fmt.Sprint("/api/v1/configmaps?mebibytes=", mebibytes))
		if err == nil && n < mebibytes<<20 {
			err = fmt.Errorf("the list has only %d bytes", n)
		}
		return err
	})
}

// watchCost opens the watches a hundred to a connection, as so many controllers would.
func (b *bench) watchCost(ctx context.Context, name string, r *running) error {
	if err := testbed.Await(func() error {
		if open := b.upstream.connections.Load(); open > 2 {
			return fmt.Errorf("%d upstream connections of the last turn are still open", open)
		}
		return nil
	}); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := b.client(r)
	cost, err := r.cost(func() error {
		for i := range b.watches {
			if i%100 == 0 {
				c.transport = b.bed.CA.Transport()
			}
			if _, err := c.open(ctx, "/api/v1/namespaces/t0-0/configmaps?watch=true"); err != nil { //nolint:bodyclose // cancel ends it
				return err
			}
		}
		return nil
	})
	b.samples.add(watchMemory, name, cost.resident/1024/float64(b.watches))
	b.samples.add(watchConnections, name, float64(b.upstream.connections.Load()))
	return err
}

func (b *bench) manyTenants(ctx context.Context) error {
	_, few, err := startGatehouse(b.bed, b.upstream, tenants(5, 1))
	if err != nil {
		return err
	}
	defer few.close()
	g, many, err := startGatehouse(b.bed, b.upstream, tenants(5000, 1))
	if err != nil {
		return err
	}
	defer many.close()
	if err := b.requestCost(ctx, map[string]*running{"5 tenants": few, "5000 tenants": many}); err != nil {
		return err
	}
	g.Options.Documents = tenants(5001, 1)
	var start time.Time
	err = g.AwaitReload("success", func() error {
		err := g.WriteConfig()
		start = time.Now()
		return errors.Join(err, g.Signal(syscall.SIGHUP))
	})
	b.samples.add(reloadTime, "5000 tenants", time.Since(start).Seconds())
	return err
}

func (b *bench) mergedList(ctx context.Context) error {
	_, r, err := startGatehouse(b.bed, b.upstream, tenants(1, 20))
	if err != nil {
		return err
	}
	defer r.close()
	cost, err := r.cost(func() error {
		n, err := b.client(r).get(ctx, "/api/v1/configmaps?mebibytes=10")
		if err == nil && n < 195<<20 {
			err = fmt.Errorf("the merged list has only %d bytes", n)
		}
		return err
	})
	b.samples.add(mergeMemory, gatehouse, cost.peak/(1<<20))
	return err
}

// beforeAPIServer starts Gatehouse before the real apiserver, with the small
// object in place for the tenants t0 and flood, and for the user direct.
func (b *bench) beforeAPIServer(ctx context.Context) (*running, error) {
	_, r, err := startGatehouse(b.bed, nil, tenants(1, 1)+tenant("flood", "view", floodLimit, "t0-0"))
	if err != nil {
		return nil, err
	}
	admin, named := b.bed.Cluster.Client, metav1.ObjectMeta{Name: "x"}
	_, err = admin.CoreV1().ConfigMaps("t0-0").Create(ctx, &corev1.ConfigMap{ObjectMeta: named, Data: map[string]string{"text": string(b.upstream.object[:1600])}}, metav1.CreateOptions{})
	if err == nil {
		_, err = admin.RbacV1().RoleBindings("t0-0").Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: named, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "direct"}},
		}, metav1.CreateOptions{})
	}
	if err == nil || apierrors.IsAlreadyExists(err) {
		err = b.bed.Cluster.SyncRBAC()
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

func (b *bench) directClient() *client {
	cluster := b.bed.Cluster
	return &client{cluster.CA.Transport(cluster.CA.Client("direct").TLS), cluster.APIServer.URL, http.Header{"Accept": {"application/json"}}}
}

// latency alternates single requests, so that both ways meet the same apiserver.
func (b *bench) latency(ctx context.Context) error {
	r, err := b.beforeAPIServer(ctx)
	if err != nil {
		return err
	}
	defer r.close()
	cluster := b.bed.Cluster
	ways := map[string]*client{
		gatehouse: b.client(r),
		direct:    b.directClient(),
		// This shows how much of the difference is the apiserver's own work.
		impersonating: {cluster.CA.Transport(cluster.CA.Client(instance).TLS), cluster.APIServer.URL, http.Header{
			"Accept": {"application/json"}, "Impersonate-User": {"gatehouse:tenant:t0"},
			"Impersonate-Group": {"gatehouse:tenant:t0:view", "gatehouse:profile:view"}, "Impersonate-Extra-Gatehouse.dev%2fuser": {"corp:alice"},
		}},
	}
	took := map[string][]float64{}
	for range 2000 {
		for name, c := range ways {
			one, err := c.timed(ctx)
			if err != nil {
				return err
			}
			took[name] = append(took[name], one.Seconds()*1e3)
		}
	}
	for name := range ways {
		b.samples.add(getLatency, name, quantile(took[name], 0.5))
	}
	return nil
}

func (b *bench) fairness(ctx context.Context) error {
	r, err := b.beforeAPIServer(ctx)
	if err != nil {
		return err
	}
	defer r.close()
	const duration = 6 * time.Second
	neighbour := b.client(r)
	flooder := &client{b.bed.CA.Transport(), r.url, bearer(b.bed.Provider.Token("mallory", "flood"))}
	// A client that bypasses Gatehouse shows what the flood does to the core
	// that the load shares with the apiserver.
	control := b.directClient()
	observe := func(name string) error {
		var bypassing errgroup.Group
		var bypassed []float64
		bypassing.Go(func() (err error) {
			bypassed, _, err = control.paced(ctx, 50, duration)
			return err
		})
		served, limited, err := neighbour.paced(ctx, 100, duration)
		err = errors.Join(err, bypassing.Wait())
		if limited > 0 {
			return fmt.Errorf("%d of the neighbour's requests got %d", limited, http.StatusTooManyRequests)
		}
		b.samples.add(neighbourP99, name, quantile(served, 0.99)*1e3)
		b.samples.add(controlP99, name, quantile(bypassed, 0.99)*1e3)
		return err
	}
	if err := errors.Join(neighbour.hammer(ctx, 200), flooder.ping(), control.ping(), observe(quiet)); err != nil {
		return err
	}
	var both errgroup.Group
	// The flood starts with a burst that its limit allows, so the two phases differ.
	both.Go(func() error { return errors.Join(observe(floodStarting), observe(flooded)) })
	both.Go(func() error {
		_, limited, err := flooder.paced(ctx, 10*floodLimit, 2*duration)
		if err == nil && limited == 0 {
			err = errors.New("the flood was never limited")
		}
		return err
	})
	return both.Wait()
}
