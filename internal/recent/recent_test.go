package recent_test

import (
	"maps"
	"math/rand/v2"
	"testing"

	"gatehouse.dev/gatehouse/internal/recent"
)

func TestMapHasWhatWasKeptInThisTurnOrTheLast(t *testing.T) {
	const keys = 4
	random := rand.New(rand.NewPCG(1, 2))
	var m recent.Map[int, int]
	known, kept := map[int]int{}, map[int]int{}
	for step := 1; step <= 5000; step++ {
		key := random.IntN(keys)
		switch random.IntN(5) {
		case 0:
			m.Turn()
			known, kept = maps.Clone(kept), map[int]int{}
		case 1:
			m.Keep(key, step)
			known[key], kept[key] = step, step
		default:
			if known[key] == 0 {
				known[key] = step
			}
			kept[key] = m.Get(key, func() int { return step })
		}
		for key := range keys {
			got, found := m.Last(key)
			if got != known[key] || found != (known[key] != 0) {
				t.Fatalf("at step %d the key %d has %d, want %d", step, key, got, known[key])
			}
		}
	}
}
