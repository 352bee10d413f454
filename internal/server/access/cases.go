package access

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/refusal"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/approvals"
	"gatehouse.dev/gatehouse/internal/state/changes"
)

// createTimeout bounds the storing of a record, which its caller cannot stop.
const createTimeout = 15 * time.Second

// List returns the requests that the caller made or may approve, or the one with an ID.
func (d *Desk) List(ctx context.Context, caller Caller, id string) (protocol.AccessList, error) {
	list := protocol.AccessList{Requests: []protocol.AccessRequest{}}
	if id != "" {
		c, err := d.find(ctx, caller, id)
		list.Requests = append(list.Requests, describe(c))
		return list, err
	}
	cases, err := d.list(ctx)
	if err != nil {
		return list, errState(err)
	}
	for _, c := range cases {
		if d.isVisible(caller.Identity, c) {
			list.Requests = append(list.Requests, describe(c))
		}
	}
	slices.SortFunc(list.Requests, func(a, b protocol.AccessRequest) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.ID, b.ID))
	})
	return list, nil
}

func (d *Desk) isVisible(id *authn.Identity, c approvals.Case) bool {
	return c.Requester.Is(id) || d.isApprover(id, c)
}

func (d *Desk) isApprover(id *authn.Identity, c approvals.Case) bool {
	policy, _ := d.Current()
	return slices.ContainsFunc(policy.Offers(c.Offers, c.Duration, time.Now()), func(o authz.Offer) bool { return o.HasApprover(id) })
}

// find answers alike for a request that does not exist and for somebody else's.
func (d *Desk) find(ctx context.Context, caller Caller, id string) (approvals.Case, error) {
	if !approvals.IsID(id) {
		return approvals.Case{}, refusal.New(http.StatusBadRequest, "that is not a request's ID; take one from `gatehouse access list`")
	}
	c, err := d.get(ctx, id)
	if err != nil && !errors.Is(err, state.ErrNotFound) {
		return approvals.Case{}, errState(err)
	}
	if err != nil || !d.isVisible(caller.Identity, c) {
		return approvals.Case{}, refusal.New(http.StatusNotFound, "%s has no request %s that it made or may approve; `gatehouse access list` shows those", caller, id)
	}
	return c, nil
}

func (d *Desk) findFor(ctx context.Context, caller Caller, action *protocol.AccessAction) (approvals.Case, error) {
	if err := checkNote(action); err != nil {
		return approvals.Case{}, err
	}
	return d.find(ctx, caller, action.ID)
}

func (d *Desk) findPending(ctx context.Context, caller Caller, action *protocol.AccessAction) (approvals.Case, error) {
	c, err := d.findFor(ctx, caller, action)
	if err == nil && c.Status(time.Now()) != protocol.AccessPending {
		return c, errSettled(c)
	}
	return c, err
}

// get asks the store itself, which is ahead of this replica's copy.
func (d *Desk) get(ctx context.Context, id string) (approvals.Case, error) {
	c, err := approvals.Get(ctx, d.Store, id)
	if err == nil {
		d.learn(c)
	} else if errors.Is(err, state.ErrNotFound) {
		d.forget(id)
	}
	return c, err
}

// write records a change ahead, and stores the record that makes it. The case
// already has that record. An end that comes second has still had its way.
func (d *Desk) write(ctx context.Context, author audit.Author, verb string, c approvals.Case, record approvals.Record) error {
	seen := describe(c)
	details := map[string]string{
		"requester": seen.Requester, "cluster": c.Cluster, "tenant": c.Tenant, "profile": c.Profile,
		"duration": protocol.ShortDuration(c.Duration), "request-reason": c.Reason, "note": seen.Note,
	}
	if !seen.Until.IsZero() {
		details["expires"] = seen.Until.Format(time.RFC3339)
	}
	change := audit.Change{By: author, Verb: verb, Resource: "accessrequests", Name: c.ID, Details: details}
	return changes.Make(ctx, d.Store, change, func(*audit.Change) error {
		// A caller that hung up now would leave a step in force that the webhook
		// never hears of, and that the audit log shows as failed.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), createTimeout)
		defer cancel()
		err := approvals.Create(ctx, d.Store, record)
		if err == nil {
			d.learn(c)
		}
		if c.End != nil && errors.Is(err, state.ErrExists) {
			return nil
		}
		return err
	})
}

// announce tells the webhook what a caller has just done.
func (d *Desk) announce(c approvals.Case) protocol.AccessRequest {
	seen := describe(c)
	if _, spec := d.Current(); spec.AccessRequests.Webhook != nil {
		d.webhook.queue(message{settings: *spec.AccessRequests.Webhook, id: c.ID, text: messageText(seen, spec.URL())})
	}
	return seen
}

func describe(c approvals.Case) protocol.AccessRequest {
	seen := protocol.AccessRequest{
		ID: c.ID, Status: c.Status(time.Now()), Requester: c.Requester.String(), Email: c.Requester.Email, Cluster: c.Cluster,
		AccessAsk: protocol.AccessAsk{Tenant: c.Tenant, Profile: c.Profile, Seconds: int64(c.Duration / time.Second), Reason: c.Reason},
		Created:   c.Created, Until: c.AnswerBy,
	}
	if c.Answer != nil {
		seen.AnsweredBy, seen.Note, seen.Until = c.Answer.By.String(), c.Answer.Note, c.Answer.Expires
	}
	if c.End != nil {
		seen.EndedBy, seen.Note = c.End.By.String(), c.End.Note
		if c.End.At.Before(seen.Until) {
			seen.Until = c.End.At
		}
	}
	return seen
}

func errState(cause error) error {
	return refusal.New(http.StatusServiceUnavailable, "Gatehouse cannot use its state now; see with `gatehouse access list` what took effect, and try again").Because(cause)
}
