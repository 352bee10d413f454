package merge

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"gatehouse.dev/gatehouse/internal/share"
)

const (
	// retention is how long after a list or the end of a watch its
	// resourceVersions can be resumed from.
	retention = 5 * time.Minute
	// maxSteps is how far back one watch can be resumed.
	maxSteps = 512
	// maxTrails bounds the lists and watches remembered for one query.
	maxTrails = 64
	// maxBytes bounds the whole memory, were every trail full. So does an eighth
	// of GOMEMLIMIT.
	maxBytes = 256 << 20
	// overhead is the most that a history or a trail takes besides its contents.
	overhead = 512
	// idleLifetime is how long a query's slices are remembered once it is no
	// longer made. It outlasts the apiserver's longest default watch.
	idleLifetime = 2 * time.Hour
)

// Memory remembers what stood behind the resourceVersions that were handed out.
//
// Events of different slices arrive out of order: 105 from one can be sent
// before 103 from another. A client that is cut off in between resumes from
// 105, and watching every slice from there would lose 103. So a watch resumes
// each slice from where that slice was when 105 was sent.
type Memory struct {
	mu          sync.Mutex
	queries     *simplelru.LRU[digest, *history]
	bytes, room int
	// payers lets a full memory forget the queries of whoever has the most.
	payers map[string]*payer
}

// payer is one Read.Payer's part of the memory.
type payer struct {
	queries *simplelru.LRU[digest, struct{}]
	bytes   int
}

// history is what one client was given for one query.
type history struct {
	payer string
	// slices is the fingerprint of the last full answer.
	slices digest
	trails []*trail
	// forgotten is the highest version whose trail was evicted early. Another
	// trail's word for a lower one might not be the minimum.
	forgotten uint64
	bytes     int
	used      time.Time
}

// trail is one list or watch: where its slices started and how they moved.
type trail struct {
	slices digest
	bytes  int

	mu sync.Mutex
	// base holds for a client that last saw mark. Zero means unknown. It is nil
	// for a list, where every slice is at mark.
	base      []uint64
	mark      uint64
	steps     []step
	forgotten uint64
	// ended is zero while the watch is open.
	ended time.Time
}

// step moves one slice to a position, and may hand the client a version.
type step struct {
	slice            int
	position, handed uint64
}

// NewMemory returns an empty memory.
func NewMemory() *Memory {
	limit, _ := share.MemoryLimit()
	m := &Memory{room: int(min(maxBytes, limit/8)), payers: map[string]*payer{}}
	m.queries, _ = simplelru.NewLRU(math.MaxInt, m.removed) // fails only for a size below one
	return m
}

func (m *Memory) removed(query digest, h *history) {
	m.resize(h, 0)
	queries := m.payers[h.payer].queries
	queries.Remove(query)
	if queries.Len() == 0 {
		delete(m.payers, h.payer)
	}
}

func (m *Memory) resize(h *history, bytes int) {
	m.bytes += bytes - h.bytes
	m.payers[h.payer].bytes += bytes - h.bytes
	h.bytes = bytes
}

// use returns the query's history, which is new if need be, and makes it the latest.
func (m *Memory) use(query digest, payerName string) *history {
	h, known := m.queries.Get(query)
	if !known {
		h = &history{payer: payerName}
		m.queries.Add(query, h)
	}
	if m.payers[h.payer] == nil {
		queries, _ := simplelru.NewLRU[digest, struct{}](math.MaxInt, nil) // fails only for a size below one
		m.payers[h.payer] = &payer{queries: queries}
	}
	m.payers[h.payer].queries.Add(query, struct{}{})
	return h
}

// makeRoom forgets the oldest queries of the payers with the most.
func (m *Memory) makeRoom() {
	for m.bytes > m.room {
		var largest *payer
		for _, p := range m.payers {
			if largest == nil || p.bytes > largest.bytes {
				largest = p
			}
		}
		oldest, _, _ := largest.queries.GetOldest()
		m.queries.Remove(oldest)
	}
}

// listed records a full answer. The version is zero if there is nothing to
// remember but the slices.
func (m *Memory) listed(r *Read, version uint64) {
	m.add(r, &trail{slices: fingerprint(r.Slices), mark: version, ended: time.Now(), bytes: overhead})
}

// watching starts the trail of a watch whose slices are at base.
func (m *Memory) watching(r *Read, mark uint64, base []uint64) *trail {
	t := &trail{slices: fingerprint(r.Slices), mark: mark, base: slices.Clone(base), bytes: overhead + 8*len(base) + 24*maxSteps}
	m.add(r, t)
	return t
}

// Forget makes the caller list again before it can resume this query.
func (m *Memory) Forget(r *Read) {
	query := r.client()
	m.mu.Lock()
	m.queries.Remove(query)
	m.mu.Unlock()
	m.add(r, &trail{})
}

func (m *Memory) add(r *Read, t *trail) {
	query := r.client()
	m.mu.Lock()
	defer m.mu.Unlock()
	h := m.use(query, r.Payer)
	h.slices, h.used = t.slices, time.Now()
	m.dropIdle()
	h.trails = slices.DeleteFunc(h.trails, func(old *trail) bool {
		return old.expired() || old.base == nil && t.base == nil && old.mark == t.mark && old.slices == t.slices
	})
	if t.mark != 0 || t.base != nil {
		h.trails = append(h.trails, t)
	}
	if len(h.trails) > maxTrails {
		// An open watch's trail still grows, so it goes last.
		oldest := max(slices.IndexFunc(h.trails, (*trail).closed), 0)
		h.forgotten = max(h.forgotten, h.trails[oldest].highest())
		h.trails = slices.Delete(h.trails, oldest, oldest+1)
	}

	bytes := overhead
	for _, kept := range h.trails {
		bytes += kept.bytes
	}
	m.resize(h, bytes)
	m.makeRoom()
}

// dropIdle frees what clients that have gone left behind, a little at a time.
func (m *Memory) dropIdle() {
	for range 4 {
		query, h, ok := m.queries.GetOldest()
		switch {
		case !ok || time.Since(h.used) < idleLifetime:
			return
		case slices.ContainsFunc(h.trails, func(t *trail) bool { return !t.expired() }):
			h.used = time.Now()
			m.use(query, h.payer)
		default:
			m.queries.RemoveOldest()
		}
	}
}

// changed reports whether the client's last full answer is known to be of
// other slices, or to be void.
func (m *Memory) changed(r *Read) bool {
	query, current := r.client(), fingerprint(r.Slices)
	m.mu.Lock()
	defer m.mu.Unlock()
	h, known := m.queries.Peek(query)
	return known && h.slices != current
}

// resume returns the position to watch each slice from, for a client that last
// saw version. If that version was handed out more than once, it returns the
// lowest positions: a repeated event is harmless, and a lost one is not.
func (m *Memory) resume(r *Read, version uint64) (positions []uint64, ok bool) {
	if len(r.Slices) == 1 {
		// One slice is in order, but the client's copy may be of other slices.
		return []uint64{version}, !m.changed(r)
	}
	query, current := r.client(), fingerprint(r.Slices)
	m.mu.Lock()
	defer m.mu.Unlock()
	h, known := m.queries.Peek(query)
	if !known || version <= h.forgotten {
		return nil, false
	}
	for _, t := range h.trails {
		if t.slices != current || t.expired() {
			continue
		}
		behind, forgotten := t.behind(version, len(r.Slices))
		switch {
		case forgotten:
			return nil, false
		case positions == nil:
			positions = behind
		case behind != nil:
			for i := range positions {
				positions[i] = min(positions[i], behind[i])
			}
		}
	}
	return positions, positions != nil
}

// behind returns the positions for a client that last saw version, or nil if
// this trail does not know them. They run up to the next version handed out,
// since the apiserver's bookmarks in between say that nothing was missed.
func (t *trail) behind(version uint64, count int) (positions []uint64, forgotten bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// Even if it is among the steps, it may have been handed out before them.
	if version <= t.forgotten {
		return nil, true
	}
	found := t.mark == version
	if positions = slices.Clone(t.base); positions == nil {
		positions = slices.Repeat([]uint64{t.mark}, count)
	}
	for _, s := range t.steps {
		if found && s.handed != 0 {
			break
		}
		positions[s.slice], found = s.position, found || s.handed == version
	}
	if !found || slices.Contains(positions, 0) {
		return nil, false
	}
	return positions, false
}

func (t *trail) record(s step) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.steps) == maxSteps {
		for _, old := range t.steps[:maxSteps/4] {
			if t.base[old.slice] = old.position; old.handed != 0 {
				t.forgotten, t.mark = max(t.forgotten, t.mark), old.handed
			}
		}
		t.steps = slices.Delete(t.steps, 0, maxSteps/4)
	}
	t.steps = append(t.steps, s)
}

// highest returns the highest version that a slice may be behind on this trail.
func (t *trail) highest() uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	highest := t.forgotten
	if t.base != nil && slices.Min(t.base) < t.mark {
		highest = max(highest, t.mark)
	}
	for _, s := range t.steps {
		highest = max(highest, s.handed)
	}
	return highest
}

func (t *trail) end() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = time.Now()
}

func (t *trail) closed() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.ended.IsZero()
}

func (t *trail) expired() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !t.ended.IsZero() && time.Since(t.ended) > retention
}
