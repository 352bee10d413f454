package merge

import (
	"context"
	"encoding/binary"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/barrier"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// A watch that joins a feed asks the apiserver nothing else, so the reviews
	// must be recent. A list is refused by the apiserver itself, and needs them
	// only to know of a refusal before it has begun to write.
	reviewsForWatch = 2 * time.Second
	reviewsForList  = 5 * time.Minute
	// reviewEvery is how often the namespaces that are left out are asked about,
	// until reviewFor after the last read that went without them.
	reviewEvery = 3 * time.Second
	reviewFor   = time.Minute
	// maxKinds bounds the kinds of read whose reviews are remembered.
	maxKinds = 4096
	// bindingBytes is about what one takes, and refusedBytes what it can for each of its slices.
	bindingBytes, refusedBytes = 1024, 16
	// leftOutBytes is what the book and the maps can grow by once a kind goes
	// without a slice. They do not shrink again.
	leftOutBytes = 256 << 10
	// namesInWarning bounds the warning's length.
	namesInWarning = 10
)

// bindings knows which slices the apiserver's RBAC refuses. A kind of read is a
// resource, its slices and who they are fetched as.
type bindings struct {
	book *barrier.Book

	mu          sync.Mutex
	recent      *simplelru.LRU[digest, *binding]
	recentBytes int64
	// partial holds the kinds that go without a slice. They are never evicted.
	partial map[digest]*binding
}

// binding is what is known of one kind of read.
type binding struct {
	key   digest
	bytes int64
	// turn lets one review run at a time, and guards the next three fields.
	turn chan struct{}
	// refused holds the positions of the refused slices.
	refused []int
	// reviewedAll and reviewedRefused are when the last reviews began.
	reviewedAll, reviewedRefused time.Time

	// The bindings' lock guards these. The reviewer is kept only while a slice is left out.
	reviewer *reviewer
	reads    int
	lastRead time.Time
}

func newBindings(book *barrier.Book) *bindings {
	all := &bindings{book: book, partial: map[digest]*binding{}}
	evicted := func(_ digest, b *binding) { all.recentBytes -= b.bytes }
	all.recent, _ = simplelru.NewLRU(maxKinds, evicted) // fails only for a size below one
	return all
}

// mayLeaveOut reports whether a read goes on when the apiserver refuses the
// slice. A passthrough member's refusals are its own RBAC's, and stand.
func (r *Read) mayLeaveOut(slice *authz.Slice) bool {
	return r.Request.Namespace == "" && slice.Namespace != "" && !slice.Grant.Passthrough()
}

// view is a read without the slices that the apiserver refuses.
type view struct {
	*Read
	// whole is the read with all its slices.
	whole   *Read
	leftOut []authz.Slice
	ticket  *barrier.Ticket
	close   func()
}

// open returns the read as it can be served, by reviews that are at most maxAge old.
func (all *bindings) open(ctx context.Context, r *Read, maxAge time.Duration) (*view, error) {
	b := all.use(digestOf(r.resourceName(), fingerprint(r.Slices).String(), r.identities(r.Slices).String()), len(r.Slices))
	refused, err := all.review(ctx, b, newReviewer(r), time.Now().Add(-maxAge))
	if err != nil {
		all.done(b)
		return nil, err
	}
	kept := *r
	v := &view{Read: &kept, whole: r}
	if len(refused) > 0 {
		kept.Slices = nil
		for i, slice := range r.Slices {
			if _, isRefused := slices.BinarySearch(refused, i); isRefused {
				v.leftOut = append(v.leftOut, slice)
			} else {
				kept.Slices = append(kept.Slices, slice)
			}
		}
	}
	if err := v.refusal(ctx); err != nil {
		all.done(b)
		return nil, err
	}
	v.ticket = all.book.Open(r.ViewKeys, b.leftOut(refused))
	v.ticket.AwaitBarriers(ctx)
	v.close = func() {
		v.ticket.Close()
		all.done(b)
	}
	return v, nil
}

// refusal returns why the read cannot go without its refused slices, or nil.
func (v *view) refusal(ctx context.Context) error {
	for i := range v.leftOut {
		if slice := &v.leftOut[i]; !v.mayLeaveOut(slice) {
			return v.askRefused(ctx, slice)
		}
	}
	if len(v.Slices) == 0 {
		_ = v.askRefused(ctx, &v.leftOut[0]) // a real refusal is what has Gatehouse look for drift
		return errAllRefused()
	}
	return nil
}

func errAllRefused() *wire.Refusal {
	return wire.Refuse(http.StatusServiceUnavailable,
		"the apiserver's RBAC refuses this in every one of the caller's namespaces: they have been deleted, or an administrator has yet to run gatehouse apply")
}

// warn adds the warning that names what is left out.
func (v *view) warn(header http.Header) {
	if len(v.leftOut) == 0 {
		return
	}
	v.LeftOut(v.leftOut)
	var names []string
	for i := range v.leftOut {
		names = append(names, v.leftOut[i].Namespace)
	}
	names = slices.Compact(names)
	if len(names) > namesInWarning {
		names = append(names[:namesInWarning], fmt.Sprintf("and %d more", len(names)-namesInWarning))
	}
	text := "Gatehouse left out the namespaces that the apiserver refuses (" + strings.Join(names, ", ") + "): they have been deleted, or an administrator has yet to run gatehouse apply"
	if warning, err := utilnet.NewWarningHeader(299, "-", text); err == nil {
		header.Add("Warning", warning)
	}
}

func (b *binding) leftOut(refused []int) barrier.LeftOut {
	leftOut := barrier.LeftOut{Key: binary.BigEndian.Uint64(b.key[:]) | 1}
	if len(refused) > 0 {
		sum := digestOf(fmt.Sprint(refused))
		leftOut.Digest = binary.BigEndian.Uint64(sum[:]) | 1
	}
	return leftOut
}

func (all *bindings) use(key digest, sliceCount int) *binding {
	all.mu.Lock()
	defer all.mu.Unlock()
	b := all.partial[key]
	if b == nil {
		b, _ = all.recent.Get(key)
	}
	if b == nil {
		b = &binding{key: key, bytes: bindingBytes + refusedBytes*int64(sliceCount), turn: make(chan struct{}, 1)}
		all.remember(b)
	}
	b.reads++
	return b
}

// remember forgets older kinds if it must, which only costs them a review. The caller holds the lock.
func (all *bindings) remember(b *binding) {
	all.recent.Add(b.key, b)
	all.recentBytes += b.bytes
	for !all.book.Room.Keep("reviews", all.recentBytes) && all.recent.Len() > 1 {
		all.recent.RemoveOldest()
	}
}

func (all *bindings) done(b *binding) {
	all.mu.Lock()
	defer all.mu.Unlock()
	b.reads--
	b.lastRead = time.Now()
}

// review returns the refused slices. It asks about all of them unless that was
// done after since, and in any case about those that were refused.
func (all *bindings) review(ctx context.Context, b *binding, by *reviewer, since time.Time) ([]int, error) {
	arrived := time.Now()
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	began, asked := time.Now(), b.refused
	stale := !b.reviewedAll.After(since)
	switch {
	case stale:
		asked = by.all()
	case len(asked) == 0 || b.reviewedRefused.After(arrived):
		return b.refused, nil
	}
	refused, err := by.refused(ctx, asked)
	if err != nil {
		return nil, err
	}
	// Where nothing is served, no client can miss anything.
	if by.canGoWithout(refused) {
		if err := all.setLeftOut(b, by, refused); err != nil {
			return nil, err
		}
	}
	b.refused, b.reviewedRefused = refused, began
	if stale {
		b.reviewedAll = began
	}
	return refused, nil
}

func (all *bindings) setLeftOut(b *binding, by *reviewer, refused []int) error {
	var kept *reviewer
	if len(refused) > 0 {
		kept = by.toKeep()
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	isNew := kept != nil && all.partial[b.key] == nil
	if isNew && !all.keepPartial(b.bytes+kept.bytes) {
		return wire.Refuse(http.StatusServiceUnavailable,
			"the apiserver refuses some of the caller's namespaces, and Gatehouse has no memory left for this cluster to leave them out; an administrator can run gatehouse apply")
	}
	leftOut := b.leftOut(refused)
	if err := all.book.SetLeftOut(leftOut.Key, leftOut.Digest); err != nil {
		return err
	}
	b.reviewer = kept
	if kept == nil {
		all.dropPartial(b.key)
	} else {
		all.partial[b.key] = b
	}
	return nil
}

// keepPartial reports whether there is room for the partial kinds, and for more. The caller holds the lock.
func (all *bindings) keepPartial(more int64) bool {
	bytes := leftOutBytes + more
	for _, b := range all.partial {
		bytes += b.bytes + b.reviewer.bytes
	}
	return all.book.Room.Keep("left out", bytes)
}

func (all *bindings) dropPartial(key digest) {
	if all.partial[key] != nil {
		delete(all.partial, key)
		all.keepPartial(0)
	}
}

// run lets a namespace join the open watches once it is bound, until ctx ends.
// Each tenant has rounds of its own, since its reviews wait in its own queue.
func (all *bindings) run(ctx context.Context) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	var busy sync.Map // the tenants whose round is under way
	ticker := time.NewTicker(reviewEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		for tenant, partial := range all.partialByTenant() {
			_, isBusy := busy.LoadOrStore(tenant, struct{}{})
			if isBusy {
				continue
			}
			rounds.Go(func() {
				defer busy.Delete(tenant)
				for _, b := range partial {
					all.reviewAgain(ctx, b)
				}
			})
		}
	}
}

// partialByTenant files a kind that spans tenants under the first.
func (all *bindings) partialByTenant() map[string][]*binding {
	all.mu.Lock()
	defer all.mu.Unlock()
	byTenant := map[string][]*binding{}
	for _, b := range all.partial {
		tenant := b.reviewer.slices[0].Grant.Tenant()
		byTenant[tenant] = append(byTenant[tenant], b)
	}
	return byTenant
}

func (all *bindings) reviewAgain(ctx context.Context, b *binding) {
	all.mu.Lock()
	by := b.reviewer
	unused := b.reads == 0 && time.Since(b.lastRead) > reviewFor
	if unused {
		all.dropPartial(b.key)
		all.recent.Remove(b.key)
		_ = all.book.SetLeftOut(b.leftOut(nil).Key, 0) // leaving nothing out never fails
	}
	all.mu.Unlock()
	if by != nil && !unused {
		_, _ = all.review(ctx, b, by, time.Time{}) // the next round tries again
	}
}
