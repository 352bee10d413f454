package proxy

import (
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/authz"
)

func TestAStreamGoesOnUnderTheNextApprovalAndNamesBoth(t *testing.T) {
	for _, path := range []string{watchPods, followLog} {
		withRig(t, func(r *rig) {
			r.answer = idle
			onRequest := tenant("a", "alice")
			onRequest.Spec.Members[0].OnRequest = &authz.OnRequest{MaxDuration: time.Hour, SelfApprove: true}
			r.configure(onRequest)
			key := r.settings.Policy.OffersTo(r.callers["alice"], time.Now())[0].Key
			var approvals []authz.Approval
			approve := func(id string) {
				approvals = append(approvals, authz.Approval{ID: id, Source: "corp", User: "alice", Offers: []string{key}, Duration: time.Hour, Expires: time.Now().Add(time.Hour)})
				r.proxy.SetApprovals(approvals)
			}

			approve("first")
			stream := r.get("alice", path)
			advance(50 * time.Minute)
			approve("second")
			r.configure(onRequest)
			advance(time.Hour - time.Second)
			if !stream.open() {
				r.Fatal("the stream ended while an approval was in force")
			}
			advance(time.Second)
			if stream.open() {
				r.Fatal("the stream outlived the approvals")
			}
			noted := r.lastEvent().Annotations
			if noted["gatehouse.dev/approval"] != "first,second" || !strings.Contains(noted["gatehouse.dev/stream-ended"], "gatehouse access request") {
				r.Errorf("the record has %v", noted)
			}
		})
	}
}
