package authn

import (
	"sync"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/openid"
)

const (
	verifiedCacheSize = 32768
	// verifiedCacheBytes bounds the tokens' lengths together. An entry holds all
	// claims, and whoever can refresh a large token can fill the cache with it.
	verifiedCacheBytes = 24 << 20
)

type verifiedToken struct {
	id     *Identity
	issuer *Issuer
	key    *openid.Key
	size   int
}

// verifiedTokens is read through cache, and written through add.
type verifiedTokens struct {
	cache *digest.Cache[verifiedToken]

	mu    sync.Mutex
	bytes int
}

func newVerifiedTokens() *verifiedTokens {
	return &verifiedTokens{cache: digest.NewCache[verifiedToken](verifiedCacheSize)}
}

func (v *verifiedTokens) add(sum digest.Sum, token verifiedToken) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.cache.Remove(sum) {
		v.bytes -= token.size
	}
	for v.cache.Len() >= verifiedCacheSize || v.bytes+token.size > verifiedCacheBytes {
		_, oldest, ok := v.cache.RemoveOldest()
		if !ok {
			break
		}
		v.bytes -= oldest.size
	}
	v.cache.Add(sum, token)
	v.bytes += token.size
}
