package access

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"

	"gatehouse.dev/gatehouse/internal/state/approvals"
)

// listings lets a replica list the state once at a time. Any verified caller
// can ask for a listing, which costs as much as all tenants' requests together.
type listings struct {
	// begun counts them.
	begun atomic.Uint64
	// turn is held during one, and guards the rest.
	turn chan struct{}
	// latest is the last that succeeded, and number its place in the count.
	latest approvals.Cases
	number uint64
}

// list returns a listing that began after the call did. Calls share it, so
// none may change it.
func (d *Desk) list(ctx context.Context) (approvals.Cases, error) {
	l := &d.listings
	begunBefore := l.begun.Load()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if l.number > begunBefore {
		return l.latest, nil
	}
	number := l.begun.Add(1)
	cases, err := approvals.List(ctx, d.Store)
	if err != nil {
		return nil, err
	}
	d.learn(slices.Collect(maps.Values(cases))...)
	l.latest, l.number = cases, number
	return cases, nil
}
