package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"runtime"
	runtimemetrics "runtime/metrics"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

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

	// These estimate what a request keeps in memory, to tell who holds the most.
	requestWeight = 24 << 10
	// tunnelWeight is for the buffers of an upgraded connection or an upload.
	tunnelWeight = 256 << 10
	// unreadWeight is how much an upstream answer holds while nobody reads it.
	unreadWeight = 1 << 20
	// heldCopies allows for the copies made of a body while it is worked on.
	heldCopies = 4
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
	weighed map[*exchange]time.Time
}

func newPressure() *pressure {
	p := &pressure{measure: readMemory, weighed: map[*exchange]time.Time{}}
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
	for x := range p.weighed {
		extra := x.extraWeight() / int64(len(x.charges))
		for _, c := range x.charges {
			weights[c.usage.tenant] += extra
			weights[x.weighedAs] += extra + c.amount*requestWeight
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
	var cut []*exchange
	for x, cutAt := range p.weighed {
		switch {
		case !x.writing.Load():
		case cutAt.IsZero() && x.isShed():
			x.cut.Store(true)
			if x.stream != nil {
				x.stream.cancel(errCutForMemory) // so that nothing more arrives for it
			}
			cut = append(cut, x)
		case !cutAt.IsZero() && time.Since(cutAt) > stuckTimeout && x.connection != nil:
			_ = x.connection.Close() // it fails only if closed already
		}
	}
	// This comes last, since on HTTP/2 each waits for its connection's goroutine.
	for _, x := range cut {
		_ = x.controller().SetWriteDeadline(time.Now()) // an embedder's writer may have no deadlines
		p.weighed[x] = time.Now()
	}
}

// weigh lets pressure see the request until unweigh. From here on another
// goroutine reads its charges and its headers.
func (x *exchange) weigh() {
	p := x.proxy.pressure
	if x.weighedAs != "" || p.limit == 0 || len(x.charges) == 0 {
		return
	}
	x.weighedAs = x.caller.String()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.weighed[x] = time.Time{}
}

func (x *exchange) unweigh() {
	if x.weighedAs == "" {
		return
	}
	p := x.proxy.pressure
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.weighed, x)
}

// extraWeight estimates what the request holds besides requestWeight.
func (x *exchange) extraWeight() int64 {
	weight := headerBytes(x.in) + heldCopies*x.held.Load()
	if x.upgrade != "" || x.in.ContentLength != 0 {
		weight += tunnelWeight
	}
	if x.writing.Load() {
		for _, c := range x.charges {
			weight += c.amount * unreadWeight
		}
	}
	return weight
}

func (x *exchange) isShed() bool {
	for _, c := range x.charges {
		if c.usage.shed.Load() {
			return true
		}
	}
	names := x.proxy.pressure.shedNames.Load()
	return names != nil && slices.Contains(*names, x.weighedAs)
}

// refuseShedCaller is for a caller that holds the most, though its tenant does not.
func (x *exchange) refuseShedCaller() error {
	names := x.proxy.pressure.shedNames.Load()
	if names == nil || !slices.Contains(*names, x.caller.String()) {
		return nil
	}
	return wire.Refuse(http.StatusTooManyRequests,
		"Gatehouse is short of memory, and %s holds the most; close some of its requests and streams, or an administrator can give Gatehouse more", x.caller).Retryable()
}

// whileWriting marks the time in which write may wait for the client.
func (x *exchange) whileWriting(write func() error) error {
	if x.weighedAs == "" {
		return write()
	}
	x.writing.Store(true)
	defer x.writing.Store(false)
	if !x.cut.Load() {
		err := write()
		if !x.cut.Load() {
			return err
		}
	}
	x.record.Annotate("gatehouse.dev/cut-short", errCutForMemory.Error())
	return errCutForMemory
}

func errShed(tenant string) *wire.Refusal {
	return wire.Refuse(http.StatusTooManyRequests,
		"Gatehouse is short of memory, and tenant %q holds the most; close some of its requests and streams, or an administrator can give Gatehouse more", tenant).Retryable()
}
