package authn

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/api/authentication/v1"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/openid"
	"gatehouse.dev/gatehouse/internal/ration"
)

const (
	serviceAccountPrefix = "system:serviceaccount:"

	// reviewLifetime is how long a review's answer is believed, yes or no.
	reviewLifetime    = 10 * time.Second
	reviewTimeout     = 10 * time.Second
	concurrentReviews = 32
	// Anybody can send a new token, so their reviews are rationed. A token that
	// has passed before is exempt: a flood cannot lock out running pods.
	newReviewsPerSecond = 100
	newReviewsBurst     = 1000
	// One address's refused tokens can spend only a part of that.
	refusalInterval = 100 * time.Millisecond
	refusalBurst    = 100

	acceptedCacheSize = 32768
	refusedCacheSize  = 8192
)

// A Reviewer sends a TokenReview to the apiserver and returns its status.
type Reviewer func(context.Context, authenticationv1.TokenReviewSpec) (authenticationv1.TokenReviewStatus, error)

// ServiceAccounts accepts a cluster's ServiceAccount tokens, by TokenReview.
// The user is system:serviceaccount:NAMESPACE:NAME, and never anything else.
type ServiceAccounts struct {
	source    string
	audiences []string
	review    Reviewer

	accepted, refused *digest.Cache[verdict]
	reviews           singleflight.Group
	slots             chan struct{}
	newTokens         *rate.Limiter
	refusals          *ration.Limiter
}

// NewServiceAccounts returns a source for tokens issued for one of audiences.
func NewServiceAccounts(source string, audiences []string, review Reviewer) (*ServiceAccounts, error) {
	if len(audiences) == 0 || slices.Contains(audiences, "") {
		return nil, errors.New("serviceAccounts needs audiences, none of them empty; give the audience of the pods' projected tokens")
	}
	return &ServiceAccounts{
		source:    source,
		audiences: slices.Clone(audiences),
		review:    review,
		accepted:  digest.NewCache[verdict](acceptedCacheSize),
		refused:   digest.NewCache[verdict](refusedCacheSize),
		slots:     make(chan struct{}, concurrentReviews),
		newTokens: rate.NewLimiter(newReviewsPerSecond, newReviewsBurst),
		refusals:  ration.NewLimiter(refusalInterval, refusalBurst),
	}, nil
}

// Authenticate implements Authenticator. It sends for review opaque tokens, and
// JWTs whose subject is a ServiceAccount. Requests with one token share a review.
func (s *ServiceAccounts) Authenticate(r *http.Request) (*Identity, error) {
	token := BearerToken(r)
	if token == "" {
		return nil, ErrNoCredential
	}
	sum := digest.Of(token)
	if v, ok := s.remembered(sum); ok {
		return v.id, v.err
	}
	ctx := r.Context()
	peer, _ := netip.ParseAddrPort(r.RemoteAddr) // callers without an address share a ration
	network := ration.NetworkOf(peer.Addr())
	result := s.reviews.DoChan(string(sum[:]), func() (any, error) {
		v, ok := s.remembered(sum)
		if !ok {
			// The review is shared, so one caller's leaving must not end it.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reviewTimeout)
			defer cancel()
			v.id, v.err = s.judge(ctx, token, sum, network)
		}
		return v.id, v.err
	})
	select {
	case shared := <-result:
		id, _ := shared.Val.(*Identity)
		return id, shared.Err
	case <-ctx.Done():
		return nil, unreviewed(ctx.Err())
	}
}

func (s *ServiceAccounts) remembered(sum digest.Sum) (verdict, bool) {
	v, ok := s.accepted.Get(sum)
	if !ok {
		v, ok = s.refused.Get(sum)
	}
	return v, ok && time.Now().Before(v.until)
}

func (s *ServiceAccounts) judge(ctx context.Context, token string, sum digest.Sum, network string) (*Identity, error) {
	id := &Identity{Source: s.source}
	if openid.LooksLikeJWT(token) {
		parsed, ok := openid.Parse(token)
		if !ok || !strings.HasPrefix(parsed.Text("sub"), serviceAccountPrefix) {
			return nil, ErrNoCredential
		}
		// Unverified, these can only shorten what a review then allows.
		id.Expires, id.CredentialID = parsed.Time("exp"), credentialID(parsed)
		if _, err := unexpired(id); err != nil {
			return nil, err
		}
	} else if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }) {
		// The apiserver could read a JWT here, spaced out or as JSON. Taken for
		// opaque, it would have no expiry and no ID for a revocation to match.
		return nil, ErrNoCredential
	}
	if !s.accepted.Contains(sum) {
		if s.refusals.Wait(network) > 0 {
			return nil, unreviewed(errors.New("too many refused tokens come from this address"))
		}
		if !s.newTokens.Allow() {
			return nil, unreviewed(errors.New("too many unknown tokens are being sent"))
		}
	}
	status, err := s.send(ctx, token)
	if err != nil {
		return nil, unreviewed(err)
	}

	id.User, id.Groups = status.User.Username, status.User.Groups
	until := time.Now().Add(reviewLifetime)
	if err := s.check(status, id); err != nil {
		s.refusals.Charge(network)
		s.accepted.Remove(sum)
		s.refused.Add(sum, verdict{err: err, until: until})
		return nil, err
	}
	if !id.Expires.IsZero() {
		until = earliest(until, id.Expires)
	}
	s.accepted.Add(sum, verdict{id: id, until: until})
	return id, nil
}

func (s *ServiceAccounts) send(ctx context.Context, token string) (authenticationv1.TokenReviewStatus, error) {
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
		return s.review(ctx, authenticationv1.TokenReviewSpec{Token: token, Audiences: s.audiences})
	case <-ctx.Done():
		return authenticationv1.TokenReviewStatus{}, ctx.Err()
	}
}

// check declines rather than refuses where another such source, with other
// audiences, could still accept the token.
func (s *ServiceAccounts) check(status authenticationv1.TokenReviewStatus, id *Identity) error {
	ours := func(audience string) bool { return slices.Contains(s.audiences, audience) }
	namespace, name, _ := strings.Cut(strings.TrimPrefix(id.User, serviceAccountPrefix), ":")
	switch {
	case !status.Authenticated && id.CredentialID == "":
		return ErrNoCredential // an opaque token, with no sign that it was meant for this source
	case !status.Authenticated && !strings.Contains(status.Error, "audiences"):
		return declined{refuse(ReasonUnknown, "the apiserver does not accept this ServiceAccount token; "+
			"check that the account, and the pod that it is bound to, still exist in this cluster")}
	case !status.Authenticated, !slices.ContainsFunc(status.Audiences, ours):
		return declined{refuse(ReasonAudience, "the token is not for an audience of source %s; project one for any of %q", s.source, s.audiences)}
	case !strings.HasPrefix(id.User, serviceAccountPrefix), namespace == "", name == "", strings.Contains(name, ":"):
		return refuse(ReasonIdentity, "the token is not a ServiceAccount's, and source %s accepts no other; run `gatehouse login`", s.source)
	}
	return checkIdentity(id)
}

func unreviewed(cause error) *Error {
	return refuse(ReasonUnavailable, "the token cannot be reviewed by the apiserver now; try again later").because(cause)
}
