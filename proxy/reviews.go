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

// serveSelfReview answers `kubectl auth can-i`.
func (dr *decider) serveSelfReview(ctx context.Context, w *response, body []byte) error {
	contentType, accept := dr.request.in.Header.Get("Content-Type"), dr.request.in.Header.Get("Accept")
	if dr.request.Resource == rulesReviews {
		var review authorizationv1.SelfSubjectRulesReview
		err := wire.DecodeRequest(contentType, body, &review)
		if err == nil {
			review.TypeMeta = reviewType("SelfSubjectRulesReview")
			review.Status, err = dr.listRules(ctx, review.Spec.Namespace)
		}
		return writeReview(w, accept, review.TypeMeta, &review, err)
	}
	var review authorizationv1.SelfSubjectAccessReview
	err := wire.DecodeRequest(contentType, body, &review)
	if err == nil {
		review.TypeMeta = reviewType("SelfSubjectAccessReview")
		review.Status, err = dr.reviewAccess(ctx, review.Spec)
		review.Status.Reason = w.pointToHelp(review.Status.Reason)
	}
	return writeReview(w, accept, review.TypeMeta, &review, err)
}

func reviewType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: kind}
}

func writeReview[T wire.Message](w http.ResponseWriter, accept string, kind metav1.TypeMeta, review T, err error) error {
	if err != nil {
		return err
	}
	if wire.Accepting(accept, wire.JSON) != "" || wire.Accepting(accept, wire.Protobuf) == "" {
		wire.WriteJSON(w, http.StatusCreated, &review)
		return nil
	}
	body, err := wire.EncodeProtobuf(kind, review)
	if err == nil {
		(&wire.Answer{Code: http.StatusCreated, Header: http.Header{"Content-Type": {wire.Protobuf}}, Body: body}).Write(w)
	}
	return err
}

func (dr *decider) reviewAccess(ctx context.Context, spec authorizationv1.SelfSubjectAccessReviewSpec) (status authorizationv1.SubjectAccessReviewStatus, err error) {
	if about := spec.ResourceAttributes; about != nil && about.Verb == "impersonate" {
		return dr.canImpersonate(ctx, *about)
	}
	req, err := dr.reviewedRequest(ctx, spec)
	if err != nil {
		return status, err
	}
	d, err := dr.decide(ctx, &req, dr.received)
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
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	for _, part := range parts {
		if !part.Grant.Passthrough() {
			continue
		}
		if spec.ResourceAttributes != nil {
			spec = *spec.DeepCopy()
			spec.ResourceAttributes.Namespace = part.Namespace
		}
		allowed, err := dr.apiserverAllows(ctx, part.Grant, spec)
		if !allowed {
			status.Reason = "the apiserver's RBAC does not allow it to " + dr.sender.identityOf(part.Grant).User
			return status, err
		}
	}
	status.Allowed = true
	return status, nil
}

func (dr *decider) reviewedRequest(ctx context.Context, spec authorizationv1.SelfSubjectAccessReviewSpec) (req authz.Request, err error) {
	about := spec.ResourceAttributes
	switch {
	case (about == nil) == (spec.NonResourceAttributes == nil):
		return req, wire.Refuse(http.StatusBadRequest, "a review needs either resourceAttributes or nonResourceAttributes")
	case about == nil:
		return authz.Request{Verb: spec.NonResourceAttributes.Verb, Path: spec.NonResourceAttributes.Path, Impersonating: dr.request.Impersonating}, nil
	}
	req = authz.Request{
		Verb: about.Verb, APIGroup: about.Group, APIVersion: about.Version, Resource: about.Resource, Subresource: about.Subresource,
		Namespace: about.Namespace, Name: about.Name, Impersonating: dr.request.Impersonating,
	}
	req.Scope, err = dr.scope(ctx, &req)
	if errors.Is(err, cluster.ErrNoResource) {
		req.Scope, err = authz.Namespaced, nil
	}
	// kubectl sends its namespace along even for a cluster-scoped resource, and
	// the apiserver would then count RoleBindings that no real request meets.
	if req.Scope == authz.ClusterScoped {
		req.Namespace = ""
		aboutOne := req.Verb != "list" && req.Verb != "watch" && req.Verb != "create"
		if req.APIGroup == "" && req.Resource == "namespaces" && aboutOne {
			req.Namespace = req.Name
		}
	}
	return req, err
}

func (dr *decider) listRules(ctx context.Context, namespace string) (status authorizationv1.SubjectRulesReviewStatus, err error) {
	if namespace == "" {
		return status, wire.Refuse(http.StatusBadRequest, "a rules review needs a namespace")
	}
	policy, now := dr.policy, dr.received
	if !dr.request.Impersonating {
		status = policy.Rules(dr.caller, namespace, now)
	}
	// Asking as an impersonator finds the passthrough grant there, if there is one.
	d := policy.Decide(dr.caller, authz.Request{Verb: "get", Resource: "*", Namespace: namespace, Impersonating: true}, now)
	if d.Verdict != authz.Allow {
		return status, nil
	}
	review := &authorizationv1.SelfSubjectRulesReview{TypeMeta: reviewType("SelfSubjectRulesReview"), Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace}}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	if err := dr.askApiserver(ctx, d.Grant(), rulesReviews, review); err != nil {
		return status, err
	}
	status.ResourceRules = append(status.ResourceRules, review.Status.ResourceRules...)
	status.Incomplete = status.Incomplete || review.Status.Incomplete
	return status, nil
}

func (dr *decider) apiserverAllows(ctx context.Context, grant *authz.Grant, spec authorizationv1.SelfSubjectAccessReviewSpec) (bool, error) {
	review := &authorizationv1.SelfSubjectAccessReview{TypeMeta: reviewType("SelfSubjectAccessReview"), Spec: spec}
	err := dr.askApiserver(ctx, grant, accessReviews, review)
	return err == nil && review.Status.Allowed, err
}

// askApiserver has the apiserver fill in a review as the grant's identity.
func (dr *decider) askApiserver(ctx context.Context, grant *authz.Grant, resource string, review wire.Message) error {
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	answer, err := wire.Sender(dr.sender.send).Fetch(ctx, wire.Call{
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
