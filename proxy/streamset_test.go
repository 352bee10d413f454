package proxy

import (
	"slices"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/authz"
)

// publish puts tenants in force, and tells neither a sweep nor the barriers.
func (r *rig) publish(tenants ...authz.Tenant) {
	settings := r.proxy.publisher.snapshot().Settings
	var err error
	settings.Policy, err = authz.Compile(authz.Documents{Tenants: tenants})
	if err != nil {
		r.Fatal(err)
	}
	r.proxy.publisher.current.Store(r.proxy.publisher.join(settings))
}

func TestAChangeJudgesAgainOnlyTheWatchesThatItCanAffect(t *testing.T) {
	a, b := tenant("a", "alice"), tenant("b", "bob")
	wider := tenant("b", "bob")
	wider.Spec.Namespaces = []string{"b", "c"}
	for name, c := range map[string]struct {
		change func(*rig)
		want   string
	}{
		"nothing":            {func(r *rig) { r.publish(a, b) }, "alice log"},
		"a stranger joins":   {func(r *rig) { r.publish(a, b, tenant("c", "carol")) }, "alice log"},
		"a tenant changes":   {func(r *rig) { r.publish(a, wider) }, "alice log, bob watch"},
		"a tenant goes":      {func(r *rig) { r.publish(a) }, "alice log, bob watch"},
		"a caller joins one": {func(r *rig) { r.publish(a, b, tenant("c", "alice")) }, "alice log, alice watch"},
		"a revocation":       {func(r *rig) { r.locked(func() { r.revoked = "bob" }) }, "alice log, bob watch"},
	} {
		withRig(t, func(r *rig) {
			r.answer = idle
			r.get("alice", followLog)
			r.get("alice", watchPods)
			r.get("bob", neighboursPods+"?watch=1")
			c.change(r)
			var got []string
			for _, s := range r.proxy.affectedStreams() {
				got = append(got, s.caller.User+" "+s.kind())
			}
			slices.Sort(got)
			if strings.Join(got, ", ") != c.want {
				r.Errorf("%s: got %q, want %s", name, got, c.want)
			}
		})
	}
}

func TestAWatchEndsWithAGrantThatCameAndWentBetweenTwoSweeps(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = idle
		r.publish(tenant("a", "alice"), tenant("b", "bob"), tenant("c", "alice"))
		watch := r.get("alice", "/api/v1/namespaces/c/pods?watch=1")
		if !watch.open() {
			r.Fatalf("got %d %s", watch.Code, watch.Body)
		}
		r.configure(tenant("a", "alice"), tenant("b", "bob"))
		if watch.open() {
			r.Error("the watch is still open")
		}
	})
}

func TestAWatchThatAChangePassedOverStillEndsOnTime(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = idle
		brief := tenant("a", "alice")
		brief.Spec.Members[0].Expires = time.Now().Add(time.Second)
		r.configure(brief, tenant("b", "bob"))
		watch := r.get("alice", watchPods)
		r.configure(brief)
		if !watch.open() {
			r.Fatal("a change to another tenant ended the watch")
		}
		advance(time.Second)
		if watch.open() {
			r.Error("the watch outlived its membership")
		}
	})
}

func TestABarrierDoesNotWaitForALateTimerToEndAWatch(t *testing.T) {
	withRig(t, func(r *rig) {
		r.answer = idle
		brief := tenant("a", "alice")
		brief.Spec.Members[0].Expires = time.Now().Add(time.Second)
		r.configure(brief)
		watch := r.get("alice", watchPods)
		r.proxy.streams.list()[0].timer.Stop()
		advance(time.Second)
		r.proxy.endOutdatedWatches(r.proxy.backend)
		if watch.open() {
			r.Error("the watch outlived its membership")
		}
	})
}
