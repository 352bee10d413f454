// Package share divides what the process has a fixed amount of among those who
// ask for it.
//
// It trusts its user to name the holders. It guarantees that no holder, and no
// group of holders, can take everything from the others.
package share

import "sync"

// Holder is who takes from a Pool. Group is usually a tenant, and Member one of
// its callers. A holder without a Member stands alone.
type Holder struct{ Group, Member string }

// Pool lets nobody hold more than is still free. A group can therefore take half
// of an idle pool, the next group half of the rest, and a newcomer always finds
// room. A member's own holding counts twice, so one alone gets a third, and
// leaves room for the rest of its group. What it holds in other groups counts
// too, so in any number of them it gets half. The zero Pool is ready to use.
type Pool struct {
	mu    sync.Mutex
	total int64
	// held has an entry without a Member for each group, and one without a Group for each member.
	held map[Holder]int64
}

// Take reports whether the holder got the amount, from a pool of that size.
// It never waits.
func (p *Pool) Take(holder Holder, amount, size int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	weight := p.held[Holder{Group: holder.Group}]
	if holder.Member != "" {
		weight += p.held[Holder{Member: holder.Member}]
	}
	free := size - p.total
	if amount > free || weight >= free {
		return false
	}
	p.add(holder, amount)
	return true
}

// Give returns what Take gave.
func (p *Pool) Give(holder Holder, amount int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.add(holder, -amount)
}

func (p *Pool) add(holder Holder, amount int64) {
	if p.held == nil {
		p.held = map[Holder]int64{}
	}
	p.total += amount
	p.addTo(Holder{Group: holder.Group}, amount)
	if holder.Member != "" {
		p.addTo(Holder{Member: holder.Member}, amount)
	}
}

func (p *Pool) addTo(holder Holder, amount int64) {
	p.held[holder] += amount
	if p.held[holder] == 0 {
		delete(p.held, holder)
	}
}
