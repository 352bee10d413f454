package checked

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// delete is never tried first: with a body, a DELETE ignores ?dryRun.
func (r *Request) delete(ctx context.Context, o *authz.Option) (*Reply, error) {
	stored, err := r.readOwned(ctx, o)
	if err != nil {
		return nil, err
	}
	if o.HasChecks() {
		if err := r.judge(ctx, o, unchanged(stored)); err != nil {
			return nil, err
		}
	}
	options, err := r.deleteOptions()
	if err != nil {
		return nil, err
	}
	if err := r.setPreconditions(options, stored); err != nil {
		return nil, err
	}
	call, err := r.withJSON(options)
	if err != nil {
		return nil, err
	}
	return r.commit(ctx, o, call, stored)
}

func (r *Request) evict(ctx context.Context, o *authz.Option) (*Reply, error) {
	stored, err := r.readAndJudge(ctx, o)
	if err != nil {
		return nil, err
	}
	var call wire.Call
	// Some clients copy the Pod's whole metadata into it.
	err = r.account.step(ctx, r.hasLargeBody(), func() error {
		var eviction policyv1.Eviction
		if err := wire.DecodeWithin(wire.MaxCost, r.Call.ContentType, r.Call.Body, &eviction); err != nil {
			return err
		}
		eviction.TypeMeta = metav1.TypeMeta{APIVersion: policyv1.SchemeGroupVersion.String(), Kind: "Eviction"}
		if eviction.DeleteOptions == nil {
			eviction.DeleteOptions = &metav1.DeleteOptions{}
		}
		if err := r.setPreconditions(eviction.DeleteOptions, stored); err != nil {
			return err
		}
		call, err = r.withJSON(&eviction)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r.commit(ctx, o, call, stored)
}

// withJSON returns the caller's call with another body.
func (r *Request) withJSON(body wire.Message) (wire.Call, error) {
	encoded, err := json.Marshal(body)
	if err != nil {
		return wire.Call{}, err
	}
	call := r.Call
	call.ContentType, call.Body = wire.JSON, encoded
	return call, r.account.hold(len(encoded))
}

// deleteOptions reads the body or, as the apiserver does only without one, the
// query. The preconditions need a body, so a ?dryRun has to move into it.
func (r *Request) deleteOptions() (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{}
	if len(r.Call.Body) > 0 {
		if err := wire.DecodeRequest(r.Call.ContentType, r.Call.Body, options); err != nil {
			return nil, err
		}
	} else if err := scheme.ParameterCodec.DecodeParameters(r.Call.Query, metav1.SchemeGroupVersion, options); err != nil {
		return nil, wire.Refuse(http.StatusBadRequest, "%v", err)
	}
	options.TypeMeta = metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "DeleteOptions"}
	return options, nil
}

// setPreconditions pins a delete. One of the caller's own that does not hold is
// kept, so that the apiserver words the refusal, if with the other pin it can
// never come to hold.
func (r *Request) setPreconditions(options *metav1.DeleteOptions, stored *object) error {
	uid, version := types.UID(stored.uid), stored.version
	switch own := options.Preconditions; {
	case own == nil:
	case own.UID != nil && *own.UID != uid:
		if version == "" {
			return r.conflict(fmt.Sprintf("the UID in the precondition (%s) does not match the UID in record (%s)", *own.UID, uid))
		}
		uid = *own.UID // no other object has this version
	case own.ResourceVersion != nil && *own.ResourceVersion != version:
		order, err := resourceversion.CompareResourceVersion(*own.ResourceVersion, version)
		if err != nil || order > 0 {
			return r.conflict(fmt.Sprintf("the ResourceVersion in the precondition (%s) does not match the ResourceVersion in record (%s)", *own.ResourceVersion, version))
		}
		version = *own.ResourceVersion // which is in the past
	}
	options.Preconditions = &metav1.Preconditions{UID: &uid, ResourceVersion: &version}
	return nil
}
