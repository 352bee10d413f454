package endpoints

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/state/keyring"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

func (r *replica) ringFor(enrollBody string) *keyring.Ring {
	key := keyring.ClientCA
	if enrollBody == "{}" {
		key = keyring.SigningKey
	}
	return authtest.Must(keyring.Read(r.t.Context(), r.Store, key))
}

func TestEachStepOfARotationWorksBesideTheOneBefore(t *testing.T) {
	forEachKind(t, func(t *testing.T, body string) {
		r := start(t, sourcetest.NewStore(t))
		ctx, store := t.Context(), r.Store
		join, _ := r.Create(credentials.Join, "agent")
		old := r.obtain(authtest.Request(join), protocol.EnrollPath, body)
		shouldRenew := func(credential *http.Request) bool {
			return strings.Contains(string(r.want(post(credential, protocol.KeysPath, "{}"), 200)), `"renew":true`)
		}

		// A replica that has not seen the new key must accept what this one issues.
		ring := authtest.Must(r.ringFor(body).Stage(ctx, store))
		time.Sleep(time.Second)
		staged := r.obtain(old, protocol.RenewPath, body)
		if shouldRenew(old) {
			t.Error("a renewal is asked for, though it would be under the old key")
		}

		ring = authtest.Must(ring.Switch(ctx, store))
		time.Sleep(time.Second)
		fresh := r.obtain(old, protocol.RenewPath, body)
		if !shouldRenew(old) || !shouldRenew(staged) || shouldRenew(fresh) {
			t.Errorf("asked to renew: old %t, staged %t, fresh %t", shouldRenew(old), shouldRenew(staged), shouldRenew(fresh))
		}
		authtest.Accepts(t, r, old, "gatehouse:agent")

		authtest.Must(ring.Finish(ctx, store))
		time.Sleep(time.Second)
		authtest.Refuses(t, r, old, authn.ReasonRevoked, "has been replaced")
		authtest.Refuses(t, r, staged, authn.ReasonRevoked, "has been replaced")
		for _, replica := range []*replica{r, start(t, store)} {
			authtest.Accepts(t, replica, fresh, "gatehouse:agent")
			replica.want(post(old, protocol.RenewPath, body), 401)
		}

		// A stream outlives its credential's expiry, but not a refusal for this reason.
		time.Sleep(time.Minute)
		authtest.Refuses(t, r, old, authn.ReasonRevoked)
	})
}

func TestARenewalThatIsHeldBackDoesNotOutliveItsKey(t *testing.T) {
	forEachKind(t, func(t *testing.T, body string) {
		r := start(t, sourcetest.NewStore(t))
		join, _ := r.Create(credentials.Join, "agent")
		request := post(r.obtain(authtest.Request(join), protocol.EnrollPath, body), protocol.RenewPath, "")
		slowBody, sender := io.Pipe()
		request.Body = slowBody
		status := make(chan int)
		go func() { status <- r.serve(request).Code }()
		synctest.Wait()

		authtest.Must(r.ringFor(body).Replace(t.Context(), r.Store))
		time.Sleep(time.Second)
		authtest.Must(io.WriteString(sender, body))
		if got := <-status; got != http.StatusUnauthorized {
			t.Errorf("got %d", got)
		}
	})
}

func TestARenewalStaysUnderItsOwnKey(t *testing.T) {
	r := start(t, sourcetest.NewStore(t))
	forCertificate := enrollBody(greedyCSR(authtest.NewKey()))
	for enrolled, wanted := range map[string]string{"{}": forCertificate, forCertificate: "{}"} {
		join, _ := r.Create(credentials.Join, "agent")
		credential := r.obtain(authtest.Request(join), protocol.EnrollPath, enrolled)
		r.want(post(credential, protocol.RenewPath, wanted), 400, "a token to a token")
	}
}

func TestRevocationsHoldAndCanBeLiftedAfterARotation(t *testing.T) {
	r := start(t, sourcetest.NewStore(t))
	token, _ := r.Create(credentials.Bearer, "ci")
	revocation := credentials.Revocation{Source: "gatehouse", User: "ci"}
	r.Revoke(revocation)
	r.Await(func() error {
		_, err := r.ringFor("{}").Replace(t.Context(), r.Store)
		return err
	})
	authtest.Refuses(t, r, authtest.Request(token), authn.ReasonRevoked)
	r.Unrevoke(revocation)
	authtest.Accepts(t, r, authtest.Request(token), "gatehouse:ci")
}

func TestOneCallersQuestionsAboutKeysAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, sourcetest.NewStore(t))
		busy, _ := r.Create(credentials.Bearer, "busy")
		other, _ := r.Create(credentials.Bearer, "other")
		for range 60 {
			r.want(post(authtest.Request(busy), protocol.KeysPath, "{}"), 200)
		}
		r.want(post(authtest.Request(busy), protocol.KeysPath, "{}"), 429)
		r.want(post(authtest.Request(other), protocol.KeysPath, "{}"), 200)
		r.want(post(authtest.Request(other), protocol.KeysPath, "["), 400, "trusts")
	})
}
