package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	accessReviews = "selfsubjectaccessreviews"
	rulesReviews  = "selfsubjectrulesreviews"
)

// isSelfReview reports whether the request is `kubectl auth can-i`. The
// apiserver would answer for one tenant's RBAC, which is not what is served.
func (x *exchange) isSelfReview() bool {
	req := &x.request
	return req.Verb == "create" && req.APIGroup == authorizationv1.GroupName && req.Namespace == "" && req.Subresource == "" &&
		(req.Resource == accessReviews || req.Resource == rulesReviews)
}

func (x *exchange) serveSelfReview() error {
	contentType := x.in.Header.Get("Content-Type")
	if x.request.Resource == rulesReviews {
		var review authorizationv1.SelfSubjectRulesReview
		err := wire.DecodeRequest(contentType, x.body, &review)
		if err == nil {
			review.TypeMeta = reviewType("SelfSubjectRulesReview")
			review.Status, err = x.listRules(review.Spec.Namespace)
		}
		return writeReview(x, review.TypeMeta, &review, err)
	}
	var review authorizationv1.SelfSubjectAccessReview
	err := wire.DecodeRequest(contentType, x.body, &review)
	if err == nil {
		review.TypeMeta = reviewType("SelfSubjectAccessReview")
		review.Status, err = x.reviewAccess(review.Spec)
	}
	return writeReview(x, review.TypeMeta, &review, err)
}

func reviewType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: kind}
}

func writeReview[T wire.Message](x *exchange, kind metav1.TypeMeta, review T, err error) error {
	if err != nil {
		return err
	}
	accept := x.in.Header.Get("Accept")
	if wire.Accepting(accept, wire.JSON) != "" || wire.Accepting(accept, wire.Protobuf) == "" {
		wire.WriteJSON(x, http.StatusCreated, &review)
		return nil
	}
	body, err := wire.EncodeProtobuf(kind, review)
	if err == nil {
		(&wire.Answer{Code: http.StatusCreated, Header: http.Header{"Content-Type": {wire.Protobuf}}, Body: body}).Write(x)
	}
	return err
}

func (x *exchange) reviewAccess(spec authorizationv1.SelfSubjectAccessReviewSpec) (status authorizationv1.SubjectAccessReviewStatus, err error) {
	if about := spec.ResourceAttributes; about != nil && about.Verb == "impersonate" {
		return x.canImpersonate(*about)
	}
	req, err := x.reviewedRequest(spec)
	if err != nil {
		return status, err
	}
	d, _, err := x.settle(&req, x.record.Received)
	if d.Verdict != authz.Allow {
		status.Reason = d.Reason
		return status, err
	}

	parts := d.Slices
	if len(parts) > 0 {
		status.Reason = "narrowed to the caller's part of the cluster"
	} else {
		parts = []authz.Slice{{Option: d.Options[0], Namespace: req.Namespace}}
		if conditions := d.Options[0].Conditions(); len(conditions) > 0 {
			status.Reason = "subject to " + strings.Join(conditions, " and ")
		}
	}
	// Within a passthrough tenant the last word is the apiserver's.
	ctx, cancel := context.WithTimeout(x.ctx, reviewTimeout)
	defer cancel()
	for _, part := range parts {
		if !part.Grant.Passthrough() {
			continue
		}
		if spec.ResourceAttributes != nil {
			spec = *spec.DeepCopy()
			spec.ResourceAttributes.Namespace = part.Namespace
		}
		if allowed, err := x.upstreamAllows(ctx, part.Grant, spec); err != nil || !allowed {
			status.Reason = "the apiserver's RBAC does not allow it to " + x.upstream(part.Grant).User
			return status, err
		}
	}
	status.Allowed = true
	return status, nil
}

func (x *exchange) reviewedRequest(spec authorizationv1.SelfSubjectAccessReviewSpec) (req authz.Request, err error) {
	about := spec.ResourceAttributes
	switch {
	case (about == nil) == (spec.NonResourceAttributes == nil):
		return req, wire.Refuse(http.StatusBadRequest, "a review needs either resourceAttributes or nonResourceAttributes")
	case about == nil:
		return authz.Request{Verb: spec.NonResourceAttributes.Verb, Path: spec.NonResourceAttributes.Path, Impersonating: x.request.Impersonating}, nil
	}
	req = authz.Request{
		Verb: about.Verb, APIGroup: about.Group, APIVersion: about.Version, Resource: about.Resource, Subresource: about.Subresource,
		Namespace: about.Namespace, Name: about.Name, Impersonating: x.request.Impersonating,
	}
	if req.Scope, err = x.scope(&req); errors.Is(err, cluster.ErrNoResource) {
		req.Scope, err = authz.Namespaced, nil
	}
	// kubectl sends its namespace along even for a cluster-scoped resource, and
	// the apiserver would then count RoleBindings that no real request meets.
	if req.Scope == authz.ClusterScoped {
		req.Namespace = ""
		if req.APIGroup == "" && req.Resource == "namespaces" && req.Verb != "list" && req.Verb != "watch" && req.Verb != "create" {
			req.Namespace = req.Name
		}
	}
	return req, err
}

func (x *exchange) listRules(namespace string) (status authorizationv1.SubjectRulesReviewStatus, err error) {
	if namespace == "" {
		return status, wire.Refuse(http.StatusBadRequest, "a rules review needs a namespace")
	}
	policy, now := x.snapshot.Policy, x.record.Received
	if !x.request.Impersonating {
		status = policy.Rules(x.caller, namespace, now)
	}
	// Asking as an impersonator finds the passthrough grant there, if there is one.
	d := policy.Decide(x.caller, authz.Request{Verb: "get", Resource: "*", Namespace: namespace, Impersonating: true}, now)
	if d.Verdict != authz.Allow {
		return status, nil
	}
	review := &authorizationv1.SelfSubjectRulesReview{TypeMeta: reviewType("SelfSubjectRulesReview"), Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}
	ctx, cancel := context.WithTimeout(x.ctx, reviewTimeout)
	defer cancel()
	if err := x.askUpstream(ctx, d.Grant(), rulesReviews, review); err != nil {
		return status, err
	}
	status.ResourceRules = append(status.ResourceRules, review.Status.ResourceRules...)
	status.Incomplete = status.Incomplete || review.Status.Incomplete
	return status, nil
}

func (x *exchange) upstreamAllows(ctx context.Context, grant *authz.Grant, spec authorizationv1.SelfSubjectAccessReviewSpec) (bool, error) {
	review := &authorizationv1.SelfSubjectAccessReview{TypeMeta: reviewType("SelfSubjectAccessReview"), Spec: spec}
	err := x.askUpstream(ctx, grant, accessReviews, review)
	return err == nil && review.Status.Allowed, err
}

// askUpstream has the apiserver fill in a review as the grant's identity.
func (x *exchange) askUpstream(ctx context.Context, grant *authz.Grant, resource string, review wire.Message) error {
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	answer, err := wire.Sender(x.send).Fetch(ctx, wire.Call{
		As: grant, Method: http.MethodPost, Path: "/apis/" + authorizationv1.SchemeGroupVersion.String() + "/" + resource,
		Accept: wire.JSON, ContentType: wire.JSON, Body: body,
	})
	switch {
	case err != nil:
		return wire.Refuse(http.StatusServiceUnavailable, "the apiserver did not answer an access review; try again").Because(err).Retryable()
	case !answer.OK():
		return answer
	}
	if err := wire.Decode(wire.JSON, answer.Body, review); err != nil {
		return wire.Unreadable(err)
	}
	return nil
}
