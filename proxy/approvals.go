package proxy

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// maxNotedApprovals bounds the audit record of a stream that is approved again and again.
const maxNotedApprovals = 100

// SetApprovals replaces the approvals that open the policy's members with
// onRequest, and judges the open streams by them. Each ends by itself when it
// expires. The proxy keeps the slice.
func (p *Proxy) SetApprovals(approvals []authz.Approval) {
	changed := p.publisher.setApprovals(approvals)
	changedInFleet := p.fleet.followApprovals()
	if changed || changedInFleet {
		p.streams.grantsChanged()
	}
}

// setApprovals reports whether they changed anything that a request depends on.
func (p *publisher) setApprovals(approvals []authz.Approval) bool {
	p.mu.Lock()
	p.approvals = approvals
	p.mu.Unlock()
	return p.refresh()
}

func (p *publisher) latestApprovals() []authz.Approval {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.approvals
}

// withApprovalsOf adds the approvals that a decision rests on to a list of IDs.
func withApprovalsOf(ids []string, d *authz.Decision) []string {
	add := func(id string) {
		if id != "" && len(ids) < maxNotedApprovals && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	for i := range d.Options {
		add(d.Options[i].Approval)
	}
	for i := range d.Slices {
		add(d.Slices[i].Approval)
	}
	return ids
}

// noteApprovals keeps those that it has, since a request may be judged twice.
func (r *recorder) noteApprovals(d *authz.Decision) {
	r.approvals = withApprovalsOf(r.approvals, d)
	r.annotateApprovals(r.approvals)
}

// standInDecision returns, as a decision, the membership under which Gatehouse answers by itself.
func (dr *decider) standInDecision(standIn *authz.Grant, now time.Time) *authz.Decision {
	var d authz.Decision
	for _, m := range dr.policy.Memberships(dr.caller, now) {
		if m.Grant == standIn {
			d.Options = append(d.Options, authz.Option{Membership: m})
		}
	}
	return &d
}

func (r *recorder) annotateApprovals(ids []string) {
	if len(ids) > 0 {
		r.Annotate("gatehouse.dev/approval", strings.Join(ids, ","))
	}
}

// noteApprovals follows a stream that goes on under another approval than it opened with.
func (s *stream) noteApprovals(d *authz.Decision) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.approvals = withApprovalsOf(s.approvals, d)
}

func (s *stream) notedApprovals() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.approvals)
}

// withRequestHint adds the command that could lift a check's 403.
func (r *responder) withRequestHint(err error) error {
	refusal, refused := errors.AsType[*wire.Refusal](err)
	if !refused || refusal.Code != http.StatusForbidden {
		return err
	}
	hint := r.settings.Policy.RequestHint(r.sender.caller, r.request.Request, time.Now())
	if hint == "" {
		return err
	}
	hinted := *refusal
	hinted.Message += "; otherwise " + hint
	return &hinted
}

// warnOfRequest gives that command as a warning when the apiserver refuses a
// passthrough member, since the refusal's words are then the apiserver's.
func (r *responder) warnOfRequest(header http.Header) {
	if !r.decision.Grant().Passthrough() {
		return
	}
	hint := r.settings.Policy.RequestHint(r.sender.caller, r.request.Request, time.Now())
	if hint == "" {
		return
	}
	warning, err := utilnet.NewWarningHeader(299, "-", "Gatehouse: "+hint)
	if err != nil {
		return // only a control character fails it, which no name has
	}
	header.Add("Warning", warning)
}
