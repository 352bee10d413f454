package audit

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/authn"
)

const (
	countInterval = 10 * time.Second
	// In one interval this many users, and this many networks of strangers, get
	// a count of their own. The others share one.
	maxCountedUsers    = 48
	maxCountedNetworks = 16
	// maxSampleBytes bounds the caller's text in the record of a count.
	maxSampleBytes = 128
)

// counts holds the refusals that get no record of their own.
type counts struct {
	total atomic.Uint64

	mu              sync.Mutex
	byCaller        map[caller]*count
	users, networks int
	others          *count
}

// count stands for several refusals, and describes the first.
type count struct {
	first    Record
	refusals int
}

// Count takes the place of Finish. The request is counted in one record with
// its caller's other refusals of the same ten seconds.
func (r *Record) Count() {
	c := &r.log.counts
	c.total.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.countFor(r).refusals++
}

// Counted returns how many refusals got no record of their own.
func (l *Log) Counted() uint64 { return l.counts.total.Load() }

func (c *counts) countFor(r *Record) *count {
	if known := c.byCaller[r.caller()]; known != nil {
		return known
	}
	switch {
	case r.user != nil && c.users < maxCountedUsers:
		c.users++
	case r.user == nil && c.networks < maxCountedNetworks:
		c.networks++
	default:
		if c.others == nil {
			c.others = &count{first: Record{ID: r.ID, Received: r.Received, Code: r.Code, Refusal: "refusals of callers too many to name"}}
		}
		return c.others
	}
	if c.byCaller == nil {
		c.byCaller = map[caller]*count{}
	}
	added := &count{first: r.sample()}
	c.byCaller[r.caller()] = added
	return added
}

// sample returns a short copy of the record.
func (r *Record) sample() Record {
	sample := Record{
		ID: r.ID, Received: r.Received, Addresses: r.Addresses, Tenant: r.Tenant, Code: r.Code,
		URI: shorten(r.URI), Verb: shorten(r.Verb), Refusal: shorten(r.Refusal),
	}
	if r.user != nil {
		sample.user = &authn.Identity{Source: r.user.Source, User: r.user.User, Email: r.user.Email}
	}
	return sample
}

func shorten(text string) string {
	if len(text) > maxSampleBytes {
		return text[:maxSampleBytes] + "..."
	}
	return text
}

// queueCounts queues a record for each count, and starts them again.
func (l *Log) queueCounts() {
	c := &l.counts
	c.mu.Lock()
	byCaller, others := c.byCaller, c.others
	c.byCaller, c.others, c.users, c.networks = nil, nil, 0, 0
	c.mu.Unlock()

	for _, counted := range byCaller {
		l.queueCount(counted)
	}
	if others != nil {
		l.queueCount(others)
	}
}

func (l *Log) queueCount(c *count) {
	c.first.Annotate("gatehouse.dev/refusals-counted", strconv.Itoa(c.refusals))
	l.add(&c.first, stageComplete, nil)
}
