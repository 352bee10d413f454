package sources

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// unwatched is a store whose watches do not poll through the days of a test.
type unwatched struct{ state.Store }

func (u unwatched) Watch(ctx context.Context, prefix string, changed func(map[string][]byte, error)) {
	changed(u.List(ctx, prefix))
	<-ctx.Done()
}

func TestExpiredRecordsAreCollectedInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := unwatched{authtest.Must(state.OpenDir(t.TempDir()))}
		m := New(Options{Store: store})
		m.Activate(authtest.Must(m.Prepare(config.GatewaySpec{StreamGrace: new(2 * time.Hour)})))
		go func() { _ = m.Run(t.Context()) }()
		synctest.Wait()
		if _, _, err := credentials.Create(t.Context(), store, credentials.Bearer, "ci", nil, time.Hour); err != nil {
			t.Fatal(err)
		}
		m.keys.keep(issuersPrefix+"removed", keptKeys{Fetched: time.Now(), KeySet: authtest.KeySet()})
		for _, step := range []struct {
			sleep   time.Duration
			prefix  string
			records int
		}{{26*time.Hour + 30*time.Minute, "tokens/", 1}, {time.Hour, "tokens/", 0}, {0, issuersPrefix, 1}, {keysUsableFor, issuersPrefix, 0}} {
			time.Sleep(step.sleep)
			if got := len(authtest.Must(store.List(t.Context(), step.prefix))); got != step.records {
				t.Errorf("%+v: found %d", step, got)
			}
		}
	})
}
