package access

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/approvals"
	"gatehouse.dev/gatehouse/internal/state/credentials"
)

// Approve opens, from now on, the members that the caller may approve.
func (d *Desk) Approve(ctx context.Context, caller Caller, action protocol.AccessAction) (protocol.AccessRequest, error) {
	c, err := d.findPending(ctx, caller, &action)
	if err != nil {
		return protocol.AccessRequest{}, err
	}
	if d.Revoked(c.Requester.Identity()) {
		return protocol.AccessRequest{}, refusal.New(http.StatusConflict, "request %s cannot be approved, since its requester has been revoked", c.ID)
	}
	offers, err := d.approvable(ctx, caller, c)
	if err != nil {
		return protocol.AccessRequest{}, err
	}
	answer := newAnswer(c, protocol.AccessApproved, approvals.PersonOf(caller.Identity), action.Note)
	for _, o := range offers {
		end := answer.At.Add(c.Duration)
		if !o.Expires.IsZero() && o.Expires.Before(end) {
			end = o.Expires
		}
		if end.After(answer.Expires) {
			answer.Expires = end
		}
		answer.Offers = append(answer.Offers, o.Key)
	}
	return d.settle(ctx, caller, "approve", c, answer)
}

// approvable returns the case's members that the caller may open, or a refusal.
func (d *Desk) approvable(ctx context.Context, caller Caller, c approvals.Case) ([]authz.Offer, error) {
	isOwn, err := d.samePerson(ctx, c.Requester, approvals.PersonOf(caller.Identity))
	if err != nil {
		return nil, errState(err)
	}
	policy, _ := d.Current()
	offers := offersOf(policy, c, time.Now())
	if len(offers) == 0 {
		return nil, refusal.New(http.StatusConflict, "request %s cannot be approved, since %s", c.ID, noteIneligible)
	}
	if slices.ContainsFunc(offers, func(o authz.Offer) bool { return policy.IsStale(o.Grant) }) {
		return nil, refusal.New(http.StatusServiceUnavailable, "Gatehouse cannot read the cluster's resources, and so cannot tell who may approve request %s; try again", c.ID)
	}
	// A requester's groups may have changed since it asked, so its own word counts only under today's.
	current := policy.OffersTo(caller.Identity, time.Now())
	offers = slices.DeleteFunc(offers, func(o authz.Offer) bool {
		if isOwn && !o.SelfApprove {
			return true
		}
		isRequester := c.Requester.Is(caller.Identity) && slices.Contains(current, o)
		return !isRequester && !o.HasApprover(caller.Identity)
	})
	switch {
	case len(offers) > 0:
		return offers, nil
	case isOwn:
		return nil, refusal.New(http.StatusForbidden, "%s cannot approve request %s, which is its own (by name or verified e-mail address); another approver must", caller, c.ID)
	}
	return nil, errNotApprover(caller, c)
}

// samePerson reports whether two callers share a name or a verified address, in
// any source and any letter case. That includes the addresses that either has
// been seen with, since a person can ask for a token without one.
func (d *Desk) samePerson(ctx context.Context, a, b approvals.Person) (bool, error) {
	first, err := d.namesOf(ctx, a)
	if err != nil {
		return false, err
	}
	second, err := d.namesOf(ctx, b)
	return slices.ContainsFunc(first, func(name string) bool {
		return name != "" && slices.ContainsFunc(second, func(other string) bool { return strings.EqualFold(name, other) })
	}), err
}

func (d *Desk) namesOf(ctx context.Context, p approvals.Person) ([]string, error) {
	names := []string{p.User, p.Email}
	seen, err := credentials.FindCallers(ctx, d.Store, p.Source, p.User)
	for _, caller := range seen {
		names = append(names, caller.Email)
	}
	return names, err
}

// Deny refuses a pending request.
func (d *Desk) Deny(ctx context.Context, caller Caller, action protocol.AccessAction) (protocol.AccessRequest, error) {
	c, err := d.findPending(ctx, caller, &action)
	if err != nil {
		return protocol.AccessRequest{}, err
	}
	if !d.isApprover(caller.Identity, c) {
		return protocol.AccessRequest{}, errNotApprover(caller, c)
	}
	return d.settle(ctx, caller, "deny", c, newAnswer(c, protocol.AccessDenied, approvals.PersonOf(caller.Identity), action.Note))
}

func newAnswer(c approvals.Case, verdict protocol.AccessStatus, by approvals.Person, note string) *approvals.Answer {
	return &approvals.Answer{ID: c.ID, Verdict: verdict, By: by, At: time.Now().UTC(), Note: note}
}

// settle stores an answer, unless another has come first.
func (d *Desk) settle(ctx context.Context, caller Caller, verb string, c approvals.Case, answer *approvals.Answer) (protocol.AccessRequest, error) {
	c.Answer = answer
	err := d.write(ctx, caller.Author, verb, c, answer)
	if err == nil {
		return d.announce(c), nil
	}
	if errors.Is(err, state.ErrExists) {
		c, err = d.get(ctx, c.ID)
	}
	if err != nil {
		return protocol.AccessRequest{}, errState(err)
	}
	return protocol.AccessRequest{}, errSettled(c)
}

// End withdraws a pending request, or ends an approval. Whoever can see it may.
func (d *Desk) End(ctx context.Context, caller Caller, action protocol.AccessAction) (protocol.AccessRequest, error) {
	c, err := d.findFor(ctx, caller, &action)
	if err != nil {
		return protocol.AccessRequest{}, err
	}
	if !c.Open(time.Now()) {
		return protocol.AccessRequest{}, errSettled(c)
	}
	c, err = d.close(ctx, caller.Author, approvals.PersonOf(caller.Identity), c, action.Note)
	if err != nil {
		return protocol.AccessRequest{}, errState(err)
	}
	return d.announce(c), nil
}

// close returns once the case can grant nothing more, whoever saw to that.
func (d *Desk) close(ctx context.Context, author audit.Author, by approvals.Person, c approvals.Case, note string) (approvals.Case, error) {
	if c.Answer == nil {
		c.Answer = newAnswer(c, protocol.AccessWithdrawn, by, note)
		err := d.write(ctx, author, "withdraw", c, c.Answer)
		if !errors.Is(err, state.ErrExists) {
			return c, err
		}
		// An answer came first. If it is an approval, that is what must end.
		c, err = d.get(ctx, c.ID)
		if err != nil || c.Answer == nil || c.Answer.Verdict != protocol.AccessApproved {
			return c, err
		}
	}
	c.End = &approvals.End{ID: c.ID, By: by, At: time.Now().UTC(), Note: note}
	if err := d.write(ctx, author, "end", c, c.End); err != nil {
		return c, err
	}
	return d.get(ctx, c.ID)
}

func errNotApprover(caller Caller, c approvals.Case) error {
	return refusal.New(http.StatusForbidden, "%s is not an approver of request %s; its requester can withdraw it with `gatehouse access end %[2]s`", caller, c.ID)
}

func errSettled(c approvals.Case) error {
	seen := describe(c)
	switch {
	case seen.Status == protocol.AccessExpired:
		return refusal.New(http.StatusConflict, "request %s has expired without an answer; its requester can ask again", c.ID)
	case seen.Status == protocol.AccessEnded:
		return refusal.New(http.StatusConflict, "request %s has already ended; its requester can ask again", c.ID)
	case seen.AnsweredBy == "":
		return refusal.New(http.StatusConflict, "request %s was already %s: %s", c.ID, seen.Status, seen.Note)
	}
	return refusal.New(http.StatusConflict, "request %s was already %s by %s", c.ID, seen.Status, seen.AnsweredBy)
}

func checkNote(action *protocol.AccessAction) error {
	action.Note = strings.TrimSpace(action.Note)
	if err := authn.CheckName(action.Note); action.Note != "" && err != nil {
		return refusal.New(http.StatusBadRequest, "the note %v; give one short line", err)
	}
	return nil
}
