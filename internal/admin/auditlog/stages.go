package auditlog

import (
	"container/list"
	"hash/maphash"
)

const (
	// maxOpenBytes bounds the requests that wait for their last stage.
	maxOpenBytes = 16 << 20
	// maxRemembered bounds each generation of a recentKeys.
	maxRemembered = 1 << 17
)

// stages joins the records of one request. An early stage waits for the last,
// which knows the answer. It is handed over by itself if the logs end first,
// or if too many others are waiting.
type stages struct {
	each func(Record)
	seed maphash.Seed

	open      map[uint64]*list.Element
	byAge     list.List // of *openRequest
	openBytes int

	// handedOver has the requests that could not wait for their last stage.
	handedOver recentKeys
	// ended has those whose last stage came first, as it does when the newer
	// of two files is read first.
	ended recentKeys
}

type openRequest struct {
	key    uint64
	record Record
	size   int
}

func newStages(each func(Record)) *stages {
	return &stages{each: each, seed: maphash.MakeSeed(), open: map[uint64]*list.Element{}}
}

func (s *stages) add(e *event) {
	// An ID is not enough. A client of the apiserver may choose its own, and
	// Gatehouse gives the same one to every call that it makes for a request.
	key := maphash.Comparable(s.seed, [...]string{e.AuditID, e.Received, e.Verb, e.RequestURI, e.User.Username})
	earlier, isOpen := s.open[key]
	if isOpen {
		s.remove(earlier)
	}
	if s.handedOver.has(key) {
		return
	}

	if e.isFinal() {
		// Plain reads are too many to remember, and too short to span two files.
		plainRead := (e.Verb == "get" || e.Verb == "list") && e.ObjectRef.Subresource == ""
		if !isOpen && !plainRead {
			s.ended.add(key)
		}
		s.each(e.record())
		return
	}
	if s.ended.has(key) {
		return
	}

	request := &openRequest{key: key, record: e.record()}
	request.size = sizeOf(&request.record)
	s.open[key] = s.byAge.PushBack(request)
	s.openBytes += request.size
	for s.openBytes > maxOpenBytes {
		s.handOverOldest()
	}
}

// finish hands over the requests whose last stage never came.
func (s *stages) finish() {
	for s.byAge.Len() > 0 {
		s.handOverOldest()
	}
}

func (s *stages) handOverOldest() {
	request := s.remove(s.byAge.Front())
	s.handedOver.add(request.key)
	s.each(request.record)
}

func (s *stages) remove(element *list.Element) *openRequest {
	request, _ := s.byAge.Remove(element).(*openRequest)
	delete(s.open, request.key)
	s.openBytes -= request.size
	return request
}

// sizeOf estimates the memory that an open request holds.
func sizeOf(r *Record) int {
	const fixed, perString = 400, 16
	o := &r.Object
	size := fixed
	for _, text := range [...]string{
		r.User, r.ImpersonatedUser, r.Verb, r.URI, r.Decision, r.Cluster, r.Tenant, r.Profile, r.Approval,
		o.APIGroup, o.APIVersion, o.Resource, o.Subresource, o.Namespace, o.Name,
	} {
		size += len(text)
	}
	for _, group := range r.Groups {
		size += perString + len(group)
	}
	return size
}

// recentKeys is a set that forgets its older half when it is full.
type recentKeys struct{ newer, older map[uint64]bool }

func (r *recentKeys) has(key uint64) bool { return r.newer[key] || r.older[key] }

func (r *recentKeys) add(key uint64) {
	if r.newer == nil || len(r.newer) >= maxRemembered {
		r.newer, r.older = map[uint64]bool{}, r.newer
	}
	r.newer[key] = true
}
