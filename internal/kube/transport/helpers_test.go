package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// site is a CA and the files of a kubeconfig.
type site struct {
	t   testing.TB
	ca  *certtest.Pair
	dir string
}

const certificateUser = "client-certificate: client.crt, client-key: client.key"

func newSite(t testing.TB) *site {
	s := &site{t: t, ca: certtest.NewCA(t), dir: t.TempDir()}
	s.write("ca.crt", s.ca.Cert)
	s.writeClient(s.ca.Issue(t, "first"))
	return s
}

func (s *site) write(name string, data []byte) string {
	path := filepath.Join(s.dir, name)
	certtest.Write(s.t, path, data)
	return path
}

func (s *site) writeClient(pair *certtest.Pair) {
	s.write("client.crt", pair.Cert)
	s.write("client.key", pair.Key)
}

func (s *site) kubeconfig(server, user string) string {
	return s.write("kubeconfig", fmt.Appendf(nil, `
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}]
users: [{name: u, user: {%s}}]`, server, user))
}

// transport runs a Transport until the test ends.
func (s *site) transport(user string, servers ...string) *Transport {
	options := Options{Kubeconfig: s.kubeconfig(servers[0], user)}
	if len(servers) > 1 {
		options.Servers = servers
	}
	transport, err := New(options)
	check(s.t, err)
	var running sync.WaitGroup
	running.Go(func() { transport.Run(s.t.Context()) })
	s.t.Cleanup(running.Wait)
	return transport
}

// fake stands in for an apiserver, to show what arrives and to inject faults.
type fake struct {
	*httptest.Server
	dialled, closed atomic.Int32
}

// serve verifies a client certificate on every request, as the apiserver does.
func (s *site) serve(handler http.HandlerFunc, adjust ...func(*httptest.Server)) *fake {
	f, roots := &fake{}, s.ca.Pool()
	f.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, leaf := range r.TLS.PeerCertificates {
			if time.Now().After(leaf.NotAfter) {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
		}
		handler(w, r)
	}))
	f.EnableHTTP2 = true
	f.TLS = &tls.Config{
		Certificates: []tls.Certificate{s.ca.Issue(s.t, "apiserver").TLS},
		ClientAuth:   tls.VerifyClientCertIfGiven, ClientCAs: roots,
		NextProtos: []string{"h2", "http/1.1"},
	}
	f.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 100}
	f.Config.ErrorLog = log.New(io.Discard, "", 0)
	f.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			f.dialled.Add(1)
		case http.StateClosed:
			f.closed.Add(1)
		default:
		}
	}
	for _, adjust := range adjust {
		adjust(f.Server)
	}
	f.StartTLS()
	s.t.Cleanup(f.kill)
	return f
}

func (f *fake) kill() {
	f.Listener.Close()
	f.CloseClientConnections()
	f.Close()
}

func onlyHTTP1(server *httptest.Server) {
	server.EnableHTTP2, server.TLS.NextProtos = false, []string{"http/1.1"}
}

// whoami answers with the credential that it saw. A watch then stays open and
// repeats each line of its request's body.
func whoami(w http.ResponseWriter, r *http.Request) {
	leaf := &x509.Certificate{}
	if len(r.TLS.PeerCertificates) > 0 {
		leaf = r.TLS.PeerCertificates[0]
	}
	fmt.Fprint(w, leaf.Subject.CommonName, strings.Join(r.Header["Authorization"], ","))
	if !r.URL.Query().Has("watch") {
		return
	}
	buffer := make([]byte, 64)
	for http.NewResponseController(w).Flush() == nil {
		n, err := r.Body.Read(buffer)
		if err != nil {
			<-r.Context().Done()
			return
		}
		_, _ = w.Write(buffer[:n])
	}
}

func request(t testing.TB, method, path string, body io.Reader) *http.Request {
	ctx, cancel := context.WithTimeout(t.Context(), 90*time.Second)
	t.Cleanup(cancel)
	r, err := http.NewRequestWithContext(ctx, method, "http://ignored.invalid"+path, body)
	check(t, err)
	return r
}

// answer returns a response's body, or else what went wrong.
func answer(transport *Transport, r *http.Request) (string, error) {
	response, err := transport.RoundTrip(r)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("status %d", response.StatusCode)
	}
	return string(body), err
}

// get fails the test unless the request succeeds.
func get(t testing.TB, transport *Transport) string {
	t.Helper()
	body, err := answer(transport, request(t, "GET", "/api", nil))
	check(t, err)
	return body
}
