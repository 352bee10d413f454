package selfservice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/nsmark"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// catchUpWait is how long a request waits for a namespace that another replica has made.
	catchUpWait  = 3 * time.Second
	pollInterval = 5 * time.Millisecond
)

// Request is a caller's request about a namespace, or within one that it may make.
type Request struct {
	Caller  *authn.Identity
	Request authz.Request
	// Call is the request as the caller sent it.
	Call wire.Call
	// Grant is what the request counts against.
	Grant *authz.Grant
	// Denial is the policy's refusal, or nil if the caller may create namespaces.
	Denial error

	Send    wire.Sender
	Cluster *cluster.Cluster
	// Policy returns the one that is in force at that moment.
	Policy func() *authz.Policy
	// OwnUser returns who Gatehouse's credential is.
	OwnUser func(context.Context) (string, error)
	// Probes lets a replica's creates share one question for the controller. All
	// go to one Lease, on which a burst would keep the controller from answering.
	Probes *singleflight.Group
	// Turn lets one of a tenant's creates go at a time.
	Turn func(context.Context, *authz.Grant) (leave func(), err error)
	// Creating is told the grant that makes a new namespace.
	Creating func(*authz.Grant)
}

// Standing is what a namespace is to a caller whom the policy has just denied it.
type Standing int

// The standings.
const (
	Foreign Standing = iota
	// Absent includes one that is still pending.
	Absent
	// Arrived says that the policy in force now gives it to the caller.
	Arrived
)

// Locate asks the apiserver about the request's namespace. This replica's own
// knowledge may be behind, and an empty answer must not stand for a full one.
func (r *Request) Locate(ctx context.Context) (Standing, error) {
	name := r.Request.Namespace
	namespace, err := r.read(ctx, name)
	switch {
	case err != nil:
		return Foreign, err
	case namespace == nil:
		return Absent, nil
	case r.Policy().Owner(&namespace.ObjectMeta) != r.Grant.Tenant():
		return Foreign, nil
	case isRefused(&namespace.ObjectMeta):
		return Absent, nil
	}
	arrived := func(context.Context) (bool, error) { return r.has(name), nil }
	switch {
	case wait.PollUntilContextTimeout(ctx, pollInterval, catchUpWait, true, arrived) == nil:
		return Arrived, nil
	case nsmark.Pending(&namespace.ObjectMeta):
		return Absent, nil
	}
	return Foreign, wire.Refuse(http.StatusServiceUnavailable, "this replica of Gatehouse has not yet seen the namespace %q; try again", name).Retryable()
}

func isRefused(namespace *metav1.ObjectMeta) bool {
	return nsmark.Pending(namespace) && (namespace.DeletionTimestamp != nil || namespace.Annotations[nsmark.RefusedAnnotation] != "")
}

func (r *Request) has(namespace string) bool { return r.Policy().Has(r.Caller, namespace, time.Now()) }

// Serve returns the answer. An *Answer as the error is safe to relay.
func (r *Request) Serve(ctx context.Context) (*wire.Answer, error) {
	req := &r.Request
	wholeNamespace := req.APIGroup == "" && req.Resource == "namespaces" && req.Subresource == ""
	isApply := wire.MediaType(r.Call.ContentType) == string(types.ApplyYAMLPatchType)
	switch {
	case wholeNamespace && req.APIVersion != "v1":
		return nil, wire.NoResource()
	case wholeNamespace && req.Verb == "create" && req.Namespace != "":
		return nil, wire.NoResource()
	case wholeNamespace && req.Verb == "create":
		return r.post(ctx)
	case wholeNamespace && req.Verb == "patch" && r.has(req.Name):
		unchanged, err := r.leaveAsItIs(ctx)
		if !errors.Is(err, errGone) {
			return unchanged, err
		}
		if isApply {
			return r.applyNew(ctx)
		}
	case wholeNamespace && req.Verb == "patch" && isApply:
		return r.applyNew(ctx)
	case req.Verb == "list":
		return r.emptyList(ctx)
	}
	return nil, NotFound(req)
}

// ServeEnded is for a request that the policy allows in one of the tenant's own
// namespaces, and that the apiserver has refused with Denial. It returns Denial
// unless that namespace is being deleted, or has gone since this replica saw it.
func (r *Request) ServeEnded(ctx context.Context) (*wire.Answer, error) {
	req := &r.Request
	known := r.Cluster.Namespaces()[req.Namespace]
	if known != nil && known.DeletionTimestamp == nil {
		return nil, r.Denial
	}
	namespace, err := r.read(ctx, req.Namespace)
	getsNamespace := req.Verb == "get" && req.APIGroup == "" && req.Resource == "namespaces" && req.Name == req.Namespace
	switch {
	case err != nil:
		return nil, r.Denial
	case namespace == nil && req.Verb == "list":
		return r.emptyList(ctx)
	case namespace == nil:
		return nil, NotFound(req)
	case getsNamespace && namespace.DeletionTimestamp != nil && r.Policy().Owner(&namespace.ObjectMeta) == r.Grant.Tenant():
		return answerNamespace(http.StatusOK, namespace)
	}
	return nil, r.Denial
}

// NotFound is the apiserver's answer within a namespace that does not exist.
func NotFound(req *authz.Request) error {
	resource, name := schema.GroupResource{Group: req.APIGroup, Resource: req.Resource}, req.Name
	if req.Verb != "get" && req.Verb != "delete" {
		resource, name = corev1.Resource("namespaces"), req.Namespace
	}
	status := apierrors.NewNotFound(resource, name).ErrStatus
	return &wire.Refusal{Code: http.StatusNotFound, Message: status.Message, Details: status.Details, Denied: true}
}

// emptyList is what Helm needs, which looks for a release before it creates the namespace.
func (r *Request) emptyList(ctx context.Context) (*wire.Answer, error) {
	req := &r.Request
	resource, err := r.Cluster.Scopes.Resource(ctx, req.APIGroup, req.APIVersion, req.Resource)
	if errors.Is(err, cluster.ErrNoResource) || (err == nil && !resource.Namespaced) {
		return nil, wire.NoResource()
	}
	if err != nil {
		return nil, wire.Unreadable(err)
	}
	kind := metav1.TypeMeta{APIVersion: schema.GroupVersion{Group: req.APIGroup, Version: req.APIVersion}.String(), Kind: resource.Kind + "List"}
	return answer(http.StatusOK, &metav1.PartialObjectMetadataList{TypeMeta: kind, Items: []metav1.PartialObjectMetadata{}})
}

// answer is in JSON, which every client reads, whatever it accepts.
func answer[T any](code int, value *T) (*wire.Answer, error) {
	body, err := json.Marshal(value)
	return &wire.Answer{Code: code, Header: http.Header{"Content-Type": {wire.JSON}, "Cache-Control": {"no-store"}}, Body: body}, err
}

func answerNamespace(code int, namespace *corev1.Namespace) (*wire.Answer, error) {
	namespace.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}
	return answer(code, namespace)
}

// read returns a Namespace as it is now, or nil. It lists, as every profile may.
func (r *Request) read(ctx context.Context, name string) (*corev1.Namespace, error) {
	found, err := r.list(ctx, url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", name).String()}})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

func (r *Request) list(ctx context.Context, query url.Values) ([]corev1.Namespace, error) {
	found, err := r.Send.Fetch(ctx, wire.Call{As: r.Grant, Method: http.MethodGet, Path: cluster.NamespacesPath, Query: query, Accept: wire.JSON})
	switch {
	case err != nil:
		return nil, err
	case found.Code == http.StatusForbidden && r.Grant.Passthrough():
		return nil, r.Denial
	case !found.OK():
		return nil, found
	}
	var list corev1.NamespaceList
	if err := wire.Decode(wire.JSON, found.Body, &list); err != nil {
		return nil, wire.Unreadable(err)
	}
	return list.Items, nil
}

func (r *Request) forbid(name, format string, args ...any) error {
	req := r.Request
	req.Name = name
	message := authz.Denial(r.Caller, req, fmt.Sprintf(format, args...))
	return &wire.Refusal{Code: http.StatusForbidden, Message: message, Details: &metav1.StatusDetails{Kind: "namespaces", Name: name}}
}
