package barrier

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"time"
)

const (
	prefix = "replicas/"
	// answerTime is how long a replica has to answer before it is retired.
	answerTime = 10 * time.Second
	// askEvery is how often replicas that agree ask who is still alive.
	askEvery = time.Minute
)

// peer is another replica's record.
type peer struct {
	record
	encoded []byte
	// asked says that the record was there when this replica last asked, and has not changed since.
	asked bool
	// inherited says that this replica has taken over from it.
	inherited bool
}

// load takes in the records as the state holds them.
func (b *Book) load(records map[string][]byte, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.seenAskedAt = time.Time{} // an answer could not have been seen
		b.Logger.Warn("cannot read the replicas' records", "error", err)
		return
	}
	for key, p := range b.peers {
		if records[key] == nil {
			b.inherit(p) // whoever retired it may itself stop before it has told of that
			delete(b.peers, key)
		}
	}
	disputed := map[bucket]uint64{}
	for key, encoded := range records {
		if key != b.key {
			b.loadPeer(key, encoded, disputed)
		}
	}
	b.loadOwn(records[b.key])
	b.loaded = true
	for t := range b.tickets {
		t.judgeAgain()
	}
	// What was handed out until now is beyond the peer's barrier, and its client may have left untold.
	b.collectNewestSent(disputed)
	for key, sent := range disputed {
		if sent != 0 {
			b.markDue(key, sent)
		}
	}
	b.announce()
	b.wake()
}

// loadPeer adds to disputed the buckets in which the peer has begun to leave out
// other namespaces than this replica does.
func (b *Book) loadPeer(key string, encoded []byte, disputed map[bucket]uint64) {
	was, known := b.peers[key]
	if known && bytes.Equal(was.encoded, encoded) {
		return
	}
	p := &peer{encoded: encoded}
	if err := json.Unmarshal(encoded, &p.record); err != nil {
		p.record = record{} // it then differs in every view
	}
	b.peers[key] = p
	for kind, digest := range p.LeftOut {
		isNew := !known || was.LeftOut[kind] != digest
		if isNew && digest != b.own.LeftOut[kind] {
			disputed[bindingBucket(kind)] = 0
		}
	}
	if !known || was.Asked != p.Asked {
		b.own.Answered++
		b.unsaved = true
	}
}

func (b *Book) loadOwn(encoded []byte) {
	var stored record
	if json.Unmarshal(encoded, &stored) != nil {
		b.unsaved = true // it is not there yet, or another replica has taken this one for dead
		return
	}
	if stored.Asked != b.seenAsked || b.seenAskedAt.IsZero() {
		b.seenAsked, b.seenAskedAt = stored.Asked, time.Now()
	}
}

// inherit takes over from a replica that serves no more.
func (b *Book) inherit(p *peer) {
	if p.inherited {
		return
	}
	p.inherited = true
	for key, inherited := range p.Barriers {
		b.own.Barriers[key] = later(b.own.Barriers[key], inherited)
	}
	changed := append(differing(b.own.Views, p.Views), othersBucket)
	for _, kind := range differing(b.own.LeftOut, p.LeftOut) {
		changed = append(changed, bindingBucket(kind))
	}
	for _, key := range changed {
		b.markDue(key, Unseen)
	}
}

// findDead returns the replicas that have stopped or have not answered, and asks again when that is due.
func (b *Book) findDead() (keys []string) {
	waited := time.Duration(0)
	if b.seenAsked == b.own.Asked && !b.seenAskedAt.IsZero() {
		waited = time.Since(b.seenAskedAt)
	}
	inDispute := false
	for key, p := range b.peers {
		silent := p.asked && waited >= answerTime
		if p.Stopped || silent {
			keys = append(keys, key)
			continue
		}
		differs := !maps.Equal(p.Views, b.own.Views) || !maps.Equal(p.LeftOut, b.own.LeftOut)
		inDispute = inDispute || differs
	}
	othersLive := len(b.peers) > len(keys)
	askNow := b.own.Asked == 0 || waited >= askEvery || (inDispute && waited >= answerTime)
	if othersLive && askNow {
		b.own.Asked++
		b.unsaved = true
		for _, p := range b.peers {
			p.asked = true
		}
	}
	return keys
}

// foundAlone reports whether a read of the records, begun after this call, shows no other.
func (b *Book) foundAlone(ctx context.Context) bool {
	arrived := time.Now()
	b.mu.Lock()
	knowsOthers := len(b.peers) > 0 || !b.registered
	b.mu.Unlock()
	if knowsOthers || b.Store == nil {
		return !knowsOthers
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case b.listing <- struct{}{}:
		defer func() { <-b.listing }()
	case <-ctx.Done():
		return false
	}
	if b.aloneAt.After(arrived) {
		return true
	}
	began := time.Now()
	records, err := b.Store.List(ctx, prefix)
	if err != nil || len(records) != 1 || records[b.key] == nil {
		return false
	}
	b.aloneAt = began
	return true
}
