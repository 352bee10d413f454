package access

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/approvals"
)

const (
	// retention is how long a case is listed after it is over. It covers the
	// clocks of replicas, too.
	retention       = 24 * time.Hour
	collectInterval = time.Hour
)

// Options are what a Desk needs for its whole life.
type Options struct {
	Store  state.Store
	Logger *slog.Logger
	// Current returns the policy and the Gateway in force. The policy is nil at first.
	Current func() (*authz.Policy, *config.GatewaySpec)
	// Revoked must not block.
	Revoked func(*authn.Identity) bool
	// Publish is given the approvals in force, whenever they change.
	Publish func([]authz.Approval)
}

// Desk is one replica's side of access on request.
type Desk struct {
	Options
	webhook *webhook
	woken   chan struct{}
	// asking lets one request at a time be counted and stored.
	asking   chan struct{}
	listings listings

	mu sync.Mutex
	// cases holds every record that this replica has seen. Records never change,
	// so a reading that arrives late cannot take an end away.
	cases map[string]*known
	// published is what Publish was last given.
	published []authz.Approval
	// blind says that the state is damaged, and may hide an end.
	blind bool
}

// known is a case, and what this replica has noticed of it.
type known struct {
	approvals.Case
	// wasEligible says that a policy here has had its members, and unknownSince since when none has.
	wasEligible  bool
	unknownSince time.Time
	// lapsed is why it must end. It grants nothing here while that is being stored.
	lapsed string
	// missed says that a reading lacked it, which was late or else follows its deletion.
	missed bool
}

// New returns a Desk that needs Load and Run.
func New(options Options) *Desk {
	return &Desk{
		Options: options, webhook: newWebhook(options.Logger), listings: listings{turn: make(chan struct{}, 1)},
		woken: make(chan struct{}, 1), asking: make(chan struct{}, 1), cases: map[string]*known{},
	}
}

// Ready reports whether the desk can take calls. Once true it stays true.
func (d *Desk) Ready() bool {
	policy, _ := d.Current()
	return policy != nil
}

// Load reads the state, and publishes the approvals in it.
func (d *Desk) Load(ctx context.Context) error {
	_, err := d.list(ctx)
	return err
}

// Run follows the state, closes what has lapsed and calls the webhook, until ctx ends.
func (d *Desk) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() { approvals.Watch(ctx, d.Store, d.follow) })
	tasks.Go(func() { d.webhook.run(ctx) })
	tasks.Go(func() { d.collect(ctx) })
	d.closeLapsed(ctx)
	return nil
}

// follow keeps the approvals through an outage, as nobody can end one then either.
func (d *Desk) follow(cases approvals.Cases, err error) {
	damaged := errors.Is(err, state.ErrUnusable)
	if err != nil && !damaged {
		return
	}
	d.mu.Lock()
	if damaged && !d.blind {
		d.Logger.Error("no approval counts until the state is mended", "error", err)
	}
	d.blind = damaged
	for id, c := range d.cases {
		_, present := cases[id]
		c.missed = !present && !damaged
	}
	d.mu.Unlock()
	d.learn(slices.Collect(maps.Values(cases))...)
}

// learn puts what has been read or written in force.
func (d *Desk) learn(cases ...approvals.Case) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range cases {
		if earlier := d.cases[c.ID]; earlier != nil {
			earlier.Case, earlier.missed = earlier.Join(c), false
		} else {
			d.cases[c.ID] = &known{Case: c}
		}
	}
	d.review()
}

// forget drops a case that the state is known to lack.
func (d *Desk) forget(id string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.cases, id)
	d.review()
}

// Recheck must be called when the policy or the revocations have changed.
func (d *Desk) Recheck() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.review()
}

// review notes what has lapsed and publishes the rest, with the lock held.
func (d *Desk) review() {
	now := time.Now()
	var inForce []authz.Approval
	for id, c := range d.cases {
		if now.Sub(c.Over()) > retention {
			delete(d.cases, id)
			continue
		}
		d.noteLapse(c, now)
		if c.Status(now) == protocol.AccessApproved && c.lapsed == "" && !d.blind {
			inForce = append(inForce, authz.Approval{
				ID: id, Source: c.Requester.Source, User: c.Requester.User,
				Offers: c.Answer.Offers, Duration: c.Duration, Expires: c.Answer.Expires,
			})
		}
	}
	slices.SortFunc(inForce, func(a, b authz.Approval) int { return cmp.Compare(a.ID, b.ID) })
	if !slices.EqualFunc(inForce, d.published, func(a, b authz.Approval) bool { return a.ID == b.ID }) {
		d.published = inForce
		d.Publish(inForce)
	}
	select {
	case d.woken <- struct{}{}:
	default:
	}
}

func (d *Desk) collect(ctx context.Context) {
	// Not at once: a start has better uses for the store.
	for wait := time.Minute; ; wait = collectInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		err := approvals.Collect(ctx, d.Store, time.Now().Add(-retention))
		if err != nil && ctx.Err() == nil {
			d.Logger.Warn("cannot collect old requests for access", "error", err)
		}
	}
}
