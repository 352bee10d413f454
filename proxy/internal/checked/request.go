package checked

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// maxAttempts bounds how often a request starts again because its object changed.
const maxAttempts = 10

var (
	// errNotOwned means that the object is absent or is not the option's.
	errNotOwned = errors.New("not the caller's object")
	// errChanged means that the object changed since it was read, and that
	// nothing was stored.
	errChanged = errors.New("the object changed")
)

// denial is an option's refusal, after which the next option is tried.
type denial struct{ error }

// Request is a caller's request about one object, or to delete a collection.
type Request struct {
	Send    wire.Sender
	Shared  *Shared
	APIs    *LocalAPIs
	Caller  *authn.Identity
	Request authz.Request
	// Call is the request as the caller sent it.
	Call wire.Call
	// Discover returns what discovery says of the resource, or cluster.ErrNoResource.
	Discover func(context.Context) (metav1.APIResource, error)

	// Rehearse, if set, makes the request stop short of every write, and is told
	// of each guard in warn mode that it fails.
	Rehearse func(authz.GuardWarning)

	account *account
	// found and deprecations are from the latest read of the object.
	found        bool
	deprecations []string
}

// Handles reports whether Serve can answer the request. For any other
// subresource, Admit judges the parent and the request is forwarded as it is.
func Handles(req *authz.Request) bool {
	edits := req.Verb == "update" || req.Verb == "patch"
	return wholeObject(req) || isEviction(req) || (edits && req.Subresource != "proxy")
}

// wholeObject reports whether the request is for an object, its status or its
// scale. Only those are known to honour dryRun; a token request ignores it.
func wholeObject(req *authz.Request) bool {
	isView := req.Subresource == "status" || req.Subresource == "scale"
	return req.Subresource == "" || (isView && req.Verb != "create" && req.Verb != "delete")
}

func isEviction(req *authz.Request) bool {
	return req.APIGroup == "" && req.Resource == "pods" && req.Subresource == "eviction" && req.Verb == "create"
}

// Serve answers under the first option that admits the request, and returns
// that option. An *Answer as the error is safe to relay. Call Release once the
// caller has been answered.
func (r *Request) Serve(ctx context.Context, options []authz.Option) (*Reply, *authz.Option, error) {
	r.account = r.Shared.open(options[0].Grant, r.Caller)
	var attempt attempt
	switch req := &r.Request; {
	case req.Verb == "get":
		attempt = r.get
	case req.Verb == "delete":
		attempt = r.delete
	case isEviction(req):
		attempt = r.evict
	case req.Verb == "create":
		attempt = r.create
	case req.Verb == "update", req.Verb == "patch":
		attempt = r.update
	default:
		return nil, nil, wire.NoMethod()
	}
	reply, option, err := r.try(ctx, options, attempt)
	if errors.Is(err, errNotOwned) && !r.found && r.lacksResource(ctx) {
		return nil, nil, wire.NoResource()
	}
	if err == nil && r.Request.Verb != "get" {
		r.Release() // a write's reply is still upstream
	}
	return reply, option, r.finalError(err)
}

// Admit returns the first option that covers a subresource's parent. Call
// Release after it, as after Serve.
func (r *Request) Admit(ctx context.Context, options []authz.Option) (*authz.Option, error) {
	r.account = r.Shared.open(options[0].Grant, r.Caller)
	_, option, err := r.try(ctx, options, func(ctx context.Context, o *authz.Option) (*Reply, error) {
		_, err := r.readAndJudge(ctx, o)
		return nil, err
	})
	return option, r.finalError(err)
}

// lacksResource tells a resource that is not installed from an object that is absent.
func (r *Request) lacksResource(ctx context.Context) bool {
	_, err := r.Discover(ctx)
	return errors.Is(err, cluster.ErrNoResource)
}

// Release gives back the memory that the request holds.
func (r *Request) Release() {
	if r.account != nil {
		r.account.keepOnly(0)
	}
}

type attempt func(context.Context, *authz.Option) (*Reply, error)

func (r *Request) try(ctx context.Context, options []authz.Option, attempt attempt) (*Reply, *authz.Option, error) {
	leave, err := r.awaitEarlierWrites(ctx)
	if err != nil {
		return nil, nil, err
	}
	defer leave()

	var denied error
	held := r.account.held
	for i := range options {
		reply, err := r.repeat(ctx, func() (*Reply, error) {
			r.account.keepOnly(held) // nothing of an earlier attempt is kept
			return attempt(ctx, &options[i])
		})
		if _, ok := errors.AsType[denial](err); ok {
			denied = cmp.Or(denied, err)
		} else if !errors.Is(err, errNotOwned) {
			return reply, &options[i], err
		}
	}
	return nil, nil, cmp.Or(denied, errNotOwned)
}

// awaitEarlierWrites lets a tenant's writes to one object go one at a time.
// Each is pinned to a version, so of several at once all but one would fail.
func (r *Request) awaitEarlierWrites(ctx context.Context) (leave func(), err error) {
	req := &r.Request
	if req.Name == "" || req.Verb == "get" || !Handles(req) || r.Rehearse != nil {
		return func() {}, nil
	}
	waiting, cancel := context.WithTimeout(ctx, writeWait)
	defer cancel()
	leave, err = r.Shared.writes.enter(waiting, objectKey{r.account.holder.Group, req.APIGroup, req.Resource, req.Namespace, req.Name}, 1, 1)
	if err != nil {
		return nil, tooLong(ctx, "checked writes to one object go one at a time, and this one waited %s for its turn; nothing was stored, so try again", writeWait)
	}
	return leave, nil
}

func (r *Request) repeat(ctx context.Context, attempt func() (*Reply, error)) (*Reply, error) {
	for n := 1; ; n++ {
		reply, err := attempt()
		if !errors.Is(err, errChanged) {
			return reply, err
		}
		if n == maxAttempts {
			return nil, r.conflict("the object kept changing while Gatehouse checked the request; nothing was stored, so try again")
		}
		// Writers that collide would otherwise collide again.
		select {
		case <-time.After(rand.N(time.Millisecond << min(n, 7))): //nolint:gosec // jitter
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// finalError words the outcome for the caller, when there is no other option to try.
func (r *Request) finalError(err error) error {
	if errors.Is(err, errNotOwned) {
		refusal := asRefusal(apierrors.NewNotFound(r.resource(), r.Request.Name))
		refusal.Warnings, refusal.Denied = r.deprecations, r.found
		return refusal
	}
	if d, ok := errors.AsType[denial](err); ok {
		return wire.Refuse(http.StatusForbidden, "%s", authz.Denial(r.Caller, r.Request, d.Error()))
	}
	return err
}

// readAndJudge is for subresources that cannot be tried first.
func (r *Request) readAndJudge(ctx context.Context, o *authz.Option) (*object, error) {
	stored, err := r.readOwned(ctx, o)
	if err != nil {
		return nil, err
	}
	onlyReads := r.Request.Verb == "get" && !r.Request.RunsCommands()
	if onlyReads || r.Request.Verb == "delete" {
		return stored, nil
	}
	return stored, r.judge(ctx, o, unchanged(stored))
}

func (r *Request) resource() schema.GroupResource {
	return schema.GroupResource{Group: r.Request.APIGroup, Resource: r.Request.Resource}
}

func (r *Request) conflict(why string) error {
	return asRefusal(apierrors.NewConflict(r.resource(), r.Request.Name, errors.New(why)))
}

// asRefusal words a refusal exactly as the apiserver would.
func asRefusal(err *apierrors.StatusError) *wire.Refusal {
	return &wire.Refusal{Code: int(err.ErrStatus.Code), Message: err.ErrStatus.Message, Details: err.ErrStatus.Details}
}
