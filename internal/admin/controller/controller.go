package controller

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/lease"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
)

// Options are what Run takes from its command.
type Options struct {
	ConfigPath string
	Admin      *install.Administrator
	// Intent has the flags that name the instance and the identity, in place of the Gateway's keys.
	Intent install.Intent
	// AdminListen, if set, serves health and metrics.
	AdminListen string
	// LeaseDuration is how long the others wait for a leader that has died.
	LeaseDuration time.Duration
	// Renew keeps the certificate in upstream.kubeconfig from expiring.
	Renew  bool
	Logger *slog.Logger
}

type controller struct {
	Options
	client  *kube.Client
	metrics *metrics
	current atomic.Pointer[configuration]
	// wake asks the leader for a pass.
	wake chan struct{}
	// waiting says why the controller is not ready, and is nil once it is.
	waiting atomic.Pointer[string]
}

// Run works until ctx ends. It fails at the start where `apply` would refuse.
func Run(ctx context.Context, options Options) error {
	c := &controller{Options: options, client: options.Admin.Client(), metrics: newMetrics(), wake: make(chan struct{}, 1)}
	files, err := c.loadFirst(ctx)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if c.AdminListen != "" {
		group.Go(func() error { return c.serveAdmin(ctx) })
	}
	if c.Renew {
		// Each machine has its own file, so this is not for the leader alone.
		group.Go(func() error { return c.renewCertificate(ctx) })
	}
	group.Go(func() error { c.followFiles(ctx, files); return nil })
	group.Go(func() error { c.standForElection(ctx); return nil })
	return group.Wait()
}

func (c *controller) askForPass() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *controller) standForElection(ctx context.Context) {
	host, _ := os.Hostname() // it only helps a reader of the Lease
	options := lease.Options{
		Namespace: nsmark.ProbeNamespace, Name: "gatehouse-controller-" + c.current.Load().plan.Instance(),
		Duration: c.LeaseDuration, Holder: host + "_", Poll: c.LeaseDuration / 15,
	}
	for ctx.Err() == nil {
		c.waiting.Store(nil)
		c.Logger.Info("standing by to lead", "lease", options.Namespace+"/"+options.Name)
		held, err := lease.Acquire(ctx, c.client, options)
		if err == nil {
			c.lead(ctx, held)
		} else if ctx.Err() == nil {
			c.waiting.Store(new("cannot take part in the election"))
			c.Logger.Error("cannot take part in the election; trying again", "error", c.Admin.Explain(err))
			pause(ctx, 2*time.Second)
		}
	}
}

// lead returns, with nothing left running, when ctx ends or the Lease is in doubt.
func (c *controller) lead(ctx context.Context, held *lease.Held) {
	defer held.Release()
	c.Logger.Info("leading")
	c.metrics.leader.Set(1)
	defer c.metrics.leader.Set(0)
	c.waiting.Store(new("waiting for the first pass"))

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	t := newTerm(ctx, c, &tasks)
	tasks.Go(func() { t.reconcile(ctx) })
	tasks.Go(func() { t.reporter.run(ctx) })
	tasks.Go(func() { t.answerProbes(ctx) })
	tasks.Go(func() { t.fleet.Run(ctx) })
	select {
	case <-ctx.Done():
	case <-held.Lost:
		c.Logger.Warn("no longer leading, since the Lease could not be renewed")
	}
}

// pause reports whether the delay passed before ctx ended.
func pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
