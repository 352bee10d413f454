package barrier

import (
	"context"
	"errors"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

// whole and partial are one kind of read, with all its namespaces and without one.
var whole, partial = LeftOut{Key: 1}, LeftOut{Key: 1, Digest: 5}

func (p *replica) leaveOut(leftOut LeftOut) {
	if err := p.SetLeftOut(leftOut.Key, leftOut.Digest); err != nil {
		p.rig.Fatal(err)
	}
}

func TestAChangeRefusesOnlyEarlierVersionsOfItsOwnKey(t *testing.T) {
	withRig(t, func(r *rig) {
		only := r.start(1)
		only.hand(LeftOut{}, 100)
		only.SetViews(viewsOf(2))
		only.want(events.GrantsChanged, resume{version: 100})
		only.want("", resume{version: 101})
		only.want("", resume{key: "neighbour", version: 50})
	})
}

func TestAnExpiryIsAChange(t *testing.T) {
	withRig(t, func(r *rig) {
		only, end := r.start(1), time.Now().Add(time.Hour)
		only.SetViews(func(now time.Time) (map[string]uint64, time.Time) {
			if now.Before(end) {
				return map[string]uint64{"team": 1}, end
			}
			return nil, time.Time{}
		})
		only.want("", resume{version: 90})
		r.pass(time.Hour)
		only.want(events.GrantsChanged, resume{version: 90})
	})
}

func TestBarriersOutliveTheirReplica(t *testing.T) {
	for _, end := range []func(*replica){(*replica).crash, func(p *replica) { p.stop() }} {
		withRig(t, func(r *rig) {
			first := r.start(1)
			first.SetViews(viewsOf(2))
			r.pass(time.Second)
			end(first)
			r.revision.Store(200)
			second := r.start(2)
			r.pass(2 * answerTime)
			second.want(events.GrantsChanged, resume{version: 99})
			second.want("", resume{version: 150})
			if records, _ := second.List(r.Context(), prefix); len(records) != 1 {
				r.Errorf("%d records are left, want 1", len(records))
			}
		})
	}
}

func TestTheBarrierIsWhereTheLastReplicaChanged(t *testing.T) {
	for _, follow := range []func(*replica){(*replica).crash, func(p *replica) { p.SetViews(viewsOf(2)) }} {
		withRig(t, func(r *rig) {
			early, late := r.start(1), r.start(1)
			early.SetViews(viewsOf(2))
			r.pass(2 * askEvery)
			r.revision.Store(200)
			early.want(events.ReplicasDisagree, resume{version: 200})
			late.want(events.ReplicasDisagree, resume{version: 200})
			early.want("", resume{key: "neighbour", version: 200})

			follow(late)
			r.pass(3 * answerTime)
			early.want(events.GrantsChanged, resume{version: 200})
			early.want("", resume{version: 201})
		})
	}
}

func TestARecordThatArrivesLateEndsARecentResume(t *testing.T) {
	withRig(t, func(r *rig) {
		unaware, changed := r.start(1), r.start(1)
		ticket := unaware.Open([]string{"team"}, LeftOut{})
		defer ticket.Close()
		err := errors.Join(ticket.Resume(r.Context(), 100, unaware.pods()), ticket.Follow(func(*events.Gone) {}))
		if err != nil {
			r.Fatal(err)
		}
		changed.SetViews(viewsOf(2))
		r.pass(time.Second)
		if got := reasonOf(ticket.Err()); got != events.ReplicasDisagree {
			r.Errorf("the watch got %q", got)
		}
	})
}

func TestAVersionFromAReplicaThatLeftNothingOutIsRefused(t *testing.T) {
	for name, end := range map[string]func(*replica){"it hears later": func(*replica) {}, "it never hears": (*replica).crash} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				aware, unaware := r.start(1), r.start(1)
				r.pass(stateLag / 2)
				aware.leaveOut(partial)
				r.pass(0)
				r.revision.Store(101)
				unaware.hand(whole, 101)
				end(unaware)
				r.pass(3 * answerTime)
				aware.want(events.GrantsChanged, resume{leftOut: partial, version: 101})
			})
		})
	}
}

func TestRefusedWatchesWriteNothingToTheState(t *testing.T) {
	withRig(t, func(r *rig) {
		aware, unaware := r.start(1), r.start(1)
		aware.leaveOut(partial)
		r.pass(time.Second)
		before := r.writeCount()
		for range 100 {
			unaware.want(events.ReplicasDisagree, resume{leftOut: whole, version: 100})
			r.pass(time.Millisecond)
		}
		if writes := r.writeCount() - before; writes != 0 {
			r.Errorf("they caused %d writes", writes)
		}
	})
}

func TestOnlyAProcessThatWasAloneIsTheOnlySender(t *testing.T) {
	withRig(t, func(r *rig) {
		first := r.start(1)
		want := func(only bool, version uint64) {
			r.Helper()
			if first.OnlySender(r.Context(), version, first.pods()) != only {
				r.Errorf("version %d: want %t", version, only)
			}
		}
		want(false, 99)
		want(true, 101)
		second := r.start(1)
		want(false, 101)
		r.revision.Store(200)
		second.stop()
		r.pass(time.Second)
		want(false, 200)
		want(true, 201)
	})
}

func TestAStateThatHangsHoldsUpNoResumeForLong(t *testing.T) {
	withRig(t, func(r *rig) {
		only := r.start(1)
		only.hung.Store(true)
		ctx, cancel := context.WithTimeout(r.Context(), 2*patience)
		defer cancel()
		if only.OnlySender(ctx, 101, only.pods()) || ctx.Err() != nil {
			r.Errorf("it vouched for the version, or waited for its client to leave: %v", ctx.Err())
		}
	})
}

func TestAStoreOfItsOwnIsJudgedByItsOwnVersions(t *testing.T) {
	withRig(t, func(r *rig) {
		only := r.start(1)
		version, failure := uint64(5000), error(nil)
		own := Resource{Name: "example.com/things", Clock: func(context.Context) (uint64, error) { return version, failure }}
		only.SetViews(viewsOf(2))
		only.want(events.GrantsChanged, resume{version: 4999, resource: own})
		only.want("", resume{version: 5001, resource: own})

		r.pass(time.Minute)
		only.SetViews(viewsOf(3))
		version, failure = 6000, errors.New("unavailable")
		only.want(events.GrantsChanged, resume{version: 5001, resource: own})
	})
}
