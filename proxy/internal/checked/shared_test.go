package checked

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// answering is an apiserver that gives one answer to every call.
func answering(body string) wire.Sender {
	return func(context.Context, wire.Call) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}, nil
	}
}

func withSpec(team, spec string) string {
	return fmt.Sprintf(`{"spec": %s, %s`, spec, labelled(team, "5")[1:])
}

func TestSlowReadersOfOneTenantLeaveMemoryForOthers(t *testing.T) {
	shared := &Shared{}
	// get holds its answer until the test releases it, as for a client that does not read.
	get := func(team, user string, size int) (*Request, int) {
		r, options := requestOf(t, shared, team, user, "get", answering(withSpec(team, `"`+strings.Repeat("x", size)+`"`)))
		_, _, err := r.Serve(t.Context(), options)
		if refusal, ok := errors.AsType[*wire.Refusal](err); ok && refusal.RetryAfter > 0 {
			return r, refusal.Code
		} else if err != nil {
			t.Fatal(err)
		}
		return r, http.StatusOK
	}
	var holding []*Request
	for code := 0; code != http.StatusTooManyRequests; {
		if len(holding) > maxHeldByOne>>22+1 {
			t.Fatalf("one caller holds %d answers of 4 MiB", len(holding))
		}
		var r *Request
		r, code = get("a", "alice", 4<<20)
		holding = append(holding, r)
	}
	for _, other := range []struct {
		team, user string
		size       int
	}{{"a", "alice", 1000}, {"a", "carol", 4 << 20}, {"b", "bob", 4 << 20}} {
		if _, code := get(other.team, other.user, other.size); code != http.StatusOK {
			t.Errorf("%v got %d", other, code)
		}
	}
	for _, r := range holding {
		r.Release()
	}
	if _, code := get("a", "alice", 4<<20); code != http.StatusOK {
		t.Errorf("after its readers had finished, the caller got %d", code)
	}
}

func TestAnObjectThatIsTooCostlyToCheckCanStillBeReadAndDeleted(t *testing.T) {
	dense := answering(withSpec("a", `[`+strings.Repeat(`{"":0},`, 200_000)+`0]`))
	for verb, want := range map[string]int{"patch": 413, "get": 200, "delete": 200} {
		r, options := requestOf(t, &Shared{}, "a", "alice", verb, dense)
		reply, _, err := r.Serve(t.Context(), options)
		if code, _ := outcome(t, reply, err); code != want {
			t.Errorf("%s: got %d, %v", verb, code, err)
		}
	}
}

func accountOf(t *testing.T, shared *Shared, team, user string) *account {
	r, options := requestOf(t, shared, team, user, "get", nil)
	return shared.open(options[0].Grant, r.Caller)
}

func TestOneCallersStepsHoldUpNeitherItsTenantNorAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := &Shared{}
		results := make(chan error, 64)
		for range cap(results) {
			a := accountOf(t, shared, "a", "alice")
			go func() {
				results <- a.step(t.Context(), true, func() error { advance(3 * time.Second); return nil })
			}()
		}
		synctest.Wait()
		for _, other := range []struct {
			team, user string
			wait       time.Duration
		}{{"b", "bob", 0}, {"a", "carol", 3 * time.Second}} {
			start := time.Now()
			err := accountOf(t, shared, other.team, other.user).step(t.Context(), true, func() error { return nil })
			if err != nil || time.Since(start) != other.wait {
				t.Errorf("%s waited %s: %v", other.user, time.Since(start), err)
			}
		}
		refused := 0
		for range cap(results) {
			if refusal, ok := errors.AsType[*wire.Refusal](<-results); ok && refusal.Code == http.StatusTooManyRequests {
				refused++
			}
		}
		if refused != 60 || len(shared.holderSteps.byKey)+len(shared.processSteps.byKey) > 0 {
			t.Errorf("%d steps were refused, and the queues left are %v", refused, shared.holderSteps.byKey)
		}
	})
}

func TestChecksHaveOneTimeLimitForAllAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := accountOf(t, &Shared{}, "a", "alice")
		slow := func(ctx context.Context) error {
			select {
			case <-time.After(checkTime * 2 / 3):
				return nil
			case <-ctx.Done():
				return denial{ctx.Err()}
			}
		}
		if err := a.evaluate(t.Context(), slow); err != nil {
			t.Fatal(err)
		}
		if code, text := outcome(t, nil, a.evaluate(t.Context(), slow)); code != http.StatusRequestEntityTooLarge || !strings.Contains(text, "took more than") {
			t.Errorf("got %d %s", code, text)
		}
	})
}

func TestAWriteWaitsForItsTenantsEarlierOneButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := &Shared{}
		stuck, options := requestOf(t, shared, "a", "alice", "patch", func(ctx context.Context, _ wire.Call) (*http.Response, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})
		go func() { _, _, _ = stuck.Serve(t.Context(), options) }()
		synctest.Wait()
		for _, c := range []struct {
			team, verb string
			want       int
		}{{"a", "get", 200}, {"b", "patch", 200}, {"a", "patch", 429}, {"a", "delete", 429}} {
			r, options := requestOf(t, shared, c.team, "carol", c.verb, answering(labelled(c.team, "5")))
			reply, _, err := r.Serve(t.Context(), options)
			if code, text := outcome(t, reply, err); code != c.want {
				t.Errorf("%s by team %s: got %d %s", c.verb, c.team, code, text)
			}
		}
	})
}

func TestOnlyA404ForAnExistingObjectIsMarkedAsDenied(t *testing.T) {
	for _, verb := range []string{"get", "patch", "delete"} {
		for _, read := range []step{{"GET", 200, labelled("b", "5")}, {"GET", 404, ""}} {
			r, options := requestOf(t, &Shared{}, "a", "alice", verb, scripted(t, read))
			_, _, err := r.Serve(t.Context(), options)
			if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Code != http.StatusNotFound || refusal.Denied != (read.code == 200) {
				t.Errorf("%s after a read's %d: got %+v", verb, read.code, err)
			}
		}
	}
}

func TestACallerInManyTenantsLeavesATurnForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := &Shared{}
		var steps sync.WaitGroup
		defer steps.Wait()
		for i := range 20 {
			a := accountOf(t, shared, fmt.Sprintf("t%d", i), "alice")
			steps.Go(func() {
				_ = a.step(t.Context(), true, func() error { advance(checkTime); return nil })
			})
		}
		synctest.Wait()
		start := time.Now()
		err := accountOf(t, shared, "b", "bob").step(t.Context(), true, func() error { return nil })
		if err != nil || time.Since(start) > 0 {
			t.Errorf("another caller waited %s: %v", time.Since(start), err)
		}
	})
}
