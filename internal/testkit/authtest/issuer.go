package authtest

import (
	"crypto"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Claims are the contents of a token.
type Claims map[string]any

// Key is an issuer's signing key.
type Key struct{ jose.JSONWebKey }

// NewSigningKey returns an ES256 key with an ID of its own.
func NewSigningKey() Key {
	return Key{jose.JSONWebKey{Key: NewKey(), KeyID: rand.Text(), Algorithm: string(jose.ES256), Use: "sig"}}
}

// Signer returns the private key.
func (k Key) Signer() crypto.Signer {
	signer, _ := k.Key.(crypto.Signer)
	return signer
}

// Token signs a token from iss, for alice and the audience gatehouse, that lasts
// an hour. Claims replace those, and a nil value removes one.
func (k Key) Token(iss string, claims Claims) string {
	all := map[string]any{"iss": iss, "sub": "alice", "aud": "gatehouse", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signer := Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(k.Algorithm), Key: k.JSONWebKey}, nil))
	return Must(jwt.Signed(signer).Claims(all).Serialize())
}

// KeySet returns the public halves of keys, as an issuer publishes them.
func KeySet(keys ...Key) []byte {
	set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{}}
	for _, key := range keys {
		set.Keys = append(set.Keys, key.Public())
	}
	return Must(json.Marshal(set))
}

// Issuer publishes keys over TLS, and allows them to be cached for a day.
type Issuer struct {
	*httptest.Server
	// Key is published until Publish is called.
	Key Key
	// Fetches counts the requests for the key set.
	Fetches atomic.Int32

	keySet atomic.Pointer[[]byte]
	fault  atomic.Pointer[http.HandlerFunc]
}

// NewIssuer starts an Issuer for the length of a test.
func NewIssuer(t testing.TB) *Issuer {
	i := &Issuer{Key: NewSigningKey()}
	i.Publish(KeySet(i.Key))
	i.Fault(nil)
	i.Server = httptest.NewTLSServer(http.HandlerFunc(i.serve))
	t.Cleanup(func() {
		i.CloseClientConnections()
		i.Close()
	})
	return i
}

// Publish replaces the key set.
func (i *Issuer) Publish(keySet []byte) { i.keySet.Store(&keySet) }

// Fault has handler answer every request, until it is called with nil.
func (i *Issuer) Fault(handler http.HandlerFunc) { i.fault.Store(&handler) }

// Token is Key.Token for this issuer.
func (i *Issuer) Token(claims Claims) string { return i.Key.Token(i.URL, claims) }

// Down is a fault that answers 503.
func Down(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	if fault := *i.fault.Load(); fault != nil {
		fault(w, r)
		return
	}
	w.Header().Set("Cache-Control", "public, max-age=86400")
	switch r.URL.Path {
	case "/.well-known/openid-configuration":
		_ = json.NewEncoder(w).Encode(map[string]string{"issuer": "https://" + r.Host, "jwks_uri": "https://" + r.Host + "/keys"})
	case "/keys":
		i.Fetches.Add(1)
		_, _ = w.Write(*i.keySet.Load())
	default:
		http.NotFound(w, r)
	}
}
