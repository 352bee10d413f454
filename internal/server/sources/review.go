package sources

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/audit"
	"gatehouse.dev/gatehouse/internal/kube"
)

// review is an authn.Reviewer.
func (m *Manager) review(ctx context.Context, spec authenticationv1.TokenReviewSpec) (authenticationv1.TokenReviewStatus, error) {
	review, err := kube.Create(ctx, m.options.Kube, "/apis/authentication.k8s.io/v1/tokenreviews", &authenticationv1.TokenReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenReview"},
		Spec:     spec,
	})
	switch {
	case err != nil:
		m.reviews.WithLabelValues("error").Inc()
		return authenticationv1.TokenReviewStatus{}, fmt.Errorf("review a token: %w; `gatehouse check --live` tries the upstream and its RBAC", err)
	case review.Status.Authenticated:
		m.reviews.WithLabelValues("authenticated").Inc()
	default:
		m.reviews.WithLabelValues("refused").Inc()
	}
	return review.Status, nil
}

// byClientAddress shows a source the caller's address in place of a trusted proxy's.
type byClientAddress struct{ source authn.Authenticator }

func (b byClientAddress) Authenticate(r *http.Request) (*authn.Identity, error) {
	record := audit.FromContext(r.Context())
	if record == nil || !record.ClientAddr().IsValid() {
		return b.source.Authenticate(r)
	}
	direct := *r
	direct.RemoteAddr = netip.AddrPortFrom(record.ClientAddr(), 0).String()
	return b.source.Authenticate(&direct)
}
