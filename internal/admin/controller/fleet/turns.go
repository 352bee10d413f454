package fleet

import (
	"context"
	"slices"
	"sync"
)

const (
	// allTurns can be out at once. Only sharedTurns of them go to a namespace that
	// already has one, so the rest are there for whoever has none.
	allTurns, sharedTurns = 64, 24
	// A namespace has at most turnsPerNamespace, and its failing clusters leave half of them to its others.
	turnsPerNamespace = 8
)

// turns bounds the work in flight, so that one namespace's clusters cannot keep
// another's waiting. The zero value is ready.
type turns struct {
	mu      sync.Mutex
	waiting []*turn
	out     map[string]int
	total   int
	// largeOut says that the one turn with room for a large answer is taken.
	largeOut bool
}

// turn is what one keeper asks for.
type turn struct {
	// namespace is that of the adminSecret.
	namespace      string
	failing, large bool

	granted chan struct{}
}

// take waits for a turn, which done gives back.
func (ts *turns) take(ctx context.Context, asked turn) (done func(), err error) {
	t := &asked
	t.granted = make(chan struct{})
	ts.change(func() { ts.waiting = append(ts.waiting, t) })
	done = func() { ts.change(func() { ts.withdraw(t) }) }
	select {
	case <-t.granted:
		return done, nil
	case <-ctx.Done():
		done()
		return nil, ctx.Err()
	}
}

// change then grants what it can: in order, but failing and large clusters last.
func (ts *turns) change(edit func()) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.out == nil {
		ts.out = map[string]int{}
	}
	edit()
	for _, last := range []bool{false, true} {
		var left []*turn
		for _, t := range ts.waiting {
			if (t.failing || t.large) == last && ts.hasRoomFor(t) {
				ts.grant(t)
			} else {
				left = append(left, t)
			}
		}
		ts.waiting = left
	}
}

func (ts *turns) hasRoomFor(t *turn) bool {
	has := ts.out[t.namespace]
	switch {
	case t.large && ts.largeOut:
		return false
	case has == 0:
		return ts.total < allTurns
	case t.failing && has >= turnsPerNamespace/2:
		return false
	}
	return has < turnsPerNamespace && ts.total < sharedTurns
}

func (ts *turns) grant(t *turn) {
	ts.total++
	ts.out[t.namespace]++
	ts.largeOut = ts.largeOut || t.large
	close(t.granted)
}

func (ts *turns) withdraw(t *turn) {
	if i := slices.Index(ts.waiting, t); i >= 0 {
		ts.waiting = slices.Delete(ts.waiting, i, i+1)
		return
	}
	ts.total--
	ts.out[t.namespace]--
	if ts.out[t.namespace] == 0 {
		delete(ts.out, t.namespace)
	}
	if t.large {
		ts.largeOut = false
	}
	// The namespace goes to the back, so that its hundreds do not all come before another's one.
	var others, own []*turn
	for _, next := range ts.waiting {
		if next.namespace == t.namespace && next.large == t.large {
			own = append(own, next)
		} else {
			others = append(others, next)
		}
	}
	ts.waiting = append(others, own...)
}
