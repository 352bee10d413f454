package merge

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

const (
	// aheadBytes is the most that one slice may take when it is fetched ahead.
	// That only saves the wait for small ones: a large one is given up, and
	// fetched again when its turn comes.
	aheadBytes = 256 << 10
	// The slices that all lists, and those of one tenant, hold ahead at a time.
	// The second also keeps a tenant from taking the apiserver's seats.
	aheadInAll    = 128
	aheadInTenant = fanOut
)

// aheadBudget counts the slices that are fetched ahead.
type aheadBudget struct {
	mu      sync.Mutex
	total   int
	byPayer map[string]int
}

// take never waits, so no list depends on another.
func (b *aheadBudget) take(payer string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.total == aheadInAll || b.byPayer[payer] == aheadInTenant {
		return false
	}
	if b.byPayer == nil {
		b.byPayer = map[string]int{}
	}
	b.total++
	b.byPayer[payer]++
	return true
}

func (b *aheadBudget) give(payer string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.total--
	b.byPayer[payer]--
	if b.byPayer[payer] == 0 {
		delete(b.byPayer, payer)
	}
}

// lookAhead is the slices that one list has asked for before their turn.
type lookAhead struct {
	budget *aheadBudget
	payer  string
	// pending has a channel for each, which yields nil for a slice that was given up.
	pending map[int]chan *http.Response
}

// fetch asks for a slice, if the budget allows, and reads its answer whole.
func (a *lookAhead) fetch(ctx context.Context, slice int, send wire.Sender, call wire.Call) {
	if a.pending[slice] != nil || !a.budget.take(a.payer) {
		return
	}
	done := make(chan *http.Response, 1)
	a.pending[slice] = done
	go func() { done <- readAhead(ctx, send, call) }() //nolint:bodyclose // its body is in memory
}

// readAhead leaves a failure for the slice's own turn to meet again.
func readAhead(ctx context.Context, send wire.Sender, call wire.Call) *http.Response {
	response, err := send.Open(ctx, call)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, aheadBytes+1))
	if err != nil || len(body) > aheadBytes {
		return nil
	}
	return &http.Response{Header: response.Header, Body: io.NopCloser(bytes.NewReader(body))}
}

// take returns a slice's answer, or nil if there is none.
func (a *lookAhead) take(slice int) *http.Response {
	done := a.pending[slice]
	if done == nil {
		return nil
	}
	delete(a.pending, slice)
	defer a.budget.give(a.payer)
	return <-done
}

// close waits for the fetches, whose context must have ended.
func (a *lookAhead) close() {
	for slice := range a.pending {
		a.take(slice) //nolint:bodyclose // its body is in memory
	}
}
