package authn_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

const builder = "system:serviceaccount:team:builder"

// apiserver answers every review alike, after a delay.
type apiserver struct {
	status  authenticationv1.TokenReviewStatus
	err     error
	delay   time.Duration
	reviews atomic.Int32
}

func knowing(user string, audiences ...string) *apiserver {
	return &apiserver{status: authenticationv1.TokenReviewStatus{Authenticated: true, Audiences: audiences, User: authenticationv1.UserInfo{Username: user}}}
}

func (a *apiserver) source() authn.Chain {
	review := func(ctx context.Context, _ authenticationv1.TokenReviewSpec) (authenticationv1.TokenReviewStatus, error) {
		a.reviews.Add(1)
		select {
		case <-time.After(a.delay):
			return a.status, a.err
		case <-ctx.Done():
			return authenticationv1.TokenReviewStatus{}, ctx.Err()
		}
	}
	return authn.Chain{authtest.Must(authn.NewServiceAccounts("pods", []string{"gatehouse"}, review))}
}

func (a *apiserver) wantReviews(t *testing.T, want int32) {
	t.Helper()
	if got := a.reviews.Load(); got != want {
		t.Errorf("%d reviews, want %d", got, want)
	}
}

func podToken(lifetime time.Duration) string {
	return authtest.NewSigningKey().Token("https://kubernetes.default.svc", claims{"sub": builder, "exp": time.Now().Add(lifetime).Unix()})
}

func TestOnlyServiceAccountsWithOurAudiencePassAReview(t *testing.T) {
	for name, c := range map[string]struct {
		server *apiserver
		reason authn.Reason
	}{
		"not authenticated":          {&apiserver{}, authn.ReasonUnknown},
		"the apiserver's audience":   {knowing(builder), authn.ReasonAudience},
		"another audience":           {knowing(builder, "vault"), authn.ReasonAudience},
		"an administrator":           {knowing("admin", "gatehouse"), authn.ReasonIdentity},
		"a bootstrap token":          {knowing("system:bootstrap:abcdef", "gatehouse"), authn.ReasonIdentity},
		"nobody":                     {knowing("", "gatehouse"), authn.ReasonIdentity},
		"an account without a name":  {knowing("system:serviceaccount:team", "gatehouse"), authn.ReasonIdentity},
		"an account with more parts": {knowing(builder+":x", "gatehouse"), authn.ReasonIdentity},
	} {
		t.Run(name, func(t *testing.T) {
			authtest.Refuses(t, c.server.source(), authtest.Request("opaque-secret"), c.reason)
			c.server.wantReviews(t, 1)
		})
	}
	authtest.Accepts(t, knowing(builder, "gatehouse").source(), authtest.Request("opaque-secret"), "pods:"+builder)
}

func TestOtherIssuersTokensAreNotSentForReview(t *testing.T) {
	server := knowing(builder, "gatehouse")
	authtest.Refuses(t, server.source(), authtest.Request(authtest.NewSigningKey().Token("https://127.0.0.1", nil)), authn.ReasonUnknown)
	authtest.Refuses(t, server.source(), authtest.Request(""), authn.ReasonMissing)
	server.wantReviews(t, 0)
}

func TestConcurrentRequestsShareAReviewThatOutlivesTheFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := knowing(builder, "gatehouse")
		server.delay = time.Second
		source, r := server.source(), authtest.Request(podToken(time.Hour))
		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		authtest.Refuses(t, source, r.WithContext(impatient), authn.ReasonUnavailable)
		var callers sync.WaitGroup
		for range 500 {
			callers.Go(func() {
				if _, err := source.Authenticate(r); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		server.wantReviews(t, 1)
	})
}

func TestLoopWithADeletedAccountsTokenCausesFewReviews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := knowing(builder, "gatehouse")
		source, r := server.source(), authtest.Request(podToken(time.Hour))
		authtest.Accepts(t, source, r, "pods:"+builder)
		server.status.Authenticated = false
		time.Sleep(10 * time.Second)
		for range 600 {
			authtest.Refuses(t, source, r, authn.ReasonUnknown, "still exist")
			time.Sleep(100 * time.Millisecond)
		}
		server.wantReviews(t, 1+6)
	})
}

func TestReviewOutageIsNotRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := knowing(builder, "gatehouse")
		source, r := server.source(), authtest.Request(podToken(time.Hour))
		server.delay = time.Hour
		authtest.Refuses(t, source, r, authn.ReasonUnavailable)
		server.delay, server.err = 0, errors.New("connection refused")
		authtest.Refuses(t, source, r, authn.ReasonUnavailable)
		server.err = nil
		authtest.Accepts(t, source, r, "pods:"+builder)
	})
}

func TestReviewedTokenEndsAtItsOwnExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source, r := knowing(builder, "gatehouse").source(), authtest.Request(podToken(3*time.Second))
		if id := authtest.Accepts(t, source, r, "pods:"+builder); time.Until(id.Expires) != 3*time.Second {
			t.Errorf("expires at %s", id.Expires)
		}
		time.Sleep(3 * time.Second)
		authtest.Refuses(t, source, r, authn.ReasonExpired)
	})
}

func TestManyUnknownTokensLockOutNoRunningPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := knowing(builder, "gatehouse")
		source, r := server.source(), authtest.Request(podToken(time.Hour))
		authtest.Accepts(t, source, r, "pods:"+builder)
		time.Sleep(time.Minute)
		server.status.Authenticated = false
		for i := range 1500 {
			unknown := authtest.Request(fmt.Sprint("unknown-", i))
			unknown.RemoteAddr = fmt.Sprintf("192.0.2.%d:1234", i%100)
			_, _ = source.Authenticate(unknown)
		}
		server.wantReviews(t, 1+1000)
		server.status.Authenticated = true
		authtest.Accepts(t, source, r, "pods:"+builder)
	})
}

// The apiserver's JWT parser skips white space, and some versions take JSON.
func TestRespeltTokenCannotShedItsIDAndExpiry(t *testing.T) {
	server, token := knowing(builder, "gatehouse"), podToken(time.Hour)
	for _, respelt := range []string{"e " + token[1:], "e\t" + token[1:], "e\u00a0" + token[1:], `{"payload":"` + token + `"}`} {
		authtest.Refuses(t, server.source(), authtest.Request(respelt), authn.ReasonUnknown)
	}
	server.wantReviews(t, 0)
}

func TestOneAddressesUnknownTokensLockOutNoNewPod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := knowing(builder, "gatehouse")
		source := server.source()
		server.status.Authenticated = false
		for i := range 1500 {
			_, _ = source.Authenticate(authtest.Request(fmt.Sprint("unknown-", i)))
		}
		server.status.Authenticated = true
		pod := authtest.Request(podToken(time.Hour))
		pod.RemoteAddr = "192.0.2.2:1234"
		authtest.Accepts(t, source, pod, "pods:"+builder)
	})
}
