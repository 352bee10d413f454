package feed

import (
	"fmt"
	"testing"
)

func TestSuspectsKeepToTheirRoomAndForgetNoVersion(t *testing.T) {
	for _, room := range []int64{0, 100 << 10} {
		s := newSuspects(func(_ string, bytes int64) bool { return bytes <= room })
		query := func(i uint64) *Query {
			return &Query{Resource: fmt.Sprint("g", i, "/things"), Scope: fmt.Sprint("scope", i)}
		}
		const count = 3 * maxScopes
		for i := range uint64(count) {
			s.add(query(i), span{i + 1, i + 2})
		}
		if int64(s.byScope.Len()) > room>>10 || len(s.upTo) > 256 {
			t.Errorf("in %d KiB it keeps %d scopes and %d resources", room>>10, s.byScope.Len(), len(s.upTo))
		}
		for i := range uint64(count) {
			if !s.contain(query(i), i+1) || !s.contain(query(i), i+2) || s.contain(query(i), count+2) {
				t.Fatalf("scope %d has other suspects than it was given", i)
			}
		}
	}
}
