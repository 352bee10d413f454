package credentials

import (
	"context"
	"crypto/subtle"
	"encoding/hex"
	"errors"
	"time"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/state"
)

// A token can be used before the watch has delivered it, so an unknown ID is
// looked up in the store. Anybody can send one, hence the limits.
const (
	lookupsPerSecond = 50
	lookupBurst      = 200
	lookupTimeout    = 5 * time.Second
	lookupLifetime   = 5 * time.Second
	lookupCacheSize  = 4096
)

type storedToken struct {
	Token
	hash []byte
	id   *authn.Identity
}

func newStoredToken(r tokenRecord) *storedToken {
	hash, _ := hex.DecodeString(r.Hash) // what is not a whole hash matches no token
	return &storedToken{Token: r.Token, hash: hash, id: r.Identity()}
}

// lookup is the store's answer for an ID: a token, or nil.
type lookup struct {
	token *storedToken
	until time.Time
}

// stored returns the record of a bearer or join token that is still valid.
func (a *Authority) stored(ctx context.Context, secret string, kind Kind) (*storedToken, error) {
	id, ok := storedID(secret)
	if !ok {
		return nil, refuse(authn.ReasonMalformed, "the token is not one that `gatehouse token create` prints; check that it was copied whole")
	}
	token := (*a.tokens.Load())[id]
	if token == nil {
		var err error
		token, err = a.lookUp(ctx, id)
		if err != nil {
			return nil, storeUnavailable(err)
		}
	}
	sum := digest.Of(secret)
	switch {
	case token == nil, subtle.ConstantTimeCompare(sum[:], token.hash) != 1:
		return nil, refuse(authn.ReasonUnknown, "this Gatehouse did not issue the token, or it expired long ago; check that it was copied whole, or ask for a new one")
	case token.Kind != kind && kind == Join:
		return nil, refuse(authn.ReasonUnknown, "this is not a join token; ask for one from `gatehouse token create --join`")
	case token.Kind != kind:
		return nil, refuse(authn.ReasonUnknown, "a join token is not accepted on the API; give it to `gatehouse enroll`")
	case !time.Now().Before(token.Expires):
		return nil, refuse(authn.ReasonExpired, "the token expired at %s; ask for a new one", timestamp(token.Expires))
	}
	return token, nil
}

func (a *Authority) lookUp(ctx context.Context, id string) (*storedToken, error) {
	found, err, _ := a.lookups.Do(id, func() (any, error) {
		key := digest.Of(id)
		if known, ok := a.lookedUp.Get(key); ok && time.Now().Before(known.until) {
			return known.token, nil
		}
		if !a.lookupRate.Allow() {
			return nil, errors.New("too many unknown tokens are being sent")
		}
		// The lookup is shared, so one caller's leaving must not end it.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
		defer cancel()
		answer := lookup{until: time.Now().Add(lookupLifetime)}
		switch r, err := get[tokenRecord](ctx, a.store, tokensPrefix+id); {
		case err == nil:
			answer.token = newStoredToken(r)
		case !errors.Is(err, state.ErrNotFound):
			return nil, err
		}
		a.lookedUp.Add(key, answer)
		return answer.token, nil
	})
	token, _ := found.(*storedToken)
	return token, err
}
