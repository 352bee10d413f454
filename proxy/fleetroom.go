package proxy

import (
	"net/http"
	"strings"
	"sync"

	"gatehouse.dev/gatehouse/internal/kube/meter"
	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// backendBytes is about what a running backend takes before it knows anything.
const backendBytes = 128 << 10

// room is what one backend keeps in memory, as a part of its owner's share.
type room struct {
	pool  *share.Pool
	size  int64
	owner share.Holder

	mu sync.Mutex
	// parts is nil once the backend has been dropped.
	parts map[string]int64
}

func (f *fleet) newRoom(owner string) *room {
	return &room{pool: &f.kept, size: share.FleetBytes(), owner: share.Holder{Group: owner}, parts: map[string]int64{}}
}

// keep is a share.Room. No part takes so much that the cluster has no room for its others.
func (r *room) keep(part string, bytes int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	more := bytes - r.parts[part]
	switch {
	case r.parts == nil:
		return false
	case more <= 0:
		r.pool.Give(r.owner, -more)
	case bytes > r.size/16 || !r.pool.Take(r.owner, more, r.size):
		return false
	}
	r.parts[part] = bytes
	return true
}

func (r *room) release() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, bytes := range r.parts {
		r.pool.Give(r.owner, bytes)
	}
	r.parts = nil
}

// makeRoom takes what a new backend starts with, and what an honest cluster's
// roles will need, by dropping idle backends of the same owner if need be.
func (f *fleet) makeRoom(r *room) error {
	const withRoles = 4 * backendBytes
	for !r.keep("backend", withRoles) {
		if !f.dropIdlest(r.owner) {
			return wire.Refuse(http.StatusTooManyRequests,
				"too many of this owner's clusters are in use at once; close some watches, or an administrator can raise the memory limit").Retryable()
		}
	}
	r.keep("backend", backendBytes)
	return nil
}

func (f *fleet) dropIdlest(owner share.Holder) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	var idlest *backend
	for _, b := range f.backends {
		isIdle := b.users == 0 && b.room.owner == owner
		if isIdle && (idlest == nil || b.idleSince.Before(idlest.idleSince)) {
			idlest = b
		}
	}
	if idlest != nil {
		f.drop(idlest)
	}
	return idlest != nil
}

// meterAnswer is for the answer to a call whose body Gatehouse reads itself.
func (b *backend) meterAnswer(call *wire.Call, response *http.Response) {
	if b.answers.Pool == nil {
		return
	}
	kind := meter.Objects()
	isReview := strings.HasPrefix(call.Path, "/apis/authorization.k8s.io/")
	if response.StatusCode >= http.StatusMultipleChoices || isReview || call.Lookup {
		kind = meter.Decoded()
	}
	b.answers.Watch(response, kind)
}
