package feed

import (
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

const (
	// ringBytes bounds one ring, and allRingsBytes all of them together, of which
	// one tenant gets at most half.
	ringBytes     = 8 << 20
	allRingsBytes = 64 << 20
	// A ring whose tenant has no budget left may still hold overdraftBytes, or one
	// event, for overdraftTime. Its readers would otherwise miss every event.
	overdraftBytes = 512 << 10
	overdraftTime  = time.Second
	// entryBytes is what an entry takes besides its frame.
	entryBytes = 256
	// retention is how long a ring keeps what all its readers have had.
	retention = time.Minute
)

// entry is an event or a bookmark in a ring.
type entry struct {
	*events.Event
	// moved marks the deletion of an object that may have entered another slice.
	moved bool
	added time.Time
}

func (e entry) size() int64 { return int64(len(e.Frame) + entryBytes) }

// ring is a feed's recent entries. They are numbered from the feed's start.
type ring struct {
	entries []entry
	first   int
	// floor is the version after which every event is in the ring, or yet to come.
	floor uint64
	// bytes is the entries' size, and paid how much of it is taken from the budget.
	bytes, paid int64
}

func (r *ring) end() int             { return r.first + len(r.entries) }
func (r *ring) at(number int) *entry { return &r.entries[number-r.first] }

func (r *ring) add(e entry) {
	r.entries = append(r.entries, e)
	r.bytes += e.size()
}

func (r *ring) dropOldest() {
	oldest := r.entries[0]
	if oldest.Type != watch.Bookmark {
		r.floor = max(r.floor, oldest.Version)
	}
	r.bytes -= oldest.size()
	r.entries[0] = entry{}
	r.entries = r.entries[1:]
	r.first++
}

// pay brings what the ring has taken from the budget up or down to its size,
// and reports whether the budget allowed that.
func (f *feed) pay() bool {
	holder, due := f.query.Payer, f.ring.bytes-f.ring.paid
	if due < 0 {
		f.hub.memory.Give(holder, -due)
	}
	if due > 0 && !f.hub.memory.Take(holder, due, allRingsBytes) {
		return false
	}
	f.ring.paid = f.ring.bytes
	return true
}

// trim keeps the ring within its bounds, and drops the readers that are left behind.
func (f *feed) trim() {
	slowest := f.ring.end()
	for r := range f.readers {
		slowest = min(slowest, r.next)
	}
	for len(f.ring.entries) > 0 && f.mustDropOldest(f.ring.first < slowest) {
		if f.ring.first >= slowest {
			f.dropWaitingReaders()
		}
		f.ring.dropOldest()
	}
	if !f.pay() {
		f.tidySoon()
	}
}

func (f *feed) mustDropOldest(readByAll bool) bool {
	age, isLast := time.Since(f.ring.entries[0].added), len(f.ring.entries) == 1
	switch {
	case readByAll && age > retention:
		return true
	case f.ring.bytes > ringBytes && !isLast:
		return true
	case f.pay():
		return false
	}
	smallOverdraft := f.ring.bytes-f.ring.paid <= overdraftBytes || isLast
	return readByAll || !smallOverdraft || age > overdraftTime
}

// dropWaitingReaders ends the readers that still need the oldest entry.
func (f *feed) dropWaitingReaders() {
	for r := range f.readers {
		if r.next > f.ring.first {
			continue
		}
		if r.needs(f.ring.at(r.next)) {
			r.drop()
			continue
		}
		r.next++
	}
}
