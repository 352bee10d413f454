package checked

import (
	"context"
	"encoding/json"
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// object is an object from the apiserver. It stays encoded except while it is
// judged, since decoded it can be many times larger.
type object struct {
	metav1.TypeMeta
	name, uid, version string
	// owned says that the option under which it was read covers it.
	owned bool
	// anyVersion says that what was judged of it holds for its later versions too.
	anyVersion bool
	// encoded is JSON wherever the object is to be judged.
	encoded []byte
}

// inspect reads the metadata of an answer in JSON or protobuf.
func (r *Request) inspect(ctx context.Context, o *authz.Option, answer *wire.Answer) (*object, error) {
	found := &object{encoded: answer.Body}
	read := func() error {
		var labels map[string]string
		var err error
		if wire.MediaType(answer.Header.Get("Content-Type")) == wire.Protobuf {
			labels, err = found.readProtobuf()
		} else {
			labels, err = found.readJSON()
		}
		if err != nil {
			return unreadable(err)
		}
		named := &unstructured.Unstructured{}
		named.SetName(found.name)
		named.SetLabels(labels)
		found.owned = o.Owns(named)
		return nil
	}
	if len(answer.Body) <= smallStepBytes {
		return found, read() // too little to be worth a turn
	}
	return found, r.account.step(ctx, true, read)
}

func (o *object) readJSON() (labels map[string]string, err error) {
	var head struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        struct {
			Name            string          `json:"name"`
			UID             string          `json:"uid"`
			ResourceVersion string          `json:"resourceVersion"`
			Labels          json.RawMessage `json:"labels"`
		} `json:"metadata"`
	}
	if err := utiljson.Unmarshal(o.encoded, &head); err != nil {
		return nil, err
	}
	o.TypeMeta, o.name, o.uid, o.version = head.TypeMeta, head.Metadata.Name, head.Metadata.UID, head.Metadata.ResourceVersion
	if head.Metadata.Labels == nil {
		return nil, nil
	}
	if wire.JSONCost(head.Metadata.Labels) > wire.MaxCost/2 { // they are copied to be matched
		return nil, wire.TooCostly("the object's set of labels", wire.MaxCost)
	}
	err = utiljson.Unmarshal(head.Metadata.Labels, &labels)
	return labels, err
}

func (o *object) readProtobuf() (labels map[string]string, err error) {
	metadata, err := protobufMetadata(o.encoded)
	if err != nil {
		return nil, err
	}
	o.name, o.uid, o.version = metadata.Name, string(metadata.UID), metadata.ResourceVersion
	return metadata.Labels, nil
}

func protobufMetadata(data []byte) (*metav1.ObjectMeta, error) {
	envelope, err := wire.Unwrap(data)
	if err != nil {
		return nil, err
	}
	cost, err := wire.MetadataCost(envelope.Raw)
	if err != nil {
		return nil, err
	}
	if cost > wire.MaxCost {
		return nil, wire.TooCostly("the object's metadata", wire.MaxCost)
	}
	var partial metav1.PartialObjectMetadata
	if err := partial.Unmarshal(envelope.Raw); err != nil {
		return nil, err
	}
	return &partial.ObjectMeta, nil
}

// change is authz.Write with its objects still encoded. Any of them may be the
// same object, and stored and old may be nil.
type change struct{ stored, old, result *object }

// unchanged is for a request that cannot be tried first, whose checks therefore
// see the stored object as it is.
func unchanged(stored *object) change { return change{stored, stored, stored} }

// judge asks the option about a change.
func (r *Request) judge(ctx context.Context, o *authz.Option, c change) error {
	decoded := map[*object]*unstructured.Unstructured{}
	size := 0
	for _, object := range []*object{c.stored, c.old, c.result} {
		if object != nil && decoded[object] == nil {
			decoded[object] = &unstructured.Unstructured{}
			size += len(object.encoded)
		}
	}
	return r.account.step(ctx, size > smallStepBytes, func() error {
		cost := 0
		for object := range decoded {
			cost += wire.JSONCost(object.encoded)
		}
		if cost > wire.MaxCost {
			return wire.TooCostly("the object", wire.MaxCost)
		}
		for object, into := range decoded {
			if err := utiljson.Unmarshal(object.encoded, &into.Object); err != nil {
				return wire.Unreadable(err)
			}
		}
		write := authz.Write{Caller: r.Caller, Request: r.Request, Stored: decoded[c.stored], OldObject: decoded[c.old], Object: decoded[c.result], Warn: r.Rehearse}
		return r.account.evaluate(ctx, func(ctx context.Context) error {
			if err := o.Admit(ctx, write); err != nil {
				return denial{err}
			}
			return nil
		})
	})
}

// isAsJudged reports whether current is the object, or the absence, that was judged.
func isAsJudged(judged, current *object) bool {
	if judged == nil || current == nil {
		return judged == current
	}
	return judged.uid == current.uid && (judged.anyVersion || judged.version == current.version)
}

func isRefusal(err error) bool {
	_, refused := errors.AsType[*wire.Refusal](err)
	return refused
}

// unreadable is wire.Unreadable for an error that may be a refusal already.
func unreadable(err error) error {
	if isRefusal(err) {
		return err
	}
	return wire.Unreadable(err)
}
