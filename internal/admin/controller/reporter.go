package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/recent"
)

// reporter writes statuses and Events beside the passes, so that thousands of
// them hold up no tenant.
type reporter struct {
	*controller
	queued chan struct{}
	// eventRate bounds the Events, since tenants can cause some. The log has them all.
	eventRate *rate.Limiter

	// Only the passes use these. told has each resource's status as last queued.
	// Going by that, and not by the stored one, keeps two installations from
	// overwriting each other without end.
	told    recent.Map[types.UID, v1.Status]
	logged  recent.Map[string, bool]
	tenants map[string]corev1.ObjectReference

	mu       sync.Mutex
	statuses map[corev1.ObjectReference]v1.Status
	events   []*corev1.Event
}

func newReporter(c *controller) *reporter {
	return &reporter{controller: c, queued: make(chan struct{}, 1), eventRate: rate.NewLimiter(1, 100), statuses: map[corev1.ObjectReference]v1.Status{}}
}

// report queues what has changed since the last pass.
func (r *reporter) report(assembly *live.Assembly, sets map[string]*setOutcome, result *result) {
	defer r.told.Turn()
	r.tenants = make(map[string]corev1.ObjectReference, len(assembly.Outcomes))
	counts := map[resourceState]int{}
	for _, o := range assembly.Outcomes {
		about := corev1.ObjectReference{APIVersion: document.APIVersion, Kind: o.Kind, Name: o.Name, UID: o.UID}
		was, wasTold := r.told.Last(about.UID)
		if !wasTold {
			was = o.Status
		}
		status, known := statusOf(o, sets[o.Name], result)
		if !known {
			status = was
		}
		if !sameStatus(status, was) {
			r.changeStatus(about, was, &status)
		} else if object := result.written[o.Name]; o.Kind == "Tenant" && object != "" && wasTold {
			r.event(about, corev1.EventTypeNormal, "Mended", "wrote "+object)
		}
		if sameStatus(status, was) {
			status = was
		}
		r.told.Keep(about.UID, status)
		counts[resourceState{o.Kind, meta.IsStatusConditionTrue(status.Conditions, v1.ConditionReady)}]++
		if o.Kind == "Tenant" {
			r.tenants[o.Name] = about
		}
	}
	r.metrics.count(counts, len(result.policy.Everywhere().Tenants()))
	r.metrics.countClusters(result.workloads.byReason())
	r.logSets(sets)
}

func (r *reporter) changeStatus(about corev1.ObjectReference, was v1.Status, status *v1.Status) {
	ready, before := &status.Conditions[0], meta.FindStatusCondition(was.Conditions, v1.ConditionReady)
	ready.LastTransitionTime = metav1.Now()
	if before != nil && before.Status == ready.Status {
		ready.LastTransitionTime = before.LastTransitionTime
	}
	switch {
	case before != nil && before.Reason == ready.Reason && before.Message == ready.Message:
	case ready.Status == metav1.ConditionTrue:
		r.event(about, corev1.EventTypeNormal, ready.Reason, cmp.Or(ready.Message, "it is in force"))
	default:
		r.Logger.Warn("a resource is not ready", "kind", about.Kind, "name", about.Name, "reason", ready.Reason, "message", ready.Message)
		r.event(about, corev1.EventTypeWarning, ready.Reason, ready.Message)
	}
	r.queue(func() { r.statuses[about] = *status })
}

// logSets is the only report for a set in a file.
func (r *reporter) logSets(sets map[string]*setOutcome) {
	defer r.logged.Turn()
	for name, set := range sets {
		if len(set.problems) > 0 {
			text := message(set.problems...)
			r.logged.Get(name+text, func() bool {
				r.Logger.Warn("a set cannot make all its tenants", "set", name, "problems", text)
				return true
			})
		}
	}
}

func (r *reporter) refused(p pendingNamespace) {
	why := "it could not be made ready"
	if p.refusal == nsmark.RefusedAtMax {
		why = "the tenant has its max"
	}
	r.Logger.Warn("deleted a new namespace", "namespace", p.Name, "tenant", p.tenant, "reason", why)
	if about, found := r.tenants[p.tenant]; found {
		r.event(about, corev1.EventTypeWarning, "NamespaceRefused", fmt.Sprintf("deleted the new namespace %s, since %s", p.Name, why))
	}
}

func (r *reporter) event(about corev1.ObjectReference, kind, reason, text string) {
	if !r.eventRate.Allow() {
		return
	}
	now := metav1.Now()
	event := &corev1.Event{
		TypeMeta:       metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta:     metav1.ObjectMeta{GenerateName: strings.ToLower(about.Kind) + "-" + about.Name + "-"},
		InvolvedObject: about, Type: kind, Reason: reason, Message: text,
		Source: corev1.EventSource{Component: "gatehouse-controller"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}
	r.queue(func() { r.events = append(r.events, event) })
}

func (r *reporter) queue(add func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	add()
	select {
	case r.queued <- struct{}{}:
	default:
	}
}

// run writes what is queued, until ctx ends.
func (r *reporter) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.queued:
		}
		r.mu.Lock()
		statuses, events := maps.Clone(r.statuses), slices.Clone(r.events)
		clear(r.statuses)
		r.events = nil
		r.mu.Unlock()

		var group errgroup.Group
		group.SetLimit(4)
		for about, status := range statuses {
			group.Go(func() error { return r.writeStatus(ctx, about, status) })
		}
		for _, event := range events {
			group.Go(func() error { return r.writeEvent(ctx, event) })
		}
		if err := group.Wait(); err != nil && ctx.Err() == nil {
			r.Logger.Warn("could not write a status or an Event", "error", err)
			pause(ctx, 5*time.Second)
		}
	}
}

// writeStatus queues the status again if it fails, unless there is a newer one.
func (r *reporter) writeStatus(ctx context.Context, about corev1.ObjectReference, status v1.Status) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	patch := []operation{{"test", "/metadata/uid", about.UID}, {"add", "/status", status}}
	_, err := kube.Patch[metav1.PartialObjectMetadata](ctx, r.client, live.Path(about.Kind)+"/"+about.Name+"/status", types.JSONPatchType, patch)
	goneOrReplaced := kube.Absent(err) || apierrors.IsInvalid(err)
	if err == nil || goneOrReplaced {
		return nil
	}
	r.queue(func() {
		if _, newer := r.statuses[about]; !newer {
			r.statuses[about] = status
		}
	})
	return err
}

// writeEvent uses the namespace that Kubernetes has for Events about cluster-scoped objects.
func (r *reporter) writeEvent(ctx context.Context, event *corev1.Event) error {
	ctx, cancel := context.WithTimeout(ctx, kube.CallTimeout)
	defer cancel()
	_, err := kube.Create(ctx, r.client, "/api/v1/namespaces/"+metav1.NamespaceDefault+"/events", event)
	return err
}
