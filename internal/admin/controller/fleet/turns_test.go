package fleet

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

// hold has count keepers take turns of a minute, over and over.
func hold(ctx context.Context, ts *turns, count int, asked turn) {
	for range count {
		go func() {
			for ctx.Err() == nil {
				done, err := ts.take(ctx, asked)
				if err != nil {
					return
				}
				select {
				case <-ctx.Done():
				case <-time.After(time.Minute):
				}
				done()
			}
		}()
	}
	synctest.Wait()
}

func waitFor(t *testing.T, ts *turns, asked turn) time.Duration {
	t.Helper()
	started := time.Now()
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	done, err := ts.take(ctx, asked)
	if err == nil {
		done()
	}
	return time.Since(started)
}

func TestHangingClustersLeaveTurnsForOtherNamespaces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ts turns
		ctx, stop := context.WithCancel(t.Context())
		for i := range allTurns - sharedTurns {
			hold(ctx, &ts, 20, turn{namespace: fmt.Sprint("hostile-", i)})
		}
		if waited := waitFor(t, &ts, turn{namespace: "other", failing: true}); waited > 0 {
			t.Errorf("waited %s", waited)
		}
		for i := range sharedTurns {
			hold(ctx, &ts, 20, turn{namespace: fmt.Sprint("more-", i)})
		}
		if ts.total != allTurns || ts.out["hostile-0"] != turnsPerNamespace {
			t.Errorf("%d turns are out: %v", ts.total, ts.out)
		}
		if waited := waitFor(t, &ts, turn{namespace: "other"}); waited > 2*time.Minute {
			t.Errorf("with every turn out, waited %s", waited)
		}
		stop()
		synctest.Wait()
		if ts.total != 0 || len(ts.out) != 0 || len(ts.waiting) != 0 {
			t.Errorf("%d turns are left: %v", ts.total, ts.out)
		}
	})
}

func TestClustersThatAreDownLeaveTurnsInTheirOwnNamespace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ts turns
		hold(t.Context(), &ts, 100, turn{namespace: "fleet", failing: true})
		if waited := waitFor(t, &ts, turn{namespace: "fleet"}); waited > 0 {
			t.Errorf("waited %s", waited)
		}
	})
}

func TestNamespacesTakeTurnsAtTheLargeAllowance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ts turns
		hold(t.Context(), &ts, 100, turn{namespace: "hostile", large: true})
		if waited := waitFor(t, &ts, turn{namespace: "other", large: true, failing: true}); waited != time.Minute {
			t.Errorf("waited %s", waited)
		}
	})
}
