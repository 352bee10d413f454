package authz

import (
	"maps"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

const onCall = `{namespaces: [prod], members: [
  {source: corp, group: oncall, profile: view},
  {source: corp, group: oncall, profile: edit, record: true, onRequest: {maxDuration: 4h, approvers: [{source: corp, group: leads}]}},
  {source: corp, group: dba, profile: edit, onRequest: {maxDuration: 30m, selfApprove: true}}]}`

// approvalFor opens the first member that id can ask for, for an hour from noon.
func approvalFor(p *Policy, id *authn.Identity) Approval {
	return Approval{ID: "one", Source: id.Source, User: id.User, Offers: []string{p.OffersTo(id, noon)[0].Key}, Duration: time.Hour, Expires: noon.Add(time.Hour)}
}

func TestAnApprovalOpensOnlyWhatWasApproved(t *testing.T) {
	p := policyOf(t, doc("Tenant", "prod", onCall))
	alice, exec := corpUser("alice", "oncall"), requestOf("create pods/exec prod web")
	approval := approvalFor(p, alice)
	d := p.WithApprovals([]Approval{approval}).Decide(alice, exec, noon)
	if d.Verdict != Allow || d.Options[0].Approval != "one" || !d.Until.Equal(approval.Expires) || !d.Record {
		t.Errorf("with its approval: %+v", d)
	}
	if p.Records(alice, noon) {
		t.Error("a member that grants nothing yet has the caller recorded")
	}

	changed := func(from, to string) *Policy {
		return policyOf(t, doc("Tenant", "prod", strings.Replace(onCall, from, to, 1)))
	}
	endless := approval
	endless.Expires = time.Time{}
	for name, c := range map[string]struct {
		policy   *Policy
		caller   *authn.Identity
		approval Approval
		now      time.Time
	}{
		"another user":          {p, corpUser("bob", "oncall"), approval, noon},
		"out of the group":      {p, corpUser("alice"), approval, noon},
		"by another member":     {p, corpUser("alice", "dba"), approval, noon},
		"at its end":            {p, alice, approval, approval.Expires},
		"without an end":        {p, alice, endless, noon},
		"a shorter maxDuration": {changed("4h", "59m"), alice, approval, noon},
		"an expired member":     {changed("record: true", "expires: 2027-01-01"), alice, approval, noon},
		"other namespaces":      {changed("record: true", `namespaces: ["pr*"]`), alice, approval, noon},
		"another profile":       {changed("profile: edit", "profile: cluster-admin"), alice, approval, noon},
		"another tenant":        {policyOf(t, doc("Tenant", "other", onCall)), alice, approval, noon},
	} {
		if d := c.policy.WithApprovals([]Approval{c.approval}).Decide(c.caller, exec, c.now); d.Verdict != Deny {
			t.Errorf("%s: %+v", name, d)
		}
	}
	if d := changed("leads", "managers").WithApprovals([]Approval{approval}).Decide(alice, exec, noon); d.Verdict != Allow {
		t.Errorf("a change of approvers ended the approval: %s", d.Reason)
	}
}

func TestOnlyADenialThatARequestCouldLiftSaysSo(t *testing.T) {
	p := policyOf(t, doc("Tenant", "prod", onCall))
	const command = "`gatehouse access request --tenant prod --profile edit --for "
	for _, c := range []struct{ group, request, want string }{
		{"oncall", "get secrets prod x", command + "1h --reason TEXT`"},
		{"dba", "list pods prod", command + "30m --reason TEXT`"},
		{"oncall", "get secrets elsewhere x", ""},
		{"oncall", "create serviceaccounts/token prod x", ""},
		{"leads", "get secrets prod x", ""},
	} {
		d := p.Decide(corpUser("alice", c.group), requestOf(c.request), noon)
		if d.Verdict != Deny || strings.Contains(d.Reason, "access request") != (c.want != "") || !strings.Contains(d.Reason, c.want) {
			t.Errorf("%s, %s: %s", c.group, c.request, d.Reason)
		}
	}
}

func TestACallerWhoCanOnlyAskReadsDiscoveryAndNothingElse(t *testing.T) {
	p, dba := policyOf(t, doc("Tenant", "prod", onCall)), corpUser("dora", "dba")
	for request, want := range map[string]Verdict{
		"get /api": Allow, "get /apis/apps/v1": Allow, "get /openapi/v3": Allow, "get /version": Allow,
		"post /api": Deny, "get /metrics": Deny, "get /logs/": Deny,
		"list pods prod": Deny, "list pods *": Deny, "get namespaces prod prod": Deny,
	} {
		if d := p.Decide(dba, requestOf(request), noon); d.Verdict != want {
			t.Errorf("%s: %+v", request, d)
		}
	}
	review := Request{Verb: "create", APIGroup: "authorization.k8s.io", Resource: "selfsubjectrulesreviews"}
	impersonating := Request{Verb: "get", Path: "/api", Impersonating: true}
	expired := policyOf(t, doc("Tenant", "prod", strings.Replace(onCall, "group: dba", "group: dba, expires: 2020-01-01", 1)))
	for name, d := range map[string]Decision{
		"a review":          p.Decide(dba, review, noon),
		"with --as":         p.Decide(dba, impersonating, noon),
		"an approver":       p.Decide(corpUser("lena", "leads"), requestOf("get /api"), noon),
		"beside a grant":    p.DecideWithout(corpUser("alice", "oncall"), requestOf("get /api"), noon, func(g *Grant) bool { return g.Profile() == "view" }),
		"an expired member": expired.Decide(dba, requestOf("get /api"), noon),
	} {
		if d.Verdict != Deny {
			t.Errorf("%s: %+v", name, d)
		}
	}
}

func TestAnApprovalChangesOnlyItsHoldersView(t *testing.T) {
	before := policyOf(t, doc("Tenant", "prod", onCall))
	alice, bob := corpUser("alice", "oncall"), corpUser("bob", "oncall")
	approvals := []Approval{approvalFor(before, alice)}
	after := before.WithApprovals(approvals)
	if changes := after.ChangesSince(before); changes.None() || !changes.Affect(alice) || changes.Affect(bob) || len(changes.Tenants()) > 0 {
		t.Errorf("the changes are %+v", changes)
	}
	if after.WithApprovals(approvals) != after || before.WithApprovals(nil) != before {
		t.Error("the same approvals made a new policy")
	}

	without, _ := before.Views(noon)
	with, until := after.Views(noon)
	for id, want := range map[*authn.Identity]bool{alice: true, bob: false} {
		differs := false
		for _, key := range after.ViewKeys(id, requestOf("watch pods *"), noon) {
			differs = differs || with[key] != without[key]
		}
		if differs != want {
			t.Errorf("the view of %s differs: %v", id, differs)
		}
	}
	if later, _ := after.Views(until); !until.Equal(approvals[0].Expires) || !maps.Equal(later, without) {
		t.Errorf("the views last until %s, and are then %v, want %v", until, later, without)
	}
}

func TestTermsThatCannotWorkAreRefused(t *testing.T) {
	for terms, want := range map[string]string{
		"{approvers: [{source: corp, group: leads}]}":                             "needs a maxDuration",
		"{maxDuration: 1h}":                                                       "nobody could approve",
		"{maxDuration: 1h, approvers: [{group: leads}]}":                          "has no source",
		"{maxDuration: 1h, approvers: [{source: corp}]}":                          "needs a user, a group or claims",
		"{maxDuration: 1h, approvers: [{source: corp, user: a, everyone: true}]}": "needs a user, a group or claims",
		"{}": "needs a maxDuration",
	} {
		_, err := compileText(t, doc("Tenant", "prod", "{namespaces: [prod], members: [{source: corp, user: a, profile: edit, onRequest: "+terms+"}]}"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", terms, err, want)
		}
	}
}

// A server asks for client certificates only if some caller could have one.
func TestAnApproversSourceCountsAsUsed(t *testing.T) {
	p := policyOf(t, doc("Tenant", "prod", strings.Replace(onCall, "corp, group: leads", "gatehouse, group: leads", 1)))
	if !p.HasSource("gatehouse") || p.HasSource("other") {
		t.Error("HasSource must know the approver's source, and no other")
	}
}

// Stored approvals hold these keys, and must outlast an upgrade.
func TestAnOffersKeyStaysTheSame(t *testing.T) {
	const want = "a4e97f226da878c47ec2e3dd800f8a34a6463625be793389fc8ce05cbb4dc810"
	if got := policyOf(t, doc("Tenant", "prod", onCall)).OffersTo(corpUser("alice", "oncall"), noon)[0].Key; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	const wantAmongAlike = "662d7600a32ba978ed660b542c0e52e82c79a24ee042974a630b8468062753ab"
	alike := policyOf(t, doc("Tenant", "prod", strings.Replace(onCall, "group: dba", "group: oncall", 1)))
	if got := alike.OffersTo(corpUser("alice", "oncall"), noon)[0].Key; got != wantAmongAlike {
		t.Errorf("among members that are alike, got %s, want %s", got, wantAmongAlike)
	}
}
