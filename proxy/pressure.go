package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	pressureInterval = 50 * time.Millisecond
	// reliefTime is how long tenants are shed before memory is measured again.
	reliefTime = time.Second
	// stuckTimeout is how long an answer that was cut may take to end. After
	// that its whole connection is stalled, and is closed.
	stuckTimeout = 250 * time.Millisecond
)

var errCutForMemory = errors.New("memory was short, and the client of a tenant that held the most was not reading its answer")

// pressure bounds what a tenant's limits only count: open streams, their
// headers, and answers that wait for a slow client. When live memory passes two
// thirds of the limit, the tenants that hold the most get no new requests, and
// lose the answers that their clients are not reading. A caller is weighed like
// a tenant, since it could spread what it holds over many.
type pressure struct {
	// limit is GOMEMLIMIT, or zero if there is none.
	limit int64
	// measure returns what the last collection found live, and what is allocated now.
	measure func() (live, allocated int64)
	// collecting is set while a collection that was asked for is under way.
	collecting atomic.Bool
	// shortFor is the time for which memory has been short, in nanoseconds.
	shortFor atomic.Int64
	// shedNames has the heaviest tenants and callers while memory is short. Only
	// a caller's name has a colon.
	shedNames atomic.Pointer[[]string]

	mu sync.Mutex
	// weighed are the requests that may hold more than requestWeight. The value
	// is when the answer was cut, or zero.
	weighed map[*account]time.Time
}

func newPressure() *pressure {
	p := &pressure{measure: readMemory, weighed: map[*account]time.Time{}}
	if limit, set := share.MemoryLimit(); set {
		p.limit = limit
	}
	return p
}

func readMemory() (live, allocated int64) {
	sizes := []runtimemetrics.Sample{
		{Name: "/memory/classes/heap/stacks:bytes"}, {Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
	}
	runtimemetrics.Read(sizes)
	stacks := sizes[0].Value.Uint64()
	return int64(stacks + sizes[1].Value.Uint64()), int64(stacks + sizes[2].Value.Uint64())
}

// run watches memory until ctx ends.
func (p *pressure) run(ctx context.Context, tenants *tenantUsage, logger *slog.Logger) {
	if p.limit == 0 {
		return
	}
	ticker := time.NewTicker(pressureInterval)
	defer ticker.Stop()
	sometimes := rate.Sometimes{Interval: time.Minute}
	for awaitTick(ctx, ticker) {
		if !p.short() {
			continue
		}
		for ctx.Err() == nil && p.short() {
			heaviest := p.heaviest(tenants)
			sometimes.Do(func() {
				logger.Warn("memory is short, so the tenants that hold the most are refused; lower their limits, or raise the memory limit and GOMEMLIMIT", "tenants", heaviest)
			})
			tenants.shed(heaviest)
			p.shedNames.Store(&heaviest)
			p.relieve(ctx, ticker)
		}
		tenants.shed(nil)
		p.shedNames.Store(nil)
	}
}

// short reports whether too much is in use. Left alone, the runtime may not
// collect until the limit is near, which would be too late to act. So short asks
// earlier, and does not wait for the answer if memory goes on filling.
func (p *pressure) short() bool {
	live, allocated := p.measure()
	if allocated > p.limit/4*3 {
		p.collect()
	}
	return live > p.limit/3*2 || allocated > p.limit/6*5
}

// collect starts a collection, unless one is under way. It ends by itself.
func (p *pressure) collect() {
	if p.collecting.Swap(true) {
		return
	}
	go func() {
		runtime.GC()
		p.collecting.Store(false)
	}()
}

func awaitTick(ctx context.Context, ticker *time.Ticker) bool {
	select {
	case <-ctx.Done():
		return false
	case <-ticker.C:
		return true
	}
}

// relieve cuts unread answers for a while, and then has memory measured anew.
// By the old measure the next tenant would be blamed for what is already free.
func (p *pressure) relieve(ctx context.Context, ticker *time.Ticker) {
	began := time.Now()
	p.cutUnread()
	for time.Since(began) < reliefTime && awaitTick(ctx, ticker) {
		p.cutUnread()
	}
	p.collect()
	for p.collecting.Load() && awaitTick(ctx, ticker) {
		p.cutUnread()
	}
	p.shortFor.Add(int64(time.Since(began)))
}

// heaviest names the tenants and callers that hold at least half as much as the
// one with the most. One that holds next to nothing is never among them.
func (p *pressure) heaviest(tenants *tenantUsage) (names []string) {
	weights := map[string]int64{}
	for u := range tenants.all {
		weights[u.tenant] = (u.inFlight.Load() + u.streams.Load()) * requestWeight
	}
	p.mu.Lock()
	for a := range p.weighed {
		extra := a.extraWeight() / int64(len(a.charges))
		for _, c := range a.charges {
			weights[c.usage.tenant] += extra
			weights[a.weighedAs] += extra + c.amount*requestWeight
		}
	}
	p.mu.Unlock()

	least := p.limit / 32
	for _, weight := range weights {
		least = max(least, weight/2)
	}
	for name, weight := range weights {
		if weight >= least {
			names = append(names, name)
		}
	}
	return names
}

// cutUnread ends the shed tenants' answers that wait for their clients.
func (p *pressure) cutUnread() {
	p.mu.Lock()
	defer p.mu.Unlock()
	var cut []*account
	for a, cutAt := range p.weighed {
		switch {
		case !a.writing.Load():
		case cutAt.IsZero() && a.isShed():
			a.cut.Store(true)
			if a.cancelStream != nil {
				a.cancelStream(errCutForMemory) // so that nothing more arrives for it
			}
			cut = append(cut, a)
		case !cutAt.IsZero() && time.Since(cutAt) > stuckTimeout && a.connection != nil:
			_ = a.connection.Close() // it fails only if closed already
		}
	}
	// This comes last, since on HTTP/2 each waits for its connection's goroutine.
	for _, a := range cut {
		setWriteDeadline(a.client, time.Now())
		p.weighed[a] = time.Now()
	}
}

// admit refuses a request whose tenant, or else whose caller, holds the most.
func (p *pressure) admit(tenant *usage, caller *authn.Identity) error {
	var who string
	names := p.shedNames.Load()
	switch {
	case tenant.shed.Load():
		who = fmt.Sprintf("tenant %q", tenant.tenant)
	case names != nil && slices.Contains(*names, caller.String()):
		who = caller.String()
	default:
		return nil
	}
	return wire.Refuse(http.StatusTooManyRequests,
		"Gatehouse is short of memory, and %s holds the most; close some of its requests and streams, or an administrator can give Gatehouse more", who).Retryable()
}
