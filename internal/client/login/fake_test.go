package login

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// fake is a Gatehouse and its issuer in one server, for faults that real ones
// do not make on request. Its tokens are valid for whoever is its user.
type fake struct {
	*httptest.Server
	t      *testing.T
	key    *ecdsa.PrivateKey
	roots  []byte
	home   string
	mu     sync.Mutex
	faults faults
	// refreshToken is the one that is valid; presented are those received.
	refreshToken string
	presented    []string
	// forms are the last ones posted, by path.
	forms map[string]url.Values
}

type faults struct {
	user, clientID, nonce, refusedToken string
	tokenEndpoint                       string
	// status answers a path with this code instead.
	status map[string]int
	// redirect sends a path elsewhere, and keyMembers is JSON to put in the key.
	redirect   map[string]string
	keyMembers string
	// offer changes the login that Gatehouse offers.
	offer func(*protocol.Login)
	// grants and offers, if there are any, replace the one grant.
	grants []protocol.Grant
	offers []protocol.Offer
	// mountedAt is a path that a gateway takes off before Gatehouse sees it.
	mountedAt string
}

func newFake(t *testing.T) *fake {
	f := &fake{t: t, home: t.TempDir(), faults: faults{user: "alice", clientID: "cli", status: map[string]int{}}, refreshToken: "first", forms: map[string]url.Values{}}
	for _, name := range []string{"HOME", "USERPROFILE"} {
		t.Setenv(name, f.home)
	}
	for _, name := range []string{"KUBECONFIG", "KUBERNETES_EXEC_INFO", cacheVariable, clusterVariable} {
		t.Setenv(name, "")
	}
	f.Server = httptest.NewTLSServer(f)
	t.Cleanup(f.Close)
	var err error
	f.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	f.roots, err = certutil.EncodeCertificates(f.Certificate())
	check(t, err)
	return f
}

func (f *fake) set(change func(*faults)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.faults)
}

func (f *fake) login() protocol.Login {
	login := protocol.Login{Source: "corp", Issuer: f.URL, ClientID: f.faults.clientID, IssuerCA: string(f.roots)}
	if f.faults.offer != nil {
		f.faults.offer(&login)
	}
	return login
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	if status := f.faults.status[r.URL.Path]; status != 0 {
		w.WriteHeader(status)
		return
	}
	if target := f.faults.redirect[r.URL.Path]; target != "" {
		http.Redirect(w, r, target, http.StatusTemporaryRedirect)
		return
	}
	_ = r.ParseForm()
	f.forms[r.URL.Path] = r.PostForm
	answer := json.NewEncoder(w).Encode
	path, cluster := strings.TrimPrefix(r.URL.Path, f.faults.mountedAt), ""
	if rest, ok := strings.CutPrefix(path, protocol.ClustersPrefix); ok {
		cluster, _, _ = strings.Cut(rest, "/")
		path = rest[len(cluster):]
	}
	switch path {
	case protocol.WellKnownPath:
		_ = answer(protocol.WellKnown{Logins: []protocol.Login{f.login()}, Password: true, Cluster: cluster})
	case protocol.TokenPath:
		_ = answer(protocol.TokenResponse{AccessToken: rand.Text(), ExpiresIn: 900})
	case protocol.WhoAmIPath:
		if r.Header.Get("Authorization") == "Bearer "+f.faults.refusedToken {
			w.WriteHeader(http.StatusUnauthorized)
		}
		who := protocol.WhoAmI{Source: "corp", User: f.faults.user, Grants: f.faults.grants, OnRequest: f.faults.offers}
		if who.Grants == nil {
			who.Grants = []protocol.Grant{{Tenant: "a", Namespaces: []string{"dev", "prod"}}}
		}
		_ = answer(who)
	case "/.well-known/openid-configuration", "/moved/discovery":
		endpoint := f.URL + "/token"
		if f.faults.tokenEndpoint != "" {
			endpoint = f.faults.tokenEndpoint
		}
		fmt.Fprintf(w, `{"issuer": %q, "authorization_endpoint": "%[1]s/authorize", "token_endpoint": %q,
			"device_authorization_endpoint": "%[1]s/device", "jwks_uri": "%[1]s/keys", "id_token_signing_alg_values_supported": ["ES256"]}`, f.URL, endpoint)
	case "/keys", "/moved/keys":
		key, _ := json.Marshal(jose.JSONWebKey{Key: f.key.Public(), Algorithm: "ES256"})
		fmt.Fprintf(w, `{"keys": [{%s%s]}`, f.faults.keyMembers, key[1:])
	case "/device":
		fmt.Fprintf(w, `{"device_code": "d", "user_code": "u", "verification_uri": %q, "interval": 1}`, f.URL)
	case "/token":
		f.serveToken(w, r)
	}
}

func (f *fake) serveToken(w http.ResponseWriter, r *http.Request) {
	if presented := r.FormValue("refresh_token"); presented != "" {
		f.presented = append(f.presented, presented)
		if presented != f.refreshToken {
			w.WriteHeader(http.StatusBadRequest)
			fmt.Fprint(w, `{"error": "invalid_grant"}`)
			return
		}
	}
	f.refreshToken = rand.Text()
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: f.key}, nil)
	idToken, _ := jwt.Signed(signer).Claims(map[string]any{
		"iss": f.URL, "aud": f.faults.clientID, "sub": f.faults.user, "exp": time.Now().Add(time.Hour).Unix(), "nonce": f.faults.nonce,
	}).Serialize()
	fmt.Fprintf(w, `{"access_token": "unused", "id_token": %q, "refresh_token": %q}`, idToken, f.refreshToken)
}

func (f *fake) write(name, content string) string {
	path := filepath.Join(f.home, name)
	check(f.t, os.MkdirAll(filepath.Dir(path), 0o700))
	check(f.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (f *fake) options(method Method) Options {
	return Options{
		URL: f.URL, Trust: client.Trust{CAFile: f.write("ca.crt", string(f.roots))}, Method: method,
		Terminal: Terminal{In: strings.NewReader(""), Err: io.Discard},
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return string(data)
}
