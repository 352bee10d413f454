package checked

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// absentVersion pins absence. No object has this version, so an update or an
// apply that carries it creates the object or conflicts.
const absentVersion = "1"

// create checks a POST to a collection.
func (r *Request) create(ctx context.Context, o *authz.Option) (*Reply, error) {
	b, err := r.readBody(ctx)
	if err != nil {
		return nil, err
	}
	// Refusing first keeps the apiserver from saying whether a name is taken.
	if !o.AllowsName(b.name) {
		return nil, denial{o.NameRefusal()}
	}
	p := pins{labels: o.Stamp()}
	if b.name == "" && b.err == nil {
		// generateName would give the real write another name.
		held := r.account.held
		named, _, err := r.dryRunPinned(ctx, o, b, p, nil)
		if err != nil {
			return nil, err
		}
		p.name = named.name
		r.account.keepOnly(held)
	}
	reply, err := r.checkAndSend(ctx, o, b, p, change{})
	if taken, ok := errors.AsType[*wire.Answer](err); ok && p.name != "" && taken.Code == http.StatusConflict {
		return nil, errChanged
	}
	return reply, err
}

// update checks a PUT or a patch of any type.
func (r *Request) update(ctx context.Context, o *authz.Option) (*Reply, error) {
	// This comes first: a malformed patch makes the apiserver quote the object.
	stored, err := r.read(ctx, o)
	if err != nil {
		return nil, err
	}
	mayCreate := r.Request.MayCreate && r.Request.Subresource == ""
	if (stored == nil && !mayCreate) || (stored != nil && !stored.owned) {
		return nil, errNotOwned
	}
	b, err := r.readBody(ctx)
	if err != nil {
		return nil, err
	}
	if stored == nil {
		return r.checkAndSend(ctx, o, b, pins{version: absentVersion, labels: o.Stamp()}, change{})
	}
	if stored.version == "" {
		return nil, denial{errors.New("this API has no resourceVersions, so a write to it cannot be checked")}
	}

	p := pins{uid: stored.uid, version: stored.version}
	if !wholeObject(&r.Request) {
		return r.sendWithoutDryRun(ctx, o, b, p, stored)
	}
	if mayCreate && stored.uid != "" && admitsEveryVersion(o, stored) {
		// The uid keeps the write from creating. The version would make it lose to
		// unchecked writes, which wait in no queue.
		p.version, stored.anyVersion = "", true
	}
	old := stored
	if r.Request.Subresource == "scale" {
		old, err = r.read(ctx, o, "scale")
		switch {
		case err != nil:
			return nil, err
		case old == nil:
			return nil, errNotOwned
		case old.version != p.version:
			return nil, errChanged
		}
	}
	return r.checkAndSend(ctx, o, b, p, change{stored: stored, old: old})
}

// admitsEveryVersion reports whether the option allows any change to the object,
// and so has conditions only for a write that creates it.
func admitsEveryVersion(o *authz.Option, stored *object) bool {
	unlabelled := &unstructured.Unstructured{}
	unlabelled.SetName(stored.name)
	return !o.HasChecks() && o.Owns(unlabelled)
}

func (r *Request) checkAndSend(ctx context.Context, o *authz.Option, b *body, p pins, c change) (*Reply, error) {
	warnings, err := r.tryOriginal(ctx, o, b, p, c.stored)
	if err != nil {
		return nil, err
	}
	var call wire.Call
	c.result, call, err = r.dryRunPinned(ctx, o, b, p, c.stored)
	if err != nil {
		return nil, err
	}
	if err := r.judge(ctx, o, c); err != nil {
		return nil, err
	}

	var reply *Reply
	if p.version == absentVersion && call.Query.Get("dryRun") == metav1.DryRunAll {
		reply, err = r.dryCreate(ctx, o, b, p, call)
	} else {
		reply, err = r.commit(ctx, o, call, c.stored)
	}
	if err == nil && b.duplicates && warnings != nil {
		reply.Header["Warning"] = warnings
	}
	return reply, err
}

// dryCreate answers the caller's own dry run of an update that creates. The
// apiserver would show the pin for absence as the object's version, so it is
// left out, and a 201 proves that there was no object.
func (r *Request) dryCreate(ctx context.Context, o *authz.Option, b *body, p pins, pinned wire.Call) (*Reply, error) {
	call, err := r.pinned(ctx, b, pins{labels: p.labels})
	if err != nil {
		return nil, err
	}
	call.As = o.Grant
	response, err := r.Send(ctx, call)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusCreated {
		return &Reply{Code: response.StatusCode, Header: response.Header, Body: response.Body}, nil
	}
	response.Body.Close()
	// That may have been about another's object. The pinned call's errors are safe.
	return r.commit(ctx, o, pinned, nil)
}

// tryOriginal lets the apiserver object to the body as the caller sent it, where
// pinning would hide something, such as a stale resourceVersion. It returns the
// apiserver's warnings.
func (r *Request) tryOriginal(ctx context.Context, o *authz.Option, b *body, p pins, stored *object) ([]string, error) {
	if !b.hides(p, r.Call.Method) {
		return nil, nil
	}
	held := r.account.held
	answer, err := r.dryRun(ctx, o, r.Call, stored)
	// Unpinned, it may have met an object that has gone again. Only what is said
	// about the body alone, or about creating it, is safe to pass on.
	absent := p.version == absentVersion
	if refused, ok := errors.AsType[*wire.Answer](err); ok && absent && refused.Code != http.StatusBadRequest {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r.account.keepOnly(held)
	if absent && answer.Code != http.StatusCreated {
		return nil, nil
	}
	return answer.Header["Warning"], nil
}

// sendWithoutDryRun is for subresources that might not honour dryRun.
func (r *Request) sendWithoutDryRun(ctx context.Context, o *authz.Option, b *body, p pins, stored *object) (*Reply, error) {
	if err := r.judge(ctx, o, unchanged(stored)); err != nil {
		return nil, err
	}
	if (b.version != "" && b.version != p.version) || (b.uid != "" && b.uid != p.uid) {
		return nil, r.conflict("the object has been modified; please apply your changes to the latest version and try again")
	}
	call, err := r.pinned(ctx, b, p)
	if err != nil {
		return nil, err
	}
	return r.commit(ctx, o, call, stored)
}

// dryRunPinned returns what the pinned call would store, and that call.
func (r *Request) dryRunPinned(ctx context.Context, o *authz.Option, b *body, p pins, stored *object) (*object, wire.Call, error) {
	call, err := r.pinned(ctx, b, p)
	if err != nil {
		return nil, call, err
	}
	answer, err := r.dryRun(ctx, o, call, stored)
	if err != nil {
		return nil, call, err
	}
	result, err := r.inspect(ctx, o, answer)
	if err != nil {
		return nil, call, err
	}
	if result.Kind == "Status" && result.APIVersion == "v1" {
		return nil, call, denial{errors.New("the write has to be checked, and a dry run of this API returns no object to check; " +
			"an administrator can grant it by a rule without names, labels or checks")}
	}
	return result, call, nil
}

// pinned returns the caller's call with the pins in its body.
func (r *Request) pinned(ctx context.Context, b *body, p pins) (wire.Call, error) {
	call := r.Call
	err := r.account.step(ctx, b.large, func() error {
		var err error
		call.Body, err = b.pin(p)
		if err != nil {
			return wire.Refuse(http.StatusBadRequest, "Gatehouse has to read this body to check it, and cannot: %v", err)
		}
		return r.account.hold(cap(call.Body))
	})
	return call, err
}

func (r *Request) dryRun(ctx context.Context, o *authz.Option, call wire.Call, stored *object) (*wire.Answer, error) {
	if !o.TrustsDryRun(r.Request.APIGroup) {
		aggregated, err := r.APIs.aggregated(ctx, r.Send, o.Grant, &r.Request)
		if err != nil {
			return nil, err
		}
		if aggregated {
			return nil, denial{fmt.Errorf("%s is an aggregated API, which might store a dry run; if it honours dryRun, an administrator can add it to the profile's dryRunGroups", r.Request.APIGroup)}
		}
	}
	call = withQuery(call, func(query url.Values) { query.Set("dryRun", metav1.DryRunAll) })
	call.Accept = wire.JSON
	return r.fetchSuccess(ctx, o, call, stored)
}
