package checked

import (
	"context"
	"errors"
	"io"
	"net/http"
	"runtime"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// The bounds on checked requests. docs/operations.md lists them.
const (
	// heldBytes bounds the answers and pinned bodies that requests keep while
	// they wait for the network. One caller can have a third of it.
	heldBytes    = 96 << 20
	maxHeldByOne = heldBytes / 3
	// unchargedBytes is what each request may hold besides, so that large
	// requests never keep small ones out.
	unchargedBytes = 16 << 10

	// A step decodes or evaluates, and waits for nothing. A large one can take
	// wire.MaxCost, and a small one has at most smallStepBytes of input.
	largeSteps, smallSteps = 2, 8
	smallStepBytes         = 32 << 10
	// stepWait is how long a step waits for its turn.
	stepWait = 10 * time.Second
	// checkTime is how long one request's CEL may run, in all of its attempts.
	checkTime = 5 * time.Second

	// writeWait is how long a write waits for the tenant's earlier writes to its object.
	writeWait = 20 * time.Second
)

// Shared is what the checked requests of one process have in common. Its zero
// value is ready.
type Shared struct {
	held share.Pool
	// holderSteps has queues for callers and for tenants. processSteps is keyed
	// by whether a step is large.
	holderSteps  queues[share.Holder]
	processSteps queues[bool]
	writes       queues[objectKey]
}

// objectKey has the tenant, so that a neighbour cannot fill an object's queue.
type objectKey struct{ tenant, group, resource, namespace, name string }

// account is what one request has used. Only its goroutine touches it.
type account struct {
	shared   *Shared
	holder   share.Holder
	held     int
	checking time.Duration
}

func (s *Shared) open(grant *authz.Grant, caller *authn.Identity) *account {
	return &account{shared: s, holder: share.Holder{Group: grant.Tenant(), Member: caller.String()}}
}

func chargeable(held int) int { return max(held-unchargedBytes, 0) }

// hold counts bytes that the request keeps. It never waits: requests that each
// hold some and wait for more would wait for each other.
func (a *account) hold(bytes int) error {
	more := chargeable(a.held+bytes) - chargeable(a.held)
	switch {
	case a.held+bytes > maxHeldByOne:
		return wire.Refuse(http.StatusRequestEntityTooLarge, "checking this request would hold more than %d MiB of objects; make the object smaller", maxHeldByOne>>20)
	case more > 0 && !a.shared.held.Take(a.holder, int64(more), heldBytes):
		return wire.Refuse(http.StatusTooManyRequests, "the checked requests of this caller, or of tenant %q, hold their whole share of Gatehouse's memory; send fewer large ones at once", a.holder.Group).Retryable()
	}
	a.held += bytes
	return nil
}

// keepOnly gives back all that is held beyond bytes.
func (a *account) keepOnly(bytes int) {
	if less := chargeable(a.held) - chargeable(bytes); less > 0 {
		a.shared.held.Give(a.holder, int64(less))
	}
	a.held = min(a.held, bytes)
}

// heldBody counts an answer as it is read.
type heldBody struct {
	io.ReadCloser
	account *account
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if refusal := b.account.hold(n); refusal != nil {
		return 0, refusal
	}
	return n, err
}

// step runs work in its turn. A tenant has at most half of the cores and of the
// process's turns, so another tenant always finds one free.
func (a *account) step(ctx context.Context, large bool, work func() error) error {
	tenantTurns := min(max(runtime.GOMAXPROCS(0)/2, 1), smallSteps/2)
	needed, processTurns := 1, smallSteps
	if large {
		needed, processTurns = tenantTurns, largeSteps
	}
	waiting, cancel := context.WithTimeout(ctx, stepWait)
	defer cancel()

	// Queuing by caller first lets the callers of one tenant take turns, and
	// gives a caller in many tenants no more turns than one tenant has.
	for _, holder := range []share.Holder{{Member: a.holder.Member}, {Group: a.holder.Group}} {
		leave, err := a.shared.holderSteps.enter(waiting, holder, needed, tenantTurns)
		if err != nil {
			return tooLong(ctx, "this caller, or tenant %q, has more requests to decode and check than it has time for; send fewer at once", a.holder.Group)
		}
		defer leave()
	}
	leaveProcess, err := a.shared.processSteps.enter(waiting, large, 1, processTurns)
	if err != nil {
		return tooLong(ctx, "Gatehouse has more requests to decode and check than it has time for; try again")
	}
	defer leaveProcess()
	return work()
}

// evaluate runs checks within what is left of the request's time for them.
func (a *account) evaluate(ctx context.Context, checks func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, checkTime-a.checking)
	defer cancel()
	start := time.Now()
	err := checks(limited)
	a.checking += time.Since(start)
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) && ctx.Err() == nil {
		return wire.Refuse(http.StatusRequestEntityTooLarge, "checking this object took more than %s; make it smaller, or an administrator can simplify the checks", checkTime)
	}
	return err
}

// tooLong is the error for a wait that ended without a turn.
func tooLong(ctx context.Context, format string, args ...any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return wire.Refuse(http.StatusTooManyRequests, format, args...).Retryable()
}
