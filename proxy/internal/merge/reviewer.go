package merge

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const reviewTimeout = 30 * time.Second

// reviewer asks the apiserver whether it would serve the slices of one kind of
// read.
type reviewer struct {
	send    wire.Sender
	request authz.Request
	slices  []authz.Slice
	// bytes is about what it takes, if it is from toKeep.
	bytes int64
}

func newReviewer(r *Read) *reviewer {
	return &reviewer{send: r.Lasting, request: *r.Request, slices: r.Slices}
}

// toKeep returns a copy that holds nothing of the request that by was made for,
// whose strings are cut from its URL.
func (by *reviewer) toKeep() *reviewer {
	const reviewerBytes, sliceBytes = 2 << 10, 384
	kept := &reviewer{send: by.send, request: by.request, slices: slices.Clone(by.slices)}
	kept.bytes = reviewerBytes + sliceBytes*int64(len(by.slices))
	own := func(texts ...*string) {
		for _, text := range texts {
			*text = strings.Clone(*text)
			kept.bytes += int64(len(*text))
		}
	}
	req := &kept.request
	own(&req.Verb, &req.APIGroup, &req.APIVersion, &req.Resource, &req.Name)
	for i := range kept.slices {
		slice := &kept.slices[i]
		own(&slice.Name, &slice.Labels, &slice.Fields)
	}
	return kept
}

// all returns the positions of the slices to ask about. A passthrough member
// shares no feed and goes without nothing, so the read itself is asked.
func (by *reviewer) all() (positions []int) {
	for i := range by.slices {
		if !by.slices[i].Grant.Passthrough() {
			positions = append(positions, i)
		}
	}
	return positions
}

// canGoWithout reports whether a read is served when those slices are refused.
func (by *reviewer) canGoWithout(refused []int) bool {
	read := Read{Request: &by.request}
	for _, i := range refused {
		if !read.mayLeaveOut(&by.slices[i]) {
			return false
		}
	}
	return len(refused) < len(by.slices)
}

// refused returns those of the positions whose slices the apiserver refuses.
func (by *reviewer) refused(ctx context.Context, positions []int) (refused []int, err error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(fanOut)
	allowed := make([]bool, len(positions))
	for i, position := range positions {
		reviews.Go(func() (err error) {
			allowed[i], err = by.allows(ctx, &by.slices[position])
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return nil, err
	}
	for i, position := range positions {
		if !allowed[i] {
			refused = append(refused, position)
		}
	}
	return refused, nil
}

func (by *reviewer) allows(ctx context.Context, slice *authz.Slice) (bool, error) {
	req := &by.request
	about := &authorizationv1.ResourceAttributes{
		Verb: req.Verb, Group: req.APIGroup, Version: req.APIVersion, Resource: req.Resource, Namespace: slice.Namespace, Name: cmp.Or(slice.Name, req.Name),
	}
	review := &authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: about},
	}
	body, err := json.Marshal(review)
	if err != nil {
		return false, err
	}
	answer, err := by.send.Fetch(ctx, wire.Call{
		As: slice.Grant, Method: http.MethodPost, Path: "/apis/" + review.APIVersion + "/selfsubjectaccessreviews",
		Accept: wire.JSON, ContentType: wire.JSON, Body: body,
	})
	switch {
	case err != nil:
		return false, err
	case answer.Code == http.StatusForbidden:
		return false, nil // Gatehouse may not impersonate the tenant yet
	case !answer.OK():
		return false, wire.Refuse(http.StatusServiceUnavailable, "the apiserver did not answer an access review; try again").Because(answer).Retryable()
	}
	if err := wire.Decode(wire.JSON, answer.Body, review); err != nil {
		return false, wire.Unreadable(err)
	}
	return review.Status.Allowed, nil
}

// askRefused returns the apiserver's own refusal of a slice that a review has refused.
func (r *Read) askRefused(ctx context.Context, slice *authz.Slice) error {
	if err := r.try(ctx, slice); err != nil {
		return err
	}
	return wire.Refuse(http.StatusServiceUnavailable, "the apiserver's RBAC for this caller is changing; try again").Retryable()
}

// try begins the read of one slice, to learn whether the apiserver refuses it.
func (r *Read) try(ctx context.Context, slice *authz.Slice) error {
	query := url.Values{"limit": {"1"}, "fieldSelector": r.Query["fieldSelector"]}
	if r.Request.Verb == "watch" {
		query.Set("watch", "true")
	}
	response, err := r.Send.Open(ctx, wire.SliceCall(r.Request, slice, query, wire.JSON))
	if err != nil {
		return err
	}
	return response.Body.Close()
}
