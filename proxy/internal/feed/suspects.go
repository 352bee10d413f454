package feed

import (
	"hash/crc32"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"gatehouse.dev/gatehouse/internal/share"
)

const (
	// maxScopes and maxSpans bound the memory of suspect versions. What does not
	// fit is widened, never forgotten.
	maxScopes = 4096
	maxSpans  = 32
	// scopeBytes is the most that one scope's suspects take.
	scopeBytes = 1280
)

// span is the versions from one to another, both included.
type span struct{ from, to uint64 }

// suspects are the versions whose events this process may have sent out of order.
type suspects struct {
	room    share.Room
	byScope *simplelru.LRU[string, *scopeSuspects]
	// upTo holds, for each bucket of resources, the newest suspect of the scopes that were evicted.
	upTo map[bucket]uint64
}

// bucket stands for the resources that hash to it, since a workload cluster can claim to have any number.
type bucket uint8

func bucketOf(q *Query) bucket { return bucket(crc32.ChecksumIEEE([]byte(q.Resource)) % 256) }

type scopeSuspects struct {
	resource bucket
	// spans are in order, and apart.
	spans []span
}

func newSuspects(room share.Room) *suspects {
	s := &suspects{room: room, upTo: map[bucket]uint64{}}
	s.byScope, _ = simplelru.NewLRU(maxScopes, s.evicted) // fails only for a size below one
	return s
}

func (s *suspects) evicted(_ string, old *scopeSuspects) {
	s.upTo[old.resource] = max(s.upTo[old.resource], old.spans[len(old.spans)-1].to)
}

func (s *suspects) add(q *Query, added span) {
	known, found := s.byScope.Get(q.Scope)
	if !found {
		known = &scopeSuspects{resource: bucketOf(q)}
	}
	spans := known.spans
	for len(spans) > 0 && spans[len(spans)-1].to >= added.from {
		last := spans[len(spans)-1]
		added = span{min(added.from, last.from), max(added.to, last.to)}
		spans = spans[:len(spans)-1]
	}
	spans = append(spans, added)
	if len(spans) > maxSpans {
		spans[1].from = spans[0].from
		spans = slices.Delete(spans, 0, 1)
	}
	known.spans = spans
	s.byScope.Add(q.Scope, known)
	if !found && !s.room.Keep("suspects", int64(s.byScope.Len())*scopeBytes) {
		s.byScope.RemoveOldest()
	}
}

func (s *suspects) contain(q *Query, version uint64) bool {
	if version <= s.upTo[bucketOf(q)] {
		return true
	}
	known, found := s.byScope.Peek(q.Scope)
	return found && slices.ContainsFunc(known.spans, func(s span) bool { return s.from <= version && version <= s.to })
}
