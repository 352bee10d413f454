package authn

import (
	"strconv"
	"testing"

	"gatehouse.dev/gatehouse/internal/digest"
)

func TestLargeTokensCannotGrowTheCachePastItsBytes(t *testing.T) {
	const size = 64 << 10
	tokens := newVerifiedTokens()
	for i := range 2000 {
		tokens.add(digest.Of(strconv.Itoa(i/2)), verifiedToken{size: size})
	}
	if got, want := tokens.cache.Len(), verifiedCacheBytes/size; got != want {
		t.Errorf("the cache holds %d tokens, want %d", got, want)
	}
}
