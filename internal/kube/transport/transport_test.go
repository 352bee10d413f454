package transport

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

func TestOnlyGatehousesCredentialGoesUpstream(t *testing.T) {
	t.Parallel()
	for user, authorization := range map[string][]string{certificateUser: nil, "token: ours": {"Bearer ours"}} {
		s, seen := newSite(t), make(chan *http.Request, 1)
		server := s.serve(func(w http.ResponseWriter, r *http.Request) {
			seen <- r
			http.Redirect(w, r, "/elsewhere", http.StatusFound)
		})
		sent := request(t, "GET", "/api/a%2Fb?command=1&command=2", nil)
		sent.Header = http.Header{"Authorization": {"Bearer theirs"}, "authorization": {"Basic theirs"}, "Impersonate-User": {"tenant"}, "User-Agent": {"kubectl"}}
		before := sent.Clone(t.Context())
		response, err := s.transport(user, server.URL+"/k8s/c%2F1/").RoundTrip(sent)
		check(t, err)
		response.Body.Close()

		got, want := <-seen, http.Header{"Impersonate-User": {"tenant"}, "User-Agent": {"kubectl"}}
		if authorization != nil {
			want["Authorization"] = authorization
		}
		if diff := cmp.Diff(want, got.Header); diff != "" {
			t.Error(diff)
		}
		if got.RequestURI != "/k8s/c%2F1/api/a%2Fb?command=1&command=2" || "https://"+got.Host != server.URL || got.ProtoMajor != 2 || response.StatusCode != http.StatusFound {
			t.Errorf("got %s %s %s and status %d", got.Proto, got.Host, got.RequestURI, response.StatusCode)
		}
		if !cmp.Equal(before.Header, sent.Header) || *before.URL != *sent.URL {
			t.Errorf("the caller's request became %v %v", sent.URL, sent.Header)
		}
	}
}

func TestUnsuitableKubeconfigsAreRefused(t *testing.T) {
	t.Parallel()
	for user, want := range map[string]string{
		"token: t, as: admin":             "it impersonates",
		"token: t, as: a, as-groups: [b]": "it impersonates",
		"username: u, password: p":        "Basic auth",
		"auth-provider: {name: oidc}":     "auth-provider",
		"":                                "no credential",
		"exec: {command: x, apiVersion: a/v1, interactiveMode: Never}": "apiVersion",
	} {
		if _, err := New(Options{Kubeconfig: newSite(t).kubeconfig("https://127.0.0.1", user)}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", user, err, want)
		}
	}
	options := Options{Kubeconfig: newSite(t).kubeconfig("https://127.0.0.1", "token: t"), Servers: []string{"http://127.0.0.1"}}
	if _, err := New(options); err == nil || !strings.Contains(err.Error(), "https://") {
		t.Errorf("got %v for a plain server", err)
	}
}

func TestUpgradesUseHTTP1BesideHTTP2Traffic(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	transport := s.transport(certificateUser, s.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 {
			return
		}
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: %s\r\nUpgrade: SPDY/3.1\r\n\r\n", strings.Join(r.Header["Connection"], ","))
		_, _ = io.CopyN(conn, buffered, 4)
	}).URL)
	var clients sync.WaitGroup
	for range 20 {
		clients.Go(func() {
			r := request(t, "POST", "/exec", nil)
			r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
			_, plainErr := answer(transport, request(t, "GET", "/api", nil))
			response, err := transport.RoundTrip(r)
			if plainErr != nil || err != nil {
				t.Error(plainErr, err)
				return
			}
			defer response.Body.Close()
			if tunnel, ok := response.Body.(io.Writer); ok {
				fmt.Fprint(tunnel, "ping")
			}
			if echo, _ := io.ReadAll(response.Body); string(echo) != "ping" || response.Header.Get("Connection") != "Upgrade" {
				t.Errorf("got %q and %v", echo, response.Header)
			}
		})
	}
	clients.Wait()
}

func TestWritesAcrossGoAwaysArriveExactlyOnce(t *testing.T) {
	t.Parallel()
	const writers, writes = 30, 30
	var arrived [writers * writes]atomic.Int32
	var total atomic.Int32
	s := newSite(t)
	server := s.serve(func(w http.ResponseWriter, r *http.Request) {
		var id int
		if _, err := fmt.Fscan(r.Body, &id); err != nil {
			t.Error(err)
		}
		arrived[id].Add(1)
		if total.Add(1)%20 == 0 {
			w.Header().Set("Connection", "close") // net/http's way to send GOAWAY
		}
	})
	transport := s.transport(certificateUser, server.URL)
	var clients sync.WaitGroup
	for writer := range writers {
		clients.Go(func() {
			for i := range writes {
				if _, err := answer(transport, request(t, "POST", "/api", strings.NewReader(fmt.Sprintln(writer*writes+i)))); err != nil {
					t.Error(err)
				}
			}
		})
	}
	clients.Wait()
	for id := range arrived {
		if count := arrived[id].Load(); count != 1 {
			t.Errorf("write %d arrived %d times", id, count)
		}
	}
	if server.dialled.Load() < 10 {
		t.Errorf("only %d connections: too few GOAWAYs to prove anything", server.dialled.Load())
	}
}

func TestNoRequestWaitsForAWatchOnAServerWithFewStreams(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// A client assumes room for 100 streams until the server's settings arrive.
	server := s.serve(whoami, func(server *httptest.Server) { server.Config.HTTP2.MaxConcurrentStreams = 5 })
	transport := s.transport(certificateUser, server.URL)
	var clients sync.WaitGroup
	for range 50 {
		clients.Go(func() {
			if _, err := transport.RoundTrip(request(t, "POST", "/api?watch=1", strings.NewReader("x"))); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
}

func TestARefusedClientCertificateSendsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.writeClient(certtest.NewCA(t).Issue(t, "stranger"))
	_, err := answer(s.transport(certificateUser, s.serve(whoami).URL), request(t, "POST", "/api", strings.NewReader("x")))
	if !NotSent(err) {
		t.Errorf("got %v", err)
	}
}

func TestWhatMayHaveBeenProcessedIsNotSentAgain(t *testing.T) {
	t.Parallel()
	for _, protocol := range []func(*httptest.Server){func(*httptest.Server) {}, onlyHTTP1} {
		s := newSite(t)
		var arrived atomic.Int32
		transport := s.transport(certificateUser, s.serve(func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/api" {
				arrived.Add(1)
				panic(http.ErrAbortHandler)
			}
		}, protocol).URL)
		upgrade := request(t, "GET", "/exec", nil)
		upgrade.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
		for _, r := range []*http.Request{request(t, "POST", "/x", strings.NewReader("body")), request(t, "DELETE", "/x", nil), upgrade} {
			get(t, transport) // net/http is readier to repeat on a used connection
			r.Header.Set("Idempotency-Key", "1")
			_, err := answer(transport, r)
			if count := arrived.Swap(0); err == nil || NotSent(err) || count != 1 {
				t.Errorf("%s %s arrived %d times and gave %v", r.Method, r.URL.Path, count, err)
			}
		}
	}
}

func TestRequestsAreBalancedAndFailOver(t *testing.T) {
	t.Parallel()
	for _, protocol := range []func(*httptest.Server){func(*httptest.Server) {}, onlyHTTP1} {
		s := newSite(t)
		var readyz atomic.Int32
		named := func(name string) *fake {
			return s.serve(func(w http.ResponseWriter, r *http.Request) {
				if name == "a" && r.URL.Path == "/readyz" && readyz.Load() != 0 {
					w.WriteHeader(int(readyz.Load()))
				}
				body, _ := io.ReadAll(r.Body)
				fmt.Fprint(w, name, string(body))
			}, protocol)
		}
		a, b := named("a"), named("b")
		transport := s.transport(certificateUser, a.URL, b.URL)
		shareOfA := func() (count int) {
			for range 10 {
				count += strings.Count(get(t, transport), "a")
			}
			return count
		}
		eventually(t, "both serve", func() bool { return shareOfA() == 5 })
		// An apiserver that is starting refuses everything until it has read its RBAC.
		for _, code := range []int32{http.StatusInternalServerError, http.StatusForbidden} {
			readyz.Store(code)
			eventually(t, "the unready one is avoided", func() bool { return shareOfA() == 0 })
			readyz.Store(0)
			eventually(t, "it serves again", func() bool { return shareOfA() == 5 })
		}

		a.kill()
		if shareOfA() != 0 {
			t.Error("a dead server answered")
		}
		// A new transport has yet to learn of it, and this body cannot be read twice.
		fresh, err := New(transport.options)
		check(t, err)
		for range 2 {
			reader, writer := io.Pipe()
			go func() { fmt.Fprint(writer, "!"); writer.Close() }()
			if got, err := answer(fresh, request(t, "POST", "/api", reader)); got != "b!" {
				t.Errorf("got %q, %v", got, err)
			}
		}
		b.kill()
		eventually(t, "a write is known not to have left", func() bool {
			_, err := answer(transport, request(t, "POST", "/api", strings.NewReader("x")))
			return NotSent(err)
		})
	}
}

func TestServersThatHideTheirReadinessStillShareTheRequests(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	named := func(name string, readyz int) string {
		return s.serve(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/readyz" {
				w.WriteHeader(readyz)
			}
			fmt.Fprint(w, name)
		}).URL
	}
	transport := s.transport(certificateUser, named("a", 403), named("down", 500), named("b", 403))
	eventually(t, "the two that answer take turns", func() bool {
		got := get(t, transport) + get(t, transport) + get(t, transport) + get(t, transport)
		return got == "abab" || got == "baba"
	})
}

func TestABurstOfWatchesDialsOnlyWhatItNeeds(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.serve(whoami)
	transport := s.transport(certificateUser, server.URL)
	var clients sync.WaitGroup
	for range 1000 {
		clients.Go(func() {
			if _, err := transport.RoundTrip(request(t, "GET", "/api?watch=1", nil)); err != nil {
				t.Error(err)
			}
		})
	}
	clients.Wait()
	if dialled := server.dialled.Load(); dialled > 12 {
		t.Errorf("%d connections for 1,000 watches at 100 each", dialled)
	}
}

func TestStalledReadersHoldLittleAndDelayNobody(t *testing.T) {
	t.Parallel()
	const stalled, chunk = 20, 64 << 10
	s := newSite(t)
	var sent atomic.Int64
	server := s.serve(func(w http.ResponseWriter, r *http.Request) {
		for range 16 * streamWindow / chunk {
			if _, err := w.Write(bytes.Repeat([]byte("x"), chunk)); err != nil {
				return
			}
			if r.URL.Path == "/stalled" {
				sent.Add(chunk)
			}
		}
	})
	transport := s.transport(certificateUser, server.URL)
	for range stalled {
		response, err := transport.RoundTrip(request(t, "GET", "/stalled", nil))
		check(t, err)
		defer response.Body.Close()
	}
	eventually(t, "the windows are full", func() bool { return sent.Load() >= stalled*(streamWindow-chunk) })
	if got := len(get(t, transport)); got != 16*streamWindow || server.dialled.Load() != 1 {
		t.Errorf("read %d bytes over %d connections", got, server.dialled.Load())
	}
	if sent.Load() > stalled*(1<<20+chunk) {
		t.Errorf("%d stalled readers hold %d bytes", stalled, sent.Load())
	}
}

func TestUnreadResponsesCountAgainstTheirConnection(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.serve(whoami, func(server *httptest.Server) { server.Config.HTTP2.MaxConcurrentStreams = 1000 })
	transport := s.transport(certificateUser, server.URL)
	for range streamsPerConnection + 1 {
		response, err := transport.RoundTrip(request(t, "GET", "/api", nil))
		check(t, err)
		defer response.Body.Close()
	}
	if dialled := server.dialled.Load(); dialled != 2 {
		t.Errorf("%d connections, want 2", dialled)
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	s := newSite(b)
	transport := s.transport(certificateUser, s.serve(whoami).URL)
	b.ReportAllocs()
	for b.Loop() {
		get(b, transport)
	}
}
