package access

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/approvals"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// replica is a desk, and what it has published.
type replica struct {
	*Desk
	t *testing.T

	mu      sync.Mutex
	policy  *authz.Policy
	inForce []authz.Approval
}

func onRequest(group, approvers string, longest time.Duration) authz.Member {
	terms := &authz.OnRequest{MaxDuration: longest, Approvers: []authz.Approver{{Source: "corp", Group: approvers}, {Source: "other", Group: approvers}}}
	return authz.Member{Source: "corp", Group: group, Profile: "admin", OnRequest: terms}
}

func newReplica(t *testing.T, store state.Store, members ...authz.Member) *replica {
	r := &replica{t: t}
	spec := &config.GatewaySpec{AccessRequests: config.AccessRequests{ExpireAfter: time.Hour}}
	r.Desk = New(Options{
		Store: store, Logger: slog.New(slog.DiscardHandler), Revoked: func(*authn.Identity) bool { return false },
		Current: func() (*authz.Policy, *config.GatewaySpec) {
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.policy, spec
		},
		Publish: func(inForce []authz.Approval) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.inForce = inForce
		},
	})
	r.setMembers(members...)
	return r
}

func (r *replica) setMembers(members ...authz.Member) {
	tenant := authz.Tenant{Metadata: authz.Metadata{Name: "prod"}, Spec: authz.TenantSpec{Namespaces: []string{"prod"}, Members: members}}
	tenant.Origin.UID = "a resource's"
	r.mu.Lock()
	r.policy = authtest.Must(authz.Compile(authz.Documents{Tenants: []authz.Tenant{tenant}}))
	r.mu.Unlock()
	r.Recheck()
}

func (r *replica) admits(c Caller) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.policy.WithApprovals(r.inForce).Memberships(c.Identity, time.Now())) > 0
}

func (r *replica) ask(c Caller, duration time.Duration) (protocol.AccessAction, error) {
	made, err := r.Request(r.t.Context(), c, protocol.AccessAsk{Tenant: "prod", Profile: "admin", Seconds: int64(duration / time.Second), Reason: "why"})
	return protocol.AccessAction{ID: made.ID}, err
}

func (r *replica) approved(c Caller) protocol.AccessAction {
	action := authtest.Must(r.ask(c, time.Hour))
	authtest.Must(r.Approve(r.t.Context(), corp("lena", "leads"), action))
	return action
}

func corp(user string, groups ...string) Caller {
	return Caller{Identity: &authn.Identity{Source: "corp", User: user, Groups: groups}}
}

func newStore(t *testing.T) state.Store { return authtest.Must(state.OpenDir(t.TempDir())) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want %q", err, text)
	}
}

func TestAnApproverOpensOnlyItsOwnMembersWithinTheirTerms(t *testing.T) {
	r := newReplica(t, newStore(t), onRequest("oncall", "leads", 4*time.Hour), onRequest("oncall", "peers", time.Minute), onRequest("dba", "dba-leads", 4*time.Hour))
	action := authtest.Must(r.ask(corp("alice", "oncall", "dba"), time.Hour))
	_, err := r.Approve(t.Context(), corp("paul", "peers"), action)
	wantError(t, err, "has no request")
	authtest.Must(r.Approve(t.Context(), corp("dora", "dba-leads"), action))
	if !r.admits(corp("alice", "dba")) || r.admits(corp("alice", "oncall")) {
		t.Error("the approval must open the member of its approver, and no other")
	}
}

func TestNobodyApprovesByAStaleTenantAndNoApprovalEnds(t *testing.T) {
	r, alice := newReplica(t, newStore(t), onRequest("oncall", "leads", time.Hour)), corp("alice", "oncall")
	r.approved(alice)
	waiting := authtest.Must(r.ask(corp("bob", "oncall"), time.Hour))
	r.policy = r.policy.WithStaleResources(true)
	r.Recheck()
	_, err := r.Approve(t.Context(), corp("lena", "leads"), waiting)
	wantError(t, err, "cannot tell who may approve")
	r.policy = r.policy.WithStaleResources(false)
	if !r.admits(alice) {
		t.Error("the outage has ended an approval")
	}
}

func TestAnApprovalDoesNotPassToAMemberThatDiffersOnlyInItsTerms(t *testing.T) {
	alice, byLeads := corp("alice", "oncall"), onRequest("oncall", "leads", 4*time.Hour)
	bySelf := func(longest time.Duration) authz.Member {
		return authz.Member{Source: "corp", Group: "oncall", Profile: "admin", OnRequest: &authz.OnRequest{MaxDuration: longest, SelfApprove: true}}
	}
	for name, c := range map[string]struct {
		approver Caller
		later    []authz.Member
		lasts    bool
	}{
		"its member is removed":       {alice, []authz.Member{byLeads}, false},
		"its member allows less":      {alice, []authz.Member{bySelf(time.Minute), byLeads}, false},
		"its member allows more":      {alice, []authz.Member{bySelf(2 * time.Hour), byLeads}, true},
		"the other is removed":        {alice, []authz.Member{bySelf(time.Hour)}, true},
		"a lead's, without the other": {corp("lena", "leads"), []authz.Member{byLeads}, true},
	} {
		r := newReplica(t, newStore(t), bySelf(time.Hour), byLeads)
		authtest.Must(r.Approve(t.Context(), c.approver, authtest.Must(r.ask(alice, time.Hour))))
		if !r.admits(alice) {
			t.Errorf("%s: the approval opened nothing", name)
		}
		r.setMembers(c.later...)
		if r.admits(alice) != c.lasts {
			t.Errorf("%s: the approval counts: %v", name, !c.lasts)
		}
	}
}

// hangingUp is a store whose caller leaves just as a record has been stored.
type hangingUp struct {
	state.Store
	hangUp context.CancelFunc
}

func (s *hangingUp) Create(ctx context.Context, key string, value []byte) error {
	err := s.Store.Create(ctx, key, value)
	if err != nil || !strings.HasPrefix(key, "access/") {
		return err
	}
	s.hangUp()
	return ctx.Err()
}

func TestACallerCannotHideAnApprovalByHangingUp(t *testing.T) {
	store := &hangingUp{Store: newStore(t)}
	r := newReplica(t, store, onRequest("oncall", "leads", time.Hour))
	_, spec := r.Current()
	spec.AccessRequests.Webhook = &config.Webhook{}
	untilStored := func() (ctx context.Context) {
		ctx, store.hangUp = context.WithCancel(t.Context())
		return ctx
	}
	_, _ = r.Request(untilStored(), corp("alice", "oncall"), protocol.AccessAsk{Tenant: "prod", Profile: "admin", Seconds: 60, Reason: "why"})
	for id := range authtest.Must(approvals.List(t.Context(), store)) {
		_, _ = r.Approve(untilStored(), corp("lena", "leads"), protocol.AccessAction{ID: id})
	}
	if told := len(r.webhook.queued); told != 2 {
		t.Errorf("the webhook is told of %d of the 2 steps", told)
	}
	for _, record := range authtest.Must(store.List(t.Context(), "changes/")) {
		if strings.Contains(string(record), "canceled") {
			t.Errorf("a step that took effect is recorded as failed: %s", record)
		}
	}
}

// slowToList takes a second for each listing, which has what was stored when it began.
type slowToList struct {
	state.Store
	listings atomic.Int64
}

func (s *slowToList) List(ctx context.Context, prefix string) (map[string][]byte, error) {
	s.listings.Add(1)
	defer time.Sleep(time.Second)
	return s.Store.List(ctx, prefix)
}

func TestCallsShareAListingThatBeginsAfterThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		member, alice, shared := onRequest("oncall", "leads", time.Hour), corp("alice", "oncall"), newStore(t)
		store := &slowToList{Store: shared}
		r, other := newReplica(t, store, member), newReplica(t, shared, member)
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { _, _ = r.List(t.Context(), corp("eve"), "") })
		}
		synctest.Wait()
		authtest.Must(other.ask(alice, time.Hour))
		if seen := authtest.Must(r.List(t.Context(), alice, "")); len(seen.Requests) != 1 {
			t.Errorf("the list has %d requests, want the one made before it", len(seen.Requests))
		}
		calls.Wait()
		if listings := store.listings.Load(); listings > 2 {
			t.Errorf("the state was listed %d times", listings)
		}
	})
}

func TestACallerAtItsBoundHoldsUpNobodyElsesRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, eve := newReplica(t, &slowToList{Store: newStore(t)}, onRequest("oncall", "leads", time.Hour)), corp("eve", "oncall")
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { _, _ = r.ask(eve, time.Hour) })
		}
		synctest.Wait()
		asked := time.Now()
		authtest.Must(r.ask(corp("alice", "oncall"), time.Hour))
		if waited := time.Since(asked); waited > 2*time.Second {
			t.Errorf("the request waited for %s", waited)
		}
		calls.Wait()
		if made := authtest.Must(r.List(t.Context(), eve, "")); len(made.Requests) != maxPendingPerCaller {
			t.Errorf("calls at once made %d requests", len(made.Requests))
		}
	})
}

func TestARequesterIsKnownByAnAddressThatItLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		sightings := credentials.NewSightings(store, slog.New(slog.DiscardHandler))
		go sightings.Run(t.Context())
		sightings.Note(&authn.Identity{Source: "corp", User: "u-17", Email: "alice@example.com"})
		time.Sleep(time.Minute)
		r := newReplica(t, store, onRequest("oncall", "leads", time.Hour))
		action := authtest.Must(r.ask(corp("u-17", "oncall"), time.Hour))
		_, err := r.Approve(t.Context(), Caller{Identity: &authn.Identity{Source: "other", User: "Alice@example.com", Groups: []string{"leads"}}}, action)
		wantError(t, err, "its own")
	})
}

func TestRequestsAreBoundedExpireAndAreCollected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		r, alice := newReplica(t, store, onRequest("oncall", "leads", time.Hour)), corp("alice", "oncall")
		for range maxDailyPerCaller / maxPendingPerCaller {
			for range maxPendingPerCaller {
				authtest.Must(r.ask(alice, time.Hour))
			}
			_, err := r.ask(alice, time.Hour)
			wantError(t, err, fmt.Sprint("has ", maxPendingPerCaller, " pending requests"))
			time.Sleep(time.Hour)
		}
		_, err := r.ask(alice, time.Hour)
		wantError(t, err, "in 24 hours")
		r.approved(corp("bob", "oncall"))

		collect := func(want int) {
			t.Helper()
			err := approvals.Collect(t.Context(), store, time.Now().Add(-time.Minute))
			if left := authtest.Must(store.List(t.Context(), "access/")); err != nil || len(left) != want {
				t.Errorf("%d records are left, want %d: %v", len(left), want, err)
			}
		}
		time.Sleep(30 * time.Minute)
		collect(2)
		time.Sleep(retention)
		collect(0)
		authtest.Must(r.ask(alice, time.Hour))
	})
}

func TestThoseWhoAskMuchLockOutNobodyWhoHasAskedLittle(t *testing.T) {
	r := newReplica(t, newStore(t), onRequest("oncall", "leads", time.Hour))
	// Storing this many would take long, so the desk only learns of them.
	now := time.Now()
	askUntilRefused := func(user string) (asked int) {
		caller := corp(user, "oncall")
		for ; r.checkBounds(caller, "prod") == nil; asked++ {
			request := approvals.Request{ID: approvals.NewID(), Requester: approvals.PersonOf(caller.Identity), Tenant: "prod", Created: now, AnswerBy: now}
			r.cases[request.ID] = &known{Case: approvals.Case{Request: request}}
		}
		return asked
	}
	for i := range 10 {
		if asked := askUntilRefused(fmt.Sprint("early", i)); asked != maxDailyPerCaller {
			t.Fatalf("one of the first ten made %d requests", asked)
		}
	}
	for i := range 10 {
		askUntilRefused(fmt.Sprint("late", i))
	}
	_, err := r.ask(corp("late9", "oncall"), time.Hour)
	wantError(t, err, `tenant "prod" has had`)
	for range 3 {
		if _, err := r.ask(corp("alice", "oncall"), time.Hour); err != nil {
			t.Fatal(err)
		}
	}

	others := 0
	for askUntilRefused(fmt.Sprint("other", others)) > 0 {
		others++
	}
	if len(r.cases) != 2000 || others < 500 {
		t.Errorf("%d further callers used up the tenant's allowance, at %d requests", others, len(r.cases))
	}
}

func TestALateReadingBringsNoApprovalBack(t *testing.T) {
	store := newStore(t)
	r, alice := newReplica(t, store, onRequest("oncall", "leads", time.Hour)), corp("alice", "oncall")
	action := r.approved(alice)
	earlier := authtest.Must(approvals.List(t.Context(), store))

	r.follow(nil, errors.New("an outage"))
	if !r.admits(alice) {
		t.Error("an outage ended the approval")
	}
	r.follow(nil, state.ErrUnusable)
	if r.admits(alice) {
		t.Error("the approval counts, though a damaged record may be its end")
	}
	r.follow(earlier, nil)
	if !r.admits(alice) {
		t.Error("the approval did not come back with the mended state")
	}
	authtest.Must(r.End(t.Context(), alice, action))
	r.follow(earlier, nil)
	if r.admits(alice) {
		t.Error("the ended approval came back")
	}
}

func TestAnApprovalThatLeavesTheStateEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newStore(t)
		r, alice, bob := newReplica(t, store, onRequest("oncall", "leads", time.Hour)), corp("alice", "oncall"), corp("bob", "oncall")
		go r.closeLapsed(t.Context())
		deleted := r.approved(alice)
		r.approved(bob)
		if err := store.Delete(t.Context(), "access/requests/"+deleted.ID); err != nil {
			t.Fatal(err)
		}
		// A reading from before both requests lacks them too, and proves nothing.
		r.follow(approvals.Cases{}, nil)
		synctest.Wait()
		if r.admits(alice) || !r.admits(bob) {
			t.Errorf("the deleted approval counts: %v; the stored one: %v", r.admits(alice), r.admits(bob))
		}
	})
}

// unwritable stores nothing.
type unwritable struct{ state.Store }

func (unwritable) Create(context.Context, string, []byte) error {
	return errors.New("the disk is full")
}

func TestALaggingReplicaEndsNothingUntilItCanBeSure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, member, alice := newStore(t), onRequest("oncall", "leads", time.Hour), corp("alice", "oncall")
		ahead := newReplica(t, store, member)
		action := ahead.approved(alice)
		status := func() protocol.AccessStatus {
			return authtest.Must(approvals.Get(t.Context(), store, action.ID)).Status(time.Now())
		}

		// This one sees the member go, cannot store the end, and still never admits again.
		stuck := newReplica(t, unwritable{store}, member)
		lagging := newReplica(t, store)
		for _, r := range []*replica{stuck, lagging} {
			if err := r.Load(t.Context()); err != nil {
				t.Fatal(err)
			}
			go r.closeLapsed(t.Context())
		}
		stuck.setMembers()
		stuck.setMembers(member)
		time.Sleep(policyLag - time.Minute)
		if got := status(); got != protocol.AccessApproved || stuck.admits(alice) {
			t.Errorf("the request is %s, and the replica that saw it lapse admits it: %v", got, stuck.admits(alice))
		}
		time.Sleep(2 * time.Minute)
		if got := status(); got != protocol.AccessEnded {
			t.Errorf("long after its member went, the request is %s", got)
		}
	})
}
