package endpoints

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

const grant = "grant_type=client_credentials"

func basic(user, password string) *http.Request {
	r := post(authtest.Request(""), protocol.TokenPath, grant)
	r.SetBasicAuth(user, password)
	return r
}

func basicFrom(address, user, password string) *http.Request {
	r := basic(user, password)
	r.RemoteAddr = address + ":1234"
	return r
}

// exchange returns an API request with the token that request is answered with.
func (r *replica) exchange(request *http.Request) *http.Request {
	r.t.Helper()
	var answer protocol.TokenResponse
	if err := json.Unmarshal(r.want(request, http.StatusOK), &answer); err != nil || answer.TokenType != "Bearer" || answer.ExpiresIn < 1 {
		r.t.Fatalf("got %+v, %v", answer, err)
	}
	return authtest.Request(answer.AccessToken)
}

func TestPasswordIsExchangedInEveryEncodingForATokenOfEveryReplica(t *testing.T) {
	const user, password = "zoë@example.com", "p+ss %41:&="
	store, legacy := sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, user+":"+sourcetest.Hash(password), "old:"+sourcetest.OldSecretHash)
	r, other := start(t, store, legacy), start(t, store, legacy)
	for _, request := range []*http.Request{
		basic(user, password),
		basic(url.QueryEscape(user), url.QueryEscape(password)),
		post(authtest.Request(""), protocol.TokenPath, grant+"&"+url.Values{"client_id": {user}, "client_secret": {password}}.Encode()),
	} {
		authtest.Accepts(t, other, r.exchange(request), "legacy:"+user)
	}
	token := r.exchange(basic("old", "old-secret"))
	authtest.Accepts(t, r, token, "legacy:old")
	authtest.Refuses(t, r, basic("old", "old-secret"), authn.ReasonBasic)
	authtest.Refuses(t, start(t, sourcetest.NewStore(t), legacy), token, authn.ReasonSignature)

	authtest.Contains(t, r.audited.String(), `"legacy:old"`, `"gatehouse.dev/exchange":"password"`)
	authtest.Contains(t, r.MetricsText(), `gatehouse_password_logins_total{source="legacy",user="`+user+`"} 3`)
	r.reload(sourcetest.Passwords(t, time.Hour, "old:"+sourcetest.OldSecretHash))
	if text := r.MetricsText(); strings.Contains(text, user) || !strings.Contains(text, `user="old"`) {
		t.Errorf("the metric does not follow the file:\n%s", text)
	}
}

func TestTokenEndpointRefusals(t *testing.T) {
	r := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("s3cret")))
	alice, token := basic("alice", "s3cret"), r.exchange(basic("alice", "s3cret"))
	twice := basic("alice", "s3cret")
	twice.Header.Add("Authorization", "Bearer x")

	if wrong, unknown := r.want(basic("alice", "n0pe"), 401, "invalid_client"), r.want(basic("s3cret", "n0pe"), 401); !slices.Equal(wrong, unknown) {
		t.Errorf("the answers tell who exists: %s %s", wrong, unknown)
	}
	r.want(basic("alice", ""), 401, "empty")
	r.want(basic("alice", strings.Repeat("x", 2000)), 401, "longer")
	r.want(post(token, protocol.TokenPath, grant), 401, "no password")
	r.want(twice, 400, "more than one")
	r.want(post(alice, protocol.TokenPath, ""), 400, "grant_type")
	r.want(post(alice, protocol.TokenPath, "grant_type=password"), 400, "unsupported_grant_type")
	r.want(post(alice, protocol.TokenPath, grant+"&client_secret=s3cret"), 400, "more than one")
	r.want(post(alice, protocol.TokenPath, grant+"&client_secret=%s3cret"), 400, "cannot be read")
	r.want(post(alice, protocol.TokenPath+"?client_secret=x", grant), 400, "URL")
	r.want(post(alice, protocol.TokenPath, grant+"&x="+strings.Repeat("x", 1<<17)), 413)

	r.stop()
	authtest.Contains(t, r.audited.String(), `"gatehouse.dev/attempted-user":"legacy:alice"`, "the user name or the password is wrong")
	if text := r.audited.String() + r.MetricsText(); strings.Contains(text, "s3cret") || strings.Contains(text, "n0pe") || strings.Contains(text, "gatehouse_signed") {
		t.Errorf("a credential was recorded:\n%s", text)
	}
}

func TestExchangedTokenEndsWithWhatItRestsOn(t *testing.T) {
	alice, bob := "alice:"+sourcetest.Hash("secret"), "bob:"+sourcetest.Hash("secret")
	r := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, alice, bob))
	token := r.exchange(basic("alice", "secret"))
	otherKind := sourcetest.Gateway(t, authtest.NewCA("root"))
	otherKind.Name = "legacy"
	for name, sources := range map[string][]config.Source{
		"the entry is removed":     {sourcetest.Passwords(t, time.Hour, bob)},
		"the password is changed":  {sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("new"))},
		"until is brought forward": {sourcetest.Passwords(t, -time.Second, alice)},
		"the source is removed":    nil,
		"the name is reused":       {otherKind},
	} {
		t.Run(name, func(t *testing.T) {
			r.reload(sourcetest.Passwords(t, time.Hour, alice))
			authtest.Accepts(t, r, token, "legacy:alice")
			r.reload(sources...)
			authtest.Refuses(t, r, token, authn.ReasonRevoked)
		})
	}

	r.reload(sourcetest.Passwords(t, time.Hour, alice, bob))
	r.Revoke(credentials.Revocation{Source: "legacy", User: "alice"})
	authtest.Refuses(t, r, token, authn.ReasonRevoked)
	r.want(basic("alice", "secret"), 401, "revoked")
	r.exchange(basic("bob", "secret"))
}

func TestExchangedTokenOutlivesNeitherItsLifetimeNorUntil(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, 90*time.Second, "alice:"+sourcetest.Hash("secret")))
		early := r.exchange(basic("alice", "secret"))
		time.Sleep(61 * time.Second)
		authtest.Refuses(t, r, early, authn.ReasonExpired)
		late := r.exchange(basic("alice", "secret"))
		time.Sleep(28 * time.Second)
		authtest.Accepts(t, r, late, "legacy:alice")
		time.Sleep(time.Second)
		authtest.Refuses(t, r, late, authn.ReasonExpired)
		r.want(basic("alice", "secret"), 401, "stopped accepting passwords")

		// A stream in its grace is excused expiry alone, so that must not hide a removal.
		r.reload()
		authtest.Refuses(t, r, late, authn.ReasonRevoked)
	})
}

func TestGatewaysWordIsExchanged(t *testing.T) {
	ca := authtest.NewCA("root")
	r := start(t, sourcetest.NewStore(t), sourcetest.Gateway(t, ca), sourcetest.ClientCert(t, ca), sourcetest.Passwords(t, time.Hour, "bob:"+sourcetest.Hash("secret")))
	vouch := func(from *http.Request) *http.Request {
		request := post(from, protocol.TokenPath, grant)
		request.Header.Set("Authorization", "Negotiate YIIC")
		request.Header.Set("X-Remote-User", "alice")
		request.Header.Set("X-Remote-Group", "dev")
		return request
	}
	gateway := authtest.Request("", ca.Client("proxy"))
	token := r.exchange(vouch(gateway))
	if id := authtest.Accepts(t, r, token, "edge:alice"); !slices.Equal(id.Groups, []string{"dev"}) {
		t.Errorf("groups are %q", id.Groups)
	}
	r.want(vouch(authtest.Request("")), 401)
	r.want(vouch(authtest.Request("", ca.Client("builder"))), 401)
	r.want(vouch(authtest.Request("", authtest.NewCA("root").Client("proxy"))), 401, "no valid chain")
	r.want(post(gateway, protocol.TokenPath, grant), 401)

	relayed := basic("bob", "secret")
	relayed.TLS = gateway.TLS
	authtest.Accepts(t, r, r.exchange(relayed), "legacy:bob")

	r.reload(sourcetest.ClientCert(t, ca))
	authtest.Refuses(t, r, token, authn.ReasonRevoked)
}

func TestGuessesAreLimitedPerUserAndAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("secret"), "bob:"+sourcetest.Hash("secret")))
		for range 10 { // successes cost nothing
			r.want(basicFrom("192.0.2.1", "alice", "secret"), 200)
		}
		for _, user := range []string{"bob", "nobody"} {
			for i := range 5 {
				r.want(basicFrom(fmt.Sprintf("[2001:db8::%d]", i), user, "guess"), 401)
			}
			r.want(basicFrom("[2001:db8::9]", user, "secret"), 429, "try again in 12s")
		}
		r.want(basicFrom("[2001:db8::9]", "b%6Fb", "secret"), 429)
		r.want(basicFrom("192.0.2.2", "bob", "secret"), 200)

		for i := range 30 {
			r.want(basicFrom("192.0.2.3", fmt.Sprint("user", i), "guess"), 401)
		}
		if w := r.serve(basicFrom("192.0.2.3", "alice", "secret")); w.Code != 429 || w.Header().Get("Retry-After") != "2" {
			t.Errorf("after 30 guesses from one address: %d %v", w.Code, w.Header())
		}

		for i := range 20 {
			r.want(basicFrom(fmt.Sprint("198.51.100.", i), "alice", "guess"), 401)
		}
		r.want(basicFrom("198.51.100.99", "alice", "secret"), 429)
		r.want(basicFrom("192.0.2.1", "alice", "secret"), 200) // where she has signed in before

		time.Sleep(12 * time.Second)
		r.want(basicFrom("[2001:db8::9]", "bob", "secret"), 200)
	})
}

// slowHash takes a second, and notes how many run at once.
type slowHash struct {
	mu                   sync.Mutex
	running, most, total int
}

func (h *slowHash) MatchesPassword(string) bool {
	h.mu.Lock()
	h.running, h.total, h.most = h.running+1, h.total+1, max(h.most, h.running+1)
	h.mu.Unlock()
	time.Sleep(time.Second)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
	return false
}

func TestHashingIsBoundedAndParallelGuessesGainLittle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, slow := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("secret"))), &slowHash{}
		r.Active().PasswordSources()[0].Entry("alice").Hash = slow
		var (
			callers sync.WaitGroup
			busy    atomic.Int32
		)
		slots := cap(r.handler.guesses.hashing)
		for range maxHashWaiters + slots + 10 {
			callers.Go(func() {
				if r.serve(basic("alice", "guess")).Code == http.StatusServiceUnavailable {
					busy.Add(1)
				}
			})
		}
		callers.Wait()
		if slow.most > slots || slow.total > 5+2*slots || busy.Load() < 10 {
			t.Errorf("with %d slots: %d at once, %d in all, %d turned away", slots, slow.most, slow.total, busy.Load())
		}
	})
}

func TestExchangedTokenEndsWhenItsGatewayIsNoLongerAllowed(t *testing.T) {
	ca := authtest.NewCA("root")
	allowing := func(names ...string) config.Source {
		edge := sourcetest.Gateway(t, ca)
		edge.Gateway.AllowedNames = names
		return edge
	}
	r := start(t, sourcetest.NewStore(t), allowing("east", "west"))
	through := func(gateway string) *http.Request {
		request := post(authtest.Request("", ca.Client(gateway)), protocol.TokenPath, grant)
		request.Header.Set("X-Remote-User", "alice")
		return r.exchange(request)
	}
	east, west := through("east"), through("west")
	r.reload(allowing("east"))
	authtest.Accepts(t, r, east, "edge:alice")
	authtest.Refuses(t, r, west, authn.ReasonRevoked)
}

func TestOneUsersLoopOfExchangesIsLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca := authtest.NewCA("root")
		r := start(t, sourcetest.NewStore(t), sourcetest.Gateway(t, ca), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.OldSecretHash, "bob:"+sourcetest.OldSecretHash))
		gateway := authtest.Request("", ca.Client("proxy"))
		gateway.Header.Set("X-Remote-User", "carol")
		for range 200 {
			r.want(basic("alice", "old-secret"), 200)
			r.want(post(gateway, protocol.TokenPath, grant), 200)
		}
		r.want(basic("alice", "old-secret"), 429, "keep a token")
		r.want(post(gateway, protocol.TokenPath, grant), 429)
		r.want(basic("bob", "old-secret"), 200)
		time.Sleep(time.Second)
		r.want(basic("alice", "old-secret"), 200)
	})
}

func TestOneAddressCannotFillThePasswordQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("secret"), "bob:"+sourcetest.Hash("secret")))
		r.Active().PasswordSources()[0].Entry("alice").Hash = &slowHash{}
		var callers sync.WaitGroup
		defer callers.Wait()
		for range 2 * maxHashWaiters {
			callers.Go(func() { r.serve(basicFrom("192.0.2.1", "alice", "guess")) })
		}
		synctest.Wait()
		r.want(basicFrom("192.0.2.2", "bob", "secret"), 200)
	})
}
