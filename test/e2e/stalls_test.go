package e2e

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

// stall sends the start of an HTTP/1.1 request and then nothing.
func (team oneTeam) stall(t *testing.T, start string) *tls.Conn {
	t.Helper()
	conn, err := tls.Dial("tcp", team.Addr, &tls.Config{RootCAs: bed.CA.Pool()})
	testbed.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	testbed.Check(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	_, err = io.WriteString(conn, start)
	testbed.Check(t, err)
	return conn
}

// noteResources returns a function that waits until Gatehouse's goroutines and
// descriptors are back where they are now, but for a few pooled connections.
func noteResources(t *testing.T, g *testbed.Gatehouse) (wantNoLeak func()) {
	read := func() (goroutines, descriptors float64) {
		goroutines, err := g.Metric("go_goroutines")
		testbed.Check(t, err)
		descriptors, err = g.Metric("process_open_fds")
		testbed.Check(t, err)
		return goroutines, descriptors
	}
	goroutines, descriptors := read()
	return func() {
		t.Helper()
		testbed.Eventually(t, func() error {
			if running, open := read(); running > goroutines+7 || open > descriptors+3 {
				return fmt.Errorf("%v goroutines and %v descriptors, from %v and %v", running, open, goroutines, descriptors)
			}
			return nil
		})
	}
}

// wantUnavailableWithoutLeaks sends enough requests at once for a leak to show.
func wantUnavailableWithoutLeaks(t *testing.T, g *testbed.Gatehouse, token, method, path string) {
	t.Helper()
	wantNoLeak := noteResources(t, g)
	var clients sync.WaitGroup
	for range 12 {
		request := g.Request(t, token, method, path, "")
		request.Close = true
		clients.Go(func() {
			if response, err := statusOver(bed.CA.Transport(), request); response == nil || response.StatusCode != http.StatusServiceUnavailable {
				t.Errorf("%s %s: got %v, want 503", method, path, err)
			}
		})
	}
	clients.Wait()
	wantNoLeak()
}

func TestStalledClientsHoldUpNobodyAndLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	const each = 8
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{Spec: "limits: {headerTimeout: 5s, bodyTimeout: 3s}"})
	team.Get(t, team.token, team.path("configmaps")).Want(t, 200)
	wantNoLeak := noteResources(t, team.Gatehouse)

	// The stalled watches are sent more than all the buffers on the way hold.
	var flooding sync.WaitGroup
	team.answerUpstream("/pods", func(w http.ResponseWriter, r *http.Request) {
		chunk := []byte(strings.Repeat(" ", 256<<10))
		for i := 0; i < 256 && r.Context().Err() == nil; i++ {
			_, _ = w.Write(chunk)
			if i == 2 {
				flooding.Done()
			}
		}
		<-r.Context().Done()
	})
	post := func(token, path string) string {
		return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: gatehouse\r\nAuthorization: Bearer %s\r\nContent-Length: 100\r\n\r\n{", path, token)
	}
	answers := map[*tls.Conn]string{}
	for range each {
		answers[team.stall(t, "GET /version HTTP/1.1\r\nHost: gate")] = ""
		answers[team.stall(t, post(team.token, team.path("configmaps")))] = "did not arrive within 3s"
		answers[team.stall(t, post(team.token, "/api/v1/namespaces/other/configmaps"))] = "403 Forbidden"
		answers[team.stall(t, post("stranger", team.path("configmaps")))] = "401 Unauthorized"
		flooding.Add(1)
		team.stall(t, fmt.Sprintf("GET %s HTTP/1.1\r\nHost: gatehouse\r\nAuthorization: Bearer %s\r\n\r\n", team.path("pods?watch=true"), bed.Provider.Token("stalled", team.name)))
	}
	flooding.Wait()

	ctx, hangUp := context.WithCancel(t.Context())
	healthy := team.Open(t, team.Request(t, team.token, "GET", team.path("configmaps?watch=true"), "").WithContext(ctx))
	team.createConfigMap(t, "meanwhile", "value").Want(t, 201)
	wantNextLine(t, bufio.NewReader(healthy.Body), "meanwhile")
	hangUp()

	for conn, want := range answers {
		if got, err := io.ReadAll(conn); err != nil || !strings.Contains(string(got), want) {
			t.Fatalf("a stalled client got %q, %v; want %q and a closed connection", got, err, want)
		}
	}
	if writes := len(team.upstream("/configmaps")); writes != 3 {
		t.Errorf("%d requests for ConfigMaps went upstream, want the list, the watch and one create", writes)
	}
	// A client that reads nothing must not keep its stream past its access.
	team.Run("revoke", "--source", "corp", "--user", "stalled").OK(t)
	wantNoLeak()
}

func TestAFloodingTenantIsLimitedAndItsNeighbourIsNot(t *testing.T) {
	t.Parallel()
	loud, calm := testbed.Name("loud"), testbed.Name("calm")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: testbed.Tenant(calm, "edit", calm) + testbed.Tenant(loud, "edit", loud) + "  limits: {requestsPerSecond: 2, burst: 2}\n",
	})
	transport, token := bed.CA.Transport(), bed.Provider.Token("mallory", loud)
	defer transport.CloseIdleConnections()
	var limited, served atomic.Int64
	var flood sync.WaitGroup
	for range 4 {
		flood.Go(func() {
			for range 100 {
				resp, err := transport.RoundTrip(g.Request(t, token, "GET", "/api/v1/namespaces/"+loud+"/configmaps", ""))
				if err != nil {
					t.Error(err)
					return
				}
				resp.Body.Close()
				if resp.StatusCode == 429 && resp.Header.Get("Retry-After") == "1" {
					limited.Add(1)
				} else if resp.StatusCode == 200 {
					served.Add(1)
				}
			}
		})
	}
	neighbour := bed.Provider.Token("alice", calm)
	for range 20 {
		g.Get(t, neighbour, "/api/v1/namespaces/"+calm+"/configmaps").Want(t, 200)
	}
	flood.Wait()
	if limited.Load()+served.Load() != 400 || limited.Load() == 0 || served.Load() == 0 {
		t.Errorf("of 400 requests, %d were limited and %d served", limited.Load(), served.Load())
	}
	testbed.Eventually(t, func() error {
		if counted, err := g.Metric("gatehouse_requests_total", "tenant", loud, "outcome", "limited"); err != nil || int64(counted) != limited.Load() {
			return fmt.Errorf("the metric counts %v limited requests: %w", counted, err)
		}
		return nil
	})
}

func TestBodiesUpToThreeMebibytesPass(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	const object = `{"metadata": {"name": "padded"}}`
	most := object + strings.Repeat(" ", 3<<20-len(object))
	wantKubernetesStatus(t, team.Do(t, team.Request(t, team.token, "POST", team.path("configmaps"), most+" ")), 413, "limits.bodyBytes")
	team.wantNothingUpstream(t, team.name)
	team.Do(t, team.Request(t, team.token, "POST", team.path("configmaps"), most)).Want(t, 201)
}
