package merge

import (
	"math/rand/v2"
	"net/http"
	"net/netip"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

// sent records that a slice's event went to the client.
func (t *trail) sent(slice int, version uint64) {
	t.record(step{slice: slice, position: version, handed: version})
}

// wantPositions takes no positions to mean that the client must list again.
func wantPositions(t *testing.T, m *Memory, r *Read, version uint64, want ...uint64) {
	t.Helper()
	if got, ok := m.resume(r, version); ok != (want != nil) || ok && !slices.Equal(got, want) {
		t.Errorf("resuming from %d gives %v, %t; want %v", version, got, ok, want)
	}
}

func TestResumesEachSliceFromWhereItWas(t *testing.T) {
	m, r := NewMemory(), newRead("watch", "", "a", "b")
	m.listed(r, 100)
	watch := m.watching(r, 100, []uint64{100, 100})
	watch.sent(1, 105)
	watch.sent(0, 103)
	wantPositions(t, m, r, 100, 100, 100)
	wantPositions(t, m, r, 105, 100, 105)
	wantPositions(t, m, r, 103, 103, 105)
	wantPositions(t, m, r, 104)

	m.listed(r, 105)
	wantPositions(t, m, r, 105, 100, 105)
	wantPositions(t, m, newRead("watch", "", "a", "c"), 105)
	m.Forget(r)
	wantPositions(t, m, r, 105)
}

// The first client was cut off at 105 before a restart, and still lacks 103.
func TestAnotherClientsListDoesNotVouchForAResumingOne(t *testing.T) {
	for name, change := range map[string]func(*Read){
		"caller":   func(r *Read) { r.Caller = "corp:bob" },
		"program":  func(r *Read) { r.Header.Set("User-Agent", "kubectl") },
		"address":  func(r *Read) { r.Address = netip.MustParseAddr("192.0.2.2") },
		"selector": func(r *Read) { r.Query.Set("labelSelector", "x") },
	} {
		t.Run(name, func(t *testing.T) {
			m, other := NewMemory(), newRead("list", "", "a", "b")
			change(other)
			m.listed(other, 105)
			wantPositions(t, m, newRead("watch", "", "a", "b"), 105)
		})
	}
}

func TestPositionsLastWhileAWatchIsOpenAndForAWhileAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, r := NewMemory(), newRead("watch", "", "a", "b")
		m.listed(r, 90)
		watch := m.watching(r, 100, []uint64{100, 100})
		watch.sent(1, 105)
		time.Sleep(time.Hour)
		wantPositions(t, m, r, 90)
		watch.end()
		time.Sleep(retention)
		wantPositions(t, m, r, 105, 100, 105)
		time.Sleep(time.Second)
		wantPositions(t, m, r, 105)
	})
}

// A client may get one version as an event and again as a bookmark. However
// much has been dropped since, it must not resume past its first sight of it.
func TestALongWatchNeverResumesPastWhatWasSent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	m, r := NewMemory(), newRead("watch", "", "a", "b", "c")
	positions := []uint64{1, 1, 1}
	watch, first, resumed := m.watching(r, 1, positions), map[uint64][]uint64{}, 0
	for range 4 * maxSteps {
		slice := random.IntN(len(positions))
		positions[slice] += 1 + random.Uint64N(3)
		watch.sent(slice, positions[slice])
		if first[positions[slice]] == nil {
			first[positions[slice]] = slices.Clone(positions)
		}
	}
	for version, want := range first {
		if got, ok := m.resume(r, version); ok {
			resumed++
			if !slices.Equal(got, want) {
				t.Fatalf("resumes %d from %v, though it was first sent at %v", version, got, want)
			}
		}
	}
	if resumed < maxSteps/8 || len(watch.steps) > maxSteps {
		t.Errorf("%d versions can be resumed, from %d steps", resumed, len(watch.steps))
	}
}

func TestAnEvictedTrailIsNotReplacedByAList(t *testing.T) {
	for name, leaveBehind := range map[string]func(*Memory, *Read) *trail{
		"sent": func(m *Memory, r *Read) *trail {
			watch := m.watching(r, 100, []uint64{100, 100})
			watch.sent(1, 105)
			return watch
		},
		"resumed": func(m *Memory, r *Read) *trail { return m.watching(r, 105, []uint64{100, 105}) },
	} {
		t.Run(name, func(t *testing.T) {
			m, r := NewMemory(), newRead("watch", "", "a", "b")
			leaveBehind(m, r).end()
			for i := range uint64(maxTrails) {
				m.listed(r, 200+i)
			}
			m.listed(r, 105)
			wantPositions(t, m, r, 105)
			wantPositions(t, m, r, 230, 230, 230)
		})
	}
}

func TestRepeatedWatchesOfAQuietClusterKeepWorking(t *testing.T) {
	m, r := NewMemory(), newRead("watch", "", "a", "b")
	for range 3 * maxTrails {
		m.listed(r, 100)
		wantPositions(t, m, r, 100, 100, 100)
		m.watching(r, 100, []uint64{100, 100}).end()
	}
}

func TestMemoryStaysWithinItsBound(t *testing.T) {
	m, r := NewMemory(), newRead("watch", "", "a", "b")
	before := liveBytes()
	full := slices.Repeat([]step{{position: 100}}, maxSteps)
	const watches = maxBytes/(24*maxSteps) + 1000
	for i := range watches {
		r.Header.Set("User-Agent", strconv.Itoa(i/4))
		watch := m.watching(r, 100, []uint64{100, 100})
		watch.steps = slices.Clone(full)
		watch.end()
	}
	if held := liveBytes() - before; held > maxBytes || held < maxBytes/2 {
		t.Errorf("holds %d bytes, with a bound of %d", held, maxBytes)
	}
	r.Header.Set("User-Agent", "0")
	wantPositions(t, m, r, 100)
	r.Header.Set("User-Agent", strconv.Itoa((watches-1)/4))
	if _, ok := m.resume(r, 100); !ok {
		t.Error("the newest watch was forgotten")
	}
}

func TestOneTenantsQueriesDoNotPushOutAnothers(t *testing.T) {
	m, calm, loud := NewMemory(), newRead("watch", "", "a", "b"), newRead("watch", "", "c", "d")
	calm.Payer, loud.Payer, loud.Caller = "calm", "loud", "corp:mallory"
	m.listed(calm, 100)
	for i := range maxBytes/(24*maxSteps) + 1000 {
		loud.Header.Set("User-Agent", strconv.Itoa(i))
		m.watching(loud, 100, []uint64{100, 100}).end()
	}
	wantPositions(t, m, calm, 100, 100, 100)
}

func TestClientsThatHaveGoneAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, staying := NewMemory(), newRead("watch", "", "a", "b")
		m.watching(staying, 100, []uint64{100, 100})
		m.watching(newRead("watch", "labelSelector=gone", "a", "b"), 100, []uint64{100, 100}).end()
		time.Sleep(idleLifetime)
		m.listed(newRead("list", "labelSelector=new", "a", "b"), 200)
		if wantPositions(t, m, staying, 100, 100, 100); m.queries.Len() != 2 {
			t.Errorf("remembers %d queries, want 2", m.queries.Len())
		}
	})
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestOneSliceGoesOnUnlessItIsKnownToHaveChanged(t *testing.T) {
	for verb, query := range map[string]string{"watch": "resourceVersion=100", "list": "continue=upstream"} {
		t.Run(verb, func(t *testing.T) {
			m := NewMemory()
			try := func(verb, query string) error {
				_, err := m.Single(newRead(verb, query, "b"))
				return err
			}
			if err := try(verb, query); err != nil {
				t.Fatalf("with nothing remembered: %v", err)
			}
			m.listed(newRead("list", "", "a"), 0)
			wantRefusal(t, try(verb, query), http.StatusGone)
			wantRefusal(t, try(verb, query), http.StatusGone)
			if err := try("list", ""); err != nil {
				t.Fatal(err)
			}
			if err := try(verb, query); err != nil {
				t.Errorf("after a new list: %v", err)
			}
		})
	}
}
