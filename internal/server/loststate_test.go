package server

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/state"
)

func TestAWaitingServerDoesNotStartOnHalfARestore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		store, err := state.Open(config.GatewaySpec{State: config.State{Dir: filepath.Join(t.TempDir(), "state")}})
		must(err)
		must(store.Mark.Set(ctx))
		s := &server{Options: Options{Logger: slog.New(slog.DiscardHandler)}, store: store, stateBegun: make(chan struct{})}
		go func() { _ = s.watchState(ctx) }()
		synctest.Wait()

		// A first attempt is undone.
		_, err = state.SharedKey(ctx, store, state.SigningKey)
		must(err)
		time.Sleep(2 * time.Second)
		must(store.Delete(ctx, state.SigningKey))
		time.Sleep(time.Minute)

		// The key may be the first record to come back.
		_, err = state.SharedKey(ctx, store, state.SigningKey)
		must(err)
		for i := range 10 {
			time.Sleep(time.Second)
			select {
			case <-s.stateBegun:
				t.Fatalf("the server started with %d of 10 revocations", i)
			default:
			}
			must(store.Put(ctx, fmt.Sprint("revocations/", i), []byte("{}")))
		}
		select {
		case <-s.stateBegun:
		case <-time.After(time.Minute):
			t.Error("the server did not start after the restore")
		}
	})
}
