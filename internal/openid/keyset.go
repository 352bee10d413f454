package openid

import (
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/go-jose/go-jose/v4"
)

const minRSABits = 2048

// Key is one of an issuer's public keys. Cached tokens point to it.
type Key struct {
	jwk       jose.JSONWebKey
	encoded   string
	withdrawn atomic.Bool
}

// Withdrawn reports whether the issuer has stopped publishing the key.
func (k *Key) Withdrawn() bool { return k.withdrawn.Load() }

// keySet is what an issuer publishes.
type keySet struct {
	keys []*Key
	// unusable continues a sentence about each other key, by its ID.
	unusable map[string]error
}

// publishedKey has the members that make a key. The others, such as its
// certificates, are never parsed, so they cannot spoil it.
type publishedKey struct {
	Type      string `json:"kty"`
	ID        string `json:"kid,omitempty"`
	Use       string `json:"use,omitempty"`
	Algorithm string `json:"alg,omitempty"`
	Curve     string `json:"crv,omitempty"`
	N         string `json:"n,omitempty"`
	E         string `json:"e,omitempty"`
	X         string `json:"x,omitempty"`
	Y         string `json:"y,omitempty"`
	Private   string `json:"d,omitempty"`
}

// parseKeySet sets aside the keys that it cannot use, so that one odd key does
// not lock out the holders of tokens signed by the others.
func parseKeySet(data []byte) (keySet, error) {
	var document struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := json.Unmarshal(data, &document); err != nil || document.Keys == nil {
		return keySet{}, errors.New("the issuer's key set is not a JSON object with a list of keys; check its jwks_uri")
	}
	set := keySet{unusable: map[string]error{}}
	for _, raw := range document.Keys {
		var published publishedKey
		if err := json.Unmarshal(raw, &published); err != nil {
			set.unusable[published.ID] = errors.New("is not a JSON Web Key")
			continue
		}
		key, err := published.parse()
		if err != nil {
			set.unusable[published.ID] = err
			continue
		}
		set.keys = append(set.keys, key)
	}
	return set, nil
}

func (p publishedKey) parse() (*Key, error) {
	encrypts := strings.HasPrefix(p.Algorithm, "RSA-OAEP") || strings.HasPrefix(p.Algorithm, "ECDH-") || p.Algorithm == "RSA1_5"
	if p.Use == "enc" || encrypts {
		return nil, errors.New("is published for encryption")
	}
	if p.Private != "" {
		return nil, errors.New("is published with its private half, so anybody can sign with it")
	}
	for _, number := range []*string{&p.N, &p.E, &p.X, &p.Y} {
		*number = strings.TrimRight(*number, "=")
	}
	p.Use = "" // stored keys have none, and must equal the fetched ones
	encoded, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	key := &Key{encoded: string(encoded)}
	if key.jwk.UnmarshalJSON(encoded) != nil || !key.jwk.IsPublic() {
		return nil, errors.New("is not a valid RSA, EC or Ed25519 public key")
	}
	if public, ok := key.jwk.Key.(*rsa.PublicKey); ok && public.N.BitLen() < minRSABits {
		return nil, fmt.Errorf("has fewer than %d bits", minRSABits)
	}
	return key, nil
}

// encode returns the usable keys in a form that parseKeySet reads.
func (s keySet) encode() []byte {
	encoded := make([]string, len(s.keys))
	for i, key := range s.keys {
		encoded[i] = key.encoded
	}
	slices.Sort(encoded)
	return []byte(`{"keys":[` + strings.Join(encoded, ",") + `]}`)
}

// signerOf returns the key that signed a token, or nil. As at kube-apiserver,
// a key is not held to the algorithm that is published with it.
func (s keySet) signerOf(token *Token) *Key {
	id := token.header().KeyID
	for _, key := range s.keys {
		if id != "" && id != key.jwk.KeyID {
			continue
		}
		if _, err := token.signed.Verify(key.jwk.Key); err == nil {
			return key
		}
	}
	return nil
}
