package audit

import (
	"context"
	"net/netip"
	"time"

	"github.com/google/uuid"

	"gatehouse.dev/gatehouse/authn"
)

const (
	stageReceived = "RequestReceived"
	stageStarted  = "ResponseStarted"
	stageComplete = "ResponseComplete"
)

// Record is what is known about one request. It belongs to the goroutine that
// serves the request. The methods that Gatehouse's own routes use do nothing
// on a nil Record.
type Record struct {
	// ID is sent upstream as the Audit-ID, so both logs name the request alike.
	ID        string
	Received  time.Time
	URI       string
	Verb      string
	UserAgent string
	// Addresses lists the client first and the direct peer last.
	Addresses []netip.Addr
	// Object is what the request is about; zero for other paths.
	Object ObjectRef
	// AsUser and AsGroups are the identity that went upstream.
	AsUser   string
	AsGroups []string
	// Tenant and Profile are what the request ran as.
	Tenant, Profile string
	// Code is the response's status, and Refusal the message if Gatehouse refused.
	Code    int
	Refusal string
	// Allowed says that policy admitted the request.
	Allowed bool

	log         *Log
	user        *authn.Identity
	annotations []annotation
	late        bool
	// written is the size of the events so far, and groupBytes the part of it
	// that lists the user's groups.
	written, groupBytes int
}

// ObjectRef names the target of a resource request.
type ObjectRef struct {
	APIGroup, APIVersion, Resource, Subresource, Namespace, Name string
}

type annotation struct{ key, value string }

// Begin makes r the record of a request that has just arrived.
func (l *Log) Begin(r *Record) {
	r.log, r.ID, r.Received = l, uuid.NewString(), time.Now()
	r.late = l.Full()
}

// Late reports that the request arrived while the log was full. Its record may
// be dropped, so it must not be served.
func (r *Record) Late() bool { return r.late }

// Begun reports whether an event has been queued, so that Finish must follow.
func (r *Record) Begun() bool { return r.written > 0 }

// Size returns the bytes of the events so far, without the user's groups, which
// the user does not choose.
func (r *Record) Size() int { return r.written - r.groupBytes }

// Anonymous reports that no caller has been verified.
func (r *Record) Anonymous() bool { return r.user == nil }

// ClientAddr returns the caller's address, as far as trusted proxies vouch for it.
func (r *Record) ClientAddr() netip.Addr {
	if r == nil || len(r.Addresses) == 0 {
		return netip.Addr{}
	}
	return r.Addresses[0]
}

// SetUser names the verified caller.
func (r *Record) SetUser(id *authn.Identity) {
	if r != nil {
		r.user = id
	}
}

// Annotate sets an annotation. Keys start with gatehouse.dev/.
func (r *Record) Annotate(key, value string) {
	if r == nil {
		return
	}
	for i := range r.annotations {
		if r.annotations[i].key == key {
			r.annotations[i].value = value
			return
		}
	}
	r.annotations = append(r.annotations, annotation{key, value})
}

// Commit writes a RequestReceived event and waits until the writer has it.
// What must not happen unrecorded happens only after Commit returns nil.
func (r *Record) Commit() error {
	if r == nil {
		return nil
	}
	return r.log.commit(r)
}

// Started queues a ResponseStarted event, so that a stream shows while it is open.
func (r *Record) Started() { r.log.add(r, stageStarted, nil) }

// Finish queues the ResponseComplete event.
func (r *Record) Finish() { r.log.add(r, stageComplete, nil) }

type contextKey struct{}

// NewContext returns a context that carries r.
func NewContext(ctx context.Context, r *Record) context.Context {
	return context.WithValue(ctx, contextKey{}, r)
}

// FromContext returns the request's record, or nil.
func FromContext(ctx context.Context) *Record {
	r, _ := ctx.Value(contextKey{}).(*Record)
	return r
}
