package feed

import (
	"cmp"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/watch"

	"gatehouse.dev/gatehouse/proxy/internal/events"
)

// waitingBytes bounds the events that wait to be sorted.
const waitingBytes = 2 << 20

// arrival is an event or a bookmark of one stream.
type arrival struct {
	*events.Event
	stream int
}

// order sorts what a feed's streams deliver, and knows how far each has come.
type order struct {
	waiting []arrival
	bytes   int

	// positions hold the version up to which each stream has been published, and
	// progress is the lowest of them.
	positions []uint64
	progress  uint64
	// highest is the newest event that has been published.
	highest uint64
	// bookmarks hold each stream's latest, until it has been passed on or overtaken.
	bookmarks []*events.Event
}

func newOrder(streams int, base uint64) order {
	return order{positions: slices.Repeat([]uint64{base}, streams), progress: base, bookmarks: make([]*events.Event, streams)}
}

func byVersion(a, b arrival) int { return cmp.Compare(a.Version, b.Version) }

func (o *order) add(a arrival) {
	o.waiting = append(o.waiting, a)
	o.bytes += len(a.Frame)
}

func (o *order) empty() bool { return len(o.waiting) == 0 }
func (o *order) full() bool  { return o.bytes > waitingBytes }

func (o *order) newestWaiting() uint64 {
	if o.empty() {
		return 0
	}
	return slices.MaxFunc(o.waiting, byVersion).Version
}

func (o *order) takeAll() []arrival { return o.take(math.MaxUint64) }

// take returns the waiting arrivals up to a version, sorted.
func (o *order) take(upTo uint64) []arrival {
	slices.SortStableFunc(o.waiting, byVersion)
	count := 0
	for count < len(o.waiting) && o.waiting[count].Version <= upTo {
		o.bytes -= len(o.waiting[count].Frame)
		count++
	}
	taken := o.waiting[:count]
	o.waiting = append([]arrival(nil), o.waiting[count:]...)
	return taken
}

// advance notes that an arrival is published, and reports whether it is an
// event that belongs before one that was.
func (o *order) advance(a arrival) (late bool) {
	o.positions[a.stream] = max(o.positions[a.stream], a.Version)
	if a.Type == watch.Bookmark {
		o.bookmarks[a.stream] = a.Event
		return false
	}
	late = a.Version < o.highest
	o.highest = max(o.highest, a.Version)
	return late
}

// dueBookmark ends a batch. It returns a bookmark up to which every event has
// been published, and none beyond, or nil.
func (o *order) dueBookmark() (due *events.Event) {
	o.progress = slices.Min(o.positions)
	for i, bookmark := range o.bookmarks {
		if bookmark == nil || bookmark.Version > o.progress {
			continue
		}
		o.bookmarks[i] = nil
		isBest := due == nil || bookmark.Version > due.Version
		if isBest && bookmark.Version >= o.highest {
			due = bookmark
		}
	}
	return due
}
