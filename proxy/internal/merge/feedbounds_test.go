package merge

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// selectingBy gives a watch a feed of its own.
func selectingBy(n int) func(*Read, *connection) {
	return func(r *Read, _ *connection) { r.Query.Set("labelSelector", fmt.Sprint("!x", n)) }
}

// Each of them reads the events of all tenants.
func TestATenantOpensOnlySoManySharedFeedsOfAResource(t *testing.T) {
	const most = 64
	withScene(t, true, func(s *scene) {
		var watches []*connection
		for n := range most {
			watches = append(watches, s.from(100, selectingBy(n)))
		}
		s.wantFeeds(most)
		wantRefusal(s.T, s.from(100, selectingBy(most)).err, http.StatusTooManyRequests)

		joining := s.from(100, selectingBy(1))
		watches[0].cut(nil)
		s.pass(0)
		replacing := s.from(100, selectingBy(most))
		s.write("a")
		s.want(joining, "101")
		s.want(replacing, "101")
	})
}

// countedBody adds what is read from it to held, until it is closed.
type countedBody struct {
	io.Reader
	held *atomic.Int64
	read int64
}

func (b *countedBody) Read(buffer []byte) (int, error) {
	n, err := b.Reader.Read(buffer)
	b.read += int64(n)
	b.held.Add(int64(n))
	return n, err
}

func (b *countedBody) Close() error {
	b.held.Add(-b.read)
	return nil
}

func TestLargeEventsOnTheirWayIntoManyFeedsShareABudget(t *testing.T) {
	withScene(t, false, func(s *scene) {
		var held atomic.Int64
		unfinished := answering(http.StatusOK, `{"type":"ADDED","object":{"data":"`+strings.Repeat("x", 1<<20))
		counted := func(r *Read, _ *connection) {
			send := r.Lasting
			r.Lasting = func(ctx context.Context, call wire.Call) (*http.Response, error) {
				response, err := send(ctx, call)
				if err == nil && call.Method == http.MethodGet {
					response.Body = &countedBody{Reader: response.Body, held: &held}
				}
				return response, err
			}
		}
		for n := range 50 {
			s.from(100, selectingBy(n), unfinished, counted)
		}
		if got := held.Load() >> 20; got < 16 || got > 40 {
			s.Errorf("the tenant's feeds hold %d of 100 MiB", got)
		}

		s.cluster.padding = 1 << 20
		neighbour := s.from(100, func(r *Read, _ *connection) { r.Payer = "neighbour" })
		s.write("a")
		s.want(neighbour, "101")
	})
}

func TestTheTenantsOfOneOwnersClustersShareOneBudget(t *testing.T) {
	withScene(t, false, func(s *scene) {
		unfinished := answering(http.StatusOK, `{"type":"ADDED","object":{"data":"`+strings.Repeat("x", 1<<20))
		for n := range 50 {
			s.from(100, selectingBy(n), unfinished, func(r *Read, _ *connection) { r.Owner, r.Payer = "namespace a", strconv.Itoa(n) })
		}
		s.cluster.padding = 4 << 20
		neighbour := s.from(100, func(r *Read, _ *connection) { r.Payer = "neighbour" })
		s.write("a")
		s.want(neighbour, "101")
	})
}

// The apiserver ends a watch without a word at an object that it cannot encode.
// That object may be any tenant's, and no list of the others meets it.
func TestASharedWatchThatCannotGoOnGets410(t *testing.T) {
	withScene(t, true, func(s *scene) {
		endingAtOnce := func(r *Read, _ *connection) {
			review := r.Lasting
			r.Lasting = func(ctx context.Context, call wire.Call) (*http.Response, error) {
				if call.Method != http.MethodGet {
					return review(ctx, call)
				}
				return respond(http.StatusOK, ""), nil
			}
		}
		s.want(s.from(100, endingAtOnce), events.Stuck)
	})
}

func TestALaterClientOfATableGetsItsLatestColumns(t *testing.T) {
	row := func(version int, column string) string {
		return fmt.Sprintf(`{"type":"ADDED","object":{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"%d"},
			"columnDefinitions":[{"name":%q}],"rows":[{"cells":["x"],"object":{"metadata":{"namespace":"a"}}}]}}`, version, column)
	}
	withScene(t, true, func(s *scene) {
		answer := answering(http.StatusOK, row(101, "Old"), row(102, "New"))
		s.from(100, answer)
		first, _ := s.from(101, answer).next()
		if !strings.Contains(string(first), `"New"`) {
			s.Errorf("got %s", first)
		}
	})
}
