package endpoints

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/sourcetest"
)

// greedyCSR asks for names that no join token gives.
func greedyCSR(key crypto.Signer) []byte {
	return authtest.Must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "admin", Organization: []string{"system:masters"}}, DNSNames: []string{"k8s.example.com"},
	}, key))
}

func enrollBody(csr []byte) string {
	return string(authtest.Must(json.Marshal(protocol.EnrollRequest{CSR: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr}))})))
}

// obtain returns an API request with the credential that a route issues.
func (r *replica) obtain(with *http.Request, path, body string) *http.Request {
	r.t.Helper()
	var answer protocol.EnrollResponse
	if err := json.Unmarshal(r.want(post(with, path, body), http.StatusOK), &answer); err != nil {
		r.t.Fatal(err)
	}
	if block, _ := pem.Decode([]byte(answer.Certificate)); block != nil {
		return authtest.Request("", authtest.Must(x509.ParseCertificate(block.Bytes)))
	}
	return authtest.Request(answer.Token)
}

func forEachKind(t *testing.T, test func(t *testing.T, body string)) {
	for kind, body := range map[string]string{"certificate": enrollBody(greedyCSR(authtest.NewKey())), "token": "{}"} {
		t.Run(kind, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, body) }) })
	}
}

func TestEnrollmentHasTheTokensNamesAndRenewsUntilItLapses(t *testing.T) {
	forEachKind(t, func(t *testing.T, body string) {
		store := sourcetest.NewStore(t)
		r, other := start(t, store), start(t, store)
		join, token := r.Create(credentials.Join, "agent")
		credential := other.obtain(authtest.Request(join), protocol.EnrollPath, body)
		for range 3 {
			id := authtest.Accepts(t, r, credential, "gatehouse:agent")
			if !slices.Equal(id.Groups, []string{"agents"}) || id.CredentialID != token.ID || time.Until(id.Expires) > 30*time.Second {
				t.Fatalf("got %+v", *id)
			}
			time.Sleep(20 * time.Second)
			credential = other.obtain(credential, protocol.RenewPath, body)
		}
		if listed := authtest.Must(credentials.List(t.Context(), store)); len(listed) != 1 || listed[0].Kind != credentials.Enrollment ||
			!listed[0].Expires.Equal(authtest.Accepts(t, r, credential, "gatehouse:agent").Expires) {
			t.Errorf("listed %+v", listed)
		}
		r.want(post(authtest.Request(join), protocol.EnrollPath, body), 401, "already been used")
		time.Sleep(31 * time.Second)
		authtest.Refuses(t, r, credential, authn.ReasonExpired)
		r.want(post(credential, protocol.RenewPath, body), 401, "expired")
	})
}

func TestRevocationCoversRenewalsAndUnusedJoinTokens(t *testing.T) {
	forEachKind(t, func(t *testing.T, body string) {
		r := start(t, sourcetest.NewStore(t))
		used, token := r.Create(credentials.Join, "agent")
		unused, _ := r.Create(credentials.Join, "agent")
		first := r.obtain(authtest.Request(used), protocol.EnrollPath, body)
		renewed := r.obtain(first, protocol.RenewPath, body)

		user := credentials.Revocation{Source: "gatehouse", User: "agent"}
		authtest.Must(credentials.Revoke(t.Context(), r.Store, user))
		// At once, before the watch has delivered it.
		r.want(post(renewed, protocol.RenewPath, body), 401, "revoked")
		r.want(post(authtest.Request(unused), protocol.EnrollPath, body), 401, "revoked")
		time.Sleep(time.Second)
		authtest.Refuses(t, r, renewed, authn.ReasonRevoked)
		r.Unrevoke(user)
		sibling := r.obtain(authtest.Request(unused), protocol.EnrollPath, body)

		r.Revoke(credentials.Revocation{TokenID: token.ID})
		authtest.Refuses(t, r, first, authn.ReasonRevoked)
		authtest.Refuses(t, r, renewed, authn.ReasonRevoked)
		r.want(post(renewed, protocol.RenewPath, body), 401, "revoked")
		authtest.Accepts(t, r, sibling, "gatehouse:agent")
	})
}

func TestJoinTokenEnrollsOnceAcrossRacingReplicas(t *testing.T) {
	store := sourcetest.NewStore(t)
	replicas := []*replica{start(t, store), start(t, store)}
	join, _ := replicas[0].Create(credentials.Join, "agent")
	var (
		racers sync.WaitGroup
		won    atomic.Int32
	)
	for i := range 20 {
		racers.Go(func() {
			switch w := replicas[i%2].serve(post(authtest.Request(join), protocol.EnrollPath, "{}")); w.Code {
			case http.StatusOK:
				won.Add(1)
			case http.StatusUnauthorized:
			default:
				t.Errorf("got %d %s", w.Code, w.Body)
			}
		})
	}
	racers.Wait()
	if won.Load() != 1 {
		t.Errorf("%d enrolled", won.Load())
	}
}

func TestFailedEnrollmentCostsNoJoinToken(t *testing.T) {
	r := start(t, sourcetest.NewStore(t), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("secret")))
	join, _ := r.Create(credentials.Join, "agent")
	unsigned := greedyCSR(authtest.NewKey())
	unsigned[len(unsigned)-1]++
	for _, body := range []string{
		"", `{"crs": "x"}`, `{"csr": "x"}`, enrollBody([]byte("x")), enrollBody(unsigned),
		enrollBody(greedyCSR(authtest.Must(rsa.GenerateKey(rand.Reader, 1024)))),
	} {
		r.want(post(authtest.Request(join), protocol.EnrollPath, body), 400)
	}
	r.audited.full.Store(true)
	r.want(post(authtest.Request(join), protocol.EnrollPath, "{}"), 503, "audit")
	r.want(basic("alice", "secret"), 503, "audit")
	r.audited.full.Store(false)
	authtest.Eventually(t, "the audit log recovers", func() bool { return r.log.Backlog() == 0 })
	r.obtain(authtest.Request(join), protocol.EnrollPath, "{}")
}

func TestOnlyJoinTokensEnrollAndOnlyEnrollmentsRenew(t *testing.T) {
	ca := authtest.NewCA("root")
	r := start(t, sourcetest.NewStore(t), sourcetest.ClientCert(t, ca), sourcetest.Passwords(t, time.Hour, "alice:"+sourcetest.Hash("secret")))
	bearer, _ := r.Create(credentials.Bearer, "agent")
	join, _ := r.Create(credentials.Join, "agent")
	unused, _ := r.Create(credentials.Join, "agent")
	body := enrollBody(greedyCSR(authtest.NewKey()))
	enrolled := r.obtain(authtest.Request(join), protocol.EnrollPath, body)
	lookalike := authtest.Request("", ca.Client("agent", func(c *x509.Certificate) { c.URIs = enrolled.TLS.PeerCertificates[0].URIs }))
	authtest.Accepts(t, r, lookalike, "machines:agent")

	for _, other := range []*http.Request{authtest.Request(""), authtest.Request(bearer), r.exchange(basic("alice", "secret")), lookalike} {
		r.want(post(other, protocol.EnrollPath, body), 401)
		r.want(post(other, protocol.RenewPath, body), 401)
	}
	r.want(post(enrolled, protocol.EnrollPath, body), 401)
	r.want(post(authtest.Request(unused), protocol.RenewPath, body), 401)

	// A gateway that enrolled for its certificate relays anybody's request over it.
	own := authtest.Must(certs.OpenCA(t.Context(), r.Store, "client"))
	r.reload(config.Source{Name: "edge", Gateway: &config.GatewaySource{CAFile: sourcetest.File(t, string(own.PEM())), AllowedNames: []string{"agent"}}})
	r.want(post(enrolled, protocol.RenewPath, body), 401, "gateway")
}

func TestRenewalLoopIsLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t, sourcetest.NewStore(t))
		join, _ := r.Create(credentials.Join, "agent")
		credential := r.obtain(authtest.Request(join), protocol.EnrollPath, "{}")
		for range 29 {
			r.obtain(credential, protocol.RenewPath, "{}")
		}
		r.want(post(credential, protocol.RenewPath, "{}"), 429)
	})
}

func TestGatewayIsNoEnrolledMachine(t *testing.T) {
	r, body := start(t, sourcetest.NewStore(t), sourcetest.Gateway(t, authtest.NewCA("other"))), enrollBody(greedyCSR(authtest.NewKey()))
	join, _ := r.Create(credentials.Join, "proxy")
	relayed := r.obtain(authtest.Request(join), protocol.EnrollPath, body)
	authtest.Refuses(t, r, relayed, authn.ReasonIdentity, "gateway")
	r.want(post(relayed, protocol.RenewPath, body), 401, "gateway")

	token, _ := r.Create(credentials.Bearer, "proxy")
	authtest.Accepts(t, r, authtest.Request(token), "gatehouse:proxy")
}
