package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// numberedWrites creates objects whose names the apiserver chooses, so that a
// write which was sent twice shows as two objects with one number.
type numberedWrites struct {
	g           *testbed.Gatehouse
	team, token string
	transport   *http.Transport // retries nothing, unlike client-go
	next        atomic.Int64
	outcomes    sync.Map // number to acknowledged
}

func startNumberedWrites(t *testing.T, servers ...*testbed.APIServer) *numberedWrites {
	var urls []string
	for _, server := range servers {
		urls = append(urls, strconv.Quote(server.URL))
	}
	team := testbed.Name("team")
	w := &numberedWrites{team: team, token: bed.Provider.Token("alice", team), transport: bed.CA.Transport()}
	t.Cleanup(w.transport.CloseIdleConnections)
	w.g = bed.Gatehouse(t, testbed.GatehouseOptions{
		Spec:      "upstream: {servers: [" + strings.Join(urls, ",") + "]}",
		Documents: testbed.Tenant(team, "edit", team) + "  limits: {requestsPerSecond: 100000, burst: 100000}\n",
	})
	for _, server := range servers {
		w.awaitServedBy(t, server)
	}
	return w
}

// awaitServedBy writes until one is accepted by that apiserver.
func (w *numberedWrites) awaitServedBy(t *testing.T, server *testbed.APIServer) {
	t.Helper()
	testbed.Eventually(t, func() error {
		response, err := w.create(t)
		if err != nil {
			return err
		}
		events, err := server.AuditEvents(response.Header.Get("Audit-Id"))
		if len(events) == 0 {
			return errors.Join(err, errors.New("no write has reached "+server.Addr))
		}
		return nil
	})
}

func (w *numberedWrites) create(t *testing.T) (*http.Response, error) {
	number := strconv.FormatInt(w.next.Add(1), 10)
	request := w.g.Request(t, w.token, "POST", "/api/v1/namespaces/"+w.team+"/configmaps",
		fmt.Sprintf(`{"metadata": {"generateName": "n-"}, "data": {"number": %q}}`, number))
	request.GetBody = nil
	response, err := statusOver(w.transport, request)
	w.outcomes.Store(number, err == nil)
	return response, err
}

// concurrently runs a step in 16 goroutines, each a number of times.
func (w *numberedWrites) concurrently(times int, step func()) {
	var writers sync.WaitGroup
	for range 16 {
		writers.Go(func() {
			for range times {
				step()
			}
		})
	}
	writers.Wait()
}

func (w *numberedWrites) wantNoneLostOrDoubled(t *testing.T) {
	t.Helper()
	list, err := bed.Cluster.Client.CoreV1().ConfigMaps(w.team).List(t.Context(), metav1.ListOptions{})
	testbed.Check(t, err)
	stored := map[any]int{}
	for _, item := range list.Items {
		stored[item.Data["number"]]++
	}
	for number, acknowledged := range w.outcomes.Range {
		count := stored[number]
		lost := acknowledged == true && count == 0
		if count > 1 || lost {
			t.Errorf("write %s is stored %d times; acknowledged: %v", number, count, acknowledged)
		}
	}
}

func TestConcurrentCreatesAcrossGoAwaysEachSucceedExactlyOnce(t *testing.T) {
	t.Parallel()
	server := extraAPIServer(t, "--goaway-chance=0.02")
	// The relay shows from the outside that connections were being replaced.
	relay, err := testbed.StartTCPRelay(server.Addr)
	testbed.Check(t, err)
	t.Cleanup(relay.Close)
	relayed := *server
	relayed.URL = "https://" + relay.Addr
	w := startNumberedWrites(t, &relayed)
	wantNoLeak := noteResources(t, w.g)

	w.concurrently(50, func() {
		if _, err := w.create(t); err != nil {
			t.Error(err)
		}
	})
	w.wantNoneLostOrDoubled(t)
	// About 16 GOAWAYs are expected, and fewer than 3 once in 50,000 runs.
	if connections := relay.Accepted(); connections < 2+3 {
		t.Errorf("only %d connections: too few GOAWAYs to prove anything", connections)
	}
	wantNoLeak()
}

func TestKillingOneOfTwoAPIServersLosesAndDoublesNoWrite(t *testing.T) {
	t.Parallel()
	victim := extraAPIServer(t)
	w := startNumberedWrites(t, victim, bed.Cluster.APIServer)
	wantNoLeak := noteResources(t, w.g)

	var started, inDoubt atomic.Int32
	w.concurrently(20, func() {
		if started.Add(1) == 100 {
			victim.Kill()
		}
		response, err := w.create(t)
		if err == nil {
			return
		}
		inDoubt.Add(1)
		// An answer that had begun can only be cut off. Any other write may have
		// landed too, so nothing may invite a retry.
		cutOff := strings.Contains(err.Error(), "INTERNAL_ERROR")
		if !cutOff && (!strings.Contains(err.Error(), "may or may not have taken effect") || response.Header.Get("Retry-After") != "") {
			t.Errorf("a write in doubt got %v", err)
		}
	})
	if inDoubt.Load() > 16 {
		t.Errorf("%d writes failed, with at most 16 under way", inDoubt.Load())
	}
	testbed.Check(t, w.g.AwaitOutput("apiserver is down"))
	w.concurrently(5, func() {
		if _, err := w.create(t); err != nil {
			t.Errorf("after the failover: %v", err)
		}
	})

	testbed.Check(t, victim.Start())
	w.awaitServedBy(t, victim)
	w.wantNoneLostOrDoubled(t)
	wantNoLeak()
}
