package audit

import (
	"net/netip"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/share"
)

// A quota is in bytes of records. The burst of one caller holds some two
// thousand refusals, and its rate about nine a second.
const (
	callerBurst, callerRate   = 2 << 20, 8 << 10
	processBurst, processRate = 16 << 20, 32 << 10
	// Once half of the process's burst is spent, the rest is kept for the callers
	// that have spent less than quietBytes.
	quietBytes = 64 << 10
	// usualRecordBytes is charged for a record that was never written.
	usualRecordBytes = 1 << 10
	maxQuotaCallers  = 10000
)

// Standing says whether a Quota has room for a record.
type Standing int

// The standings.
const (
	// CallerOver means that the record's own caller has used up its part.
	CallerOver Standing = iota
	// ProcessOver means that the callers together have used up the whole.
	ProcessOver
	// Within means that the record can be written.
	Within
)

// caller is a verified user or, for a stranger, a network.
type caller struct {
	source, user string
	network      netip.Prefix
}

func (r *Record) caller() caller {
	if r.user == nil {
		return caller{network: share.Network(r.ClientAddr())}
	}
	return caller{source: r.user.Source, user: r.user.User}
}

// Quota bounds one kind of records, for each caller and for the process.
type Quota struct {
	mu      sync.Mutex
	process *rate.Limiter
	callers *simplelru.LRU[caller, *rate.Limiter]
}

// NewQuota returns an unspent quota.
func NewQuota() *Quota {
	callers, _ := simplelru.NewLRU[caller, *rate.Limiter](maxQuotaCallers, nil) // fails only for a size below one
	return &Quota{process: rate.NewLimiter(processRate, processBurst), callers: callers}
}

// Standing charges nothing.
func (q *Quota) Standing(r *Record) Standing {
	q.mu.Lock()
	defer q.mu.Unlock()
	own := float64(callerBurst)
	if limiter, known := q.callers.Get(r.caller()); known {
		own = limiter.Tokens()
	}
	common := q.process.Tokens()
	quiet := own > callerBurst-quietBytes
	switch {
	case own <= 0:
		return CallerOver
	case common <= 0, !quiet && common < processBurst/2:
		return ProcessOver
	}
	return Within
}

// Charge takes what the record has written, into debt if need be. A record that
// was only counted costs its caller alone, so that a loop is still noticed.
func (q *Quota) Charge(r *Record) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limiter, known := q.callers.Get(r.caller())
	if !known {
		limiter = rate.NewLimiter(callerRate, callerBurst)
		q.callers.Add(r.caller(), limiter)
	}
	now := time.Now()
	if r.written == 0 {
		limiter.ReserveN(now, usualRecordBytes)
		return
	}
	limiter.ReserveN(now, min(r.written, callerBurst))
	q.process.ReserveN(now, r.written)
}
