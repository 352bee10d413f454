package controller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/controller/fleet"
	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/recent"
	"gatehouse.dev/gatehouse/internal/tenantset"
)

const (
	// A pass follows each change. These intervals are for what time alone changes.
	idleInterval, failingInterval = 5 * time.Second, time.Second
	// namespaceRest is how long a deleted namespace that only a rule names stays
	// away. Karmada, for one, must see it gone before it lets its Cluster go.
	namespaceRest = 2 * time.Minute
)

// term is one stretch of leading. What it remembers only saves work or spaces it out.
type term struct {
	*controller
	cache    *cache
	reporter *reporter
	fleet    *fleet.Fleet
	// working says that the last pass could read all that it needed.
	working atomic.Bool

	summaries recent.Map[*object, *metav1.ObjectMeta]
	// pendingSince is when each pending namespace was first seen, and deletedAt
	// when each terminating one was last seen.
	pendingSince recent.Map[string, time.Time]
	deletedAt    map[string]time.Time
	made         recent.Map[madeKey, madeResources]
	// outages has, by set, for how long its objects have been unreadable.
	outages recent.Map[string, *kube.Outage]

	// plan is for policy, which is assembled with the cluster's namespaces.
	assembled, policy *authz.Policy
	plan              *install.Plan
}

func newTerm(ctx context.Context, c *controller, tasks *sync.WaitGroup) *term {
	return &term{
		controller: c, reporter: newReporter(c), deletedAt: map[string]time.Time{},
		cache: &cache{ctx: ctx, client: c.client, tasks: tasks, changed: c.askForPass, copies: map[install.Selection]*copyOf{}},
		fleet: fleet.New(fleet.Options{Client: c.client, Logger: c.Logger, Reported: c.askForPass, Wrote: c.metrics.wrote}),
	}
}

// definitionsWait is how long the apiserver may take to serve the definitions that a first pass installs.
const definitionsWait = 10 * time.Second

// reconcile makes passes until ctx ends.
func (t *term) reconcile(ctx context.Context) {
	reported, started := "", time.Now()
	for {
		err := t.pass(ctx)
		if ctx.Err() != nil {
			return
		}
		_, someFailed := errors.AsType[install.Failures](err)
		t.working.Store(err == nil || someFailed)
		if t.working.Load() {
			t.waiting.Store(nil)
			t.cache.dropUnused()
		}
		t.metrics.passed(err)
		interval := idleInterval
		switch {
		case err == nil && reported != "":
			reported = ""
			t.Logger.Info("the cluster matches the policy again")
		case err == nil:
		case apierrors.IsNotFound(err) && time.Since(started) < definitionsWait:
		case err.Error() != reported:
			reported = err.Error()
			t.Logger.Error("the cluster does not match the policy; trying again", "error", err)
		}
		if err != nil {
			interval = failingInterval
		}
		select {
		case <-ctx.Done():
			return
		case <-t.wake:
		case <-time.After(interval):
		}
	}
}

func (t *term) pass(ctx context.Context) error {
	cfg := t.current.Load()
	assembly, err := t.assemble(ctx, cfg)
	if err != nil {
		// When the whole apiserver comes back, the sets' objects may follow a moment later.
		t.outages.Turn()
		// The files' own part installs the definitions, which may be what is missing.
		_, filesErr := t.apply(ctx, cfg.plan.Creating(nil))
		if filesErr != nil {
			t.Logger.Debug("could not apply the files alone", "error", filesErr)
		}
		return err
	}
	sets, wrote := t.makeResources(ctx, cfg, assembly)
	if wrote {
		assembly, err = t.assemble(ctx, cfg)
		if err != nil {
			return err
		}
	}

	objects, err := t.cache.Read(ctx, install.AllNamespaces())
	if err != nil {
		return err
	}
	namespaces := t.summarize(objects)
	pending := t.admit(assembly.Policy, namespaces)
	if err := t.replan(cfg, assembly.Policy, namespaces); err != nil {
		return err
	}
	changes, err := t.apply(ctx, t.plan.Creating(t.missing(namespaces)).WithSets(assembly.SetUIDs))
	// Only now is there a namespace for the credentials.
	if system := namespaces[metav1.NamespaceSystem]; system != nil {
		t.fleet.Want(fleet.Wanted{Config: cfg.Config, Clusters: assembly.Clusters, Policy: assembly.Policy, Home: system.UID})
	}
	failures, someFailed := errors.AsType[install.Failures](err)
	if err != nil && !someFailed {
		return err
	}
	result := newResult(t.policy, changes, failures)
	result.workloads = workloads{assembly.Clusters, t.fleet.Reports()}
	failures = append(failures, t.settle(ctx, cfg, pending, result)...)
	t.reporter.report(assembly, sets, result)
	if len(failures) > 0 {
		return failures
	}
	return nil
}

func resourcesOf(kind string) install.Selection {
	return install.Selection{Path: live.Path(kind), Kind: kind}
}

func (t *term) assemble(ctx context.Context, cfg *configuration) (*live.Assembly, error) {
	var objects []*live.Object
	if cfg.Gateway.Spec.Policy.FromCluster {
		for _, kind := range live.Kinds() {
			found, err := t.cache.Read(ctx, resourcesOf(kind))
			if err != nil {
				return nil, err
			}
			for _, o := range found {
				objects = append(objects, o)
			}
		}
	}
	return cfg.assembler.Assemble(objects), nil
}

func (t *term) summarize(objects map[string]*object) cluster.Namespaces {
	defer t.summaries.Turn()
	namespaces := make(cluster.Namespaces, len(objects))
	for _, o := range objects {
		namespace := t.summaries.Get(o, func() *metav1.ObjectMeta { return cluster.Summarize(o) })
		namespaces[namespace.Name] = namespace
		if namespace.DeletionTimestamp != nil {
			t.deletedAt[namespace.Name] = time.Now()
		}
	}
	for name, at := range t.deletedAt {
		if time.Since(at) > namespaceRest {
			delete(t.deletedAt, name)
		}
	}
	return namespaces
}

// replan keeps the plan for as long as the policy stays the same.
func (t *term) replan(cfg *configuration, assembled *authz.Policy, namespaces cluster.Namespaces) error {
	policy := assembled
	if assembled == t.assembled {
		policy = t.policy
	}
	policy = policy.WithNamespaces(namespaces)
	if policy == t.policy {
		return nil
	}
	plan, err := cfg.plan.WithLive(policy)
	if err == nil {
		t.assembled, t.policy, t.plan = assembled, policy, plan
	}
	return err
}

// missing returns the namespaces to create.
func (t *term) missing(namespaces cluster.Namespaces) (names []string) {
	for holding := range t.policy.Holdings() {
		for _, name := range holding.Named {
			if namespaces[name] != nil || holding.Origin.Ending {
				continue
			}
			_, justDeleted := t.deletedAt[name]
			rests := justDeleted && !slices.Contains(holding.Listed, name)
			// The set's object went with it, and so will the tenant.
			heldTheObject := name == tenantset.ParseSource(holding.Origin.Object).Namespace
			if !rests && !heldTheObject {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (t *term) apply(ctx context.Context, plan *install.Plan) ([]install.Change, error) {
	survey, err := plan.Survey(ctx, t.client, t.cache)
	if err != nil {
		return nil, err
	}
	changes, err := survey.Apply(ctx, false)
	for _, change := range changes {
		if isWrite(change) {
			t.noteWrite(change.Action, change.Object)
		}
	}
	return changes, err
}

func isWrite(c install.Change) bool {
	return c.Action != install.Unchanged && c.Action != install.PassedOver && c.Action != install.Waiting
}

func (t *term) noteWrite(action install.Action, description string) {
	t.metrics.wrote(action)
	t.Logger.Info("changed the cluster", "action", action, "object", description)
}
