package server_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"

	"gatehouse.dev/gatehouse/internal/server"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/certtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// site is a server in this process, with the files and peers that
// testdata/settings.yaml names, and a second of each for a row to change to.
type site struct {
	*testing.T
	dir     string
	issuer  *authtest.Issuer
	ca      *certtest.Pair
	expand  *strings.Replacer
	log     *servertest.Log
	hangup  chan os.Signal
	address string
	stop    func()

	first, second *servertest.APIServer
}

func newSite(t *testing.T) *site {
	s := &site{T: t, dir: t.TempDir(), issuer: authtest.NewIssuer(t), ca: certtest.NewCA(t), hangup: make(chan os.Signal, 1)}
	first, second := servertest.NewAPIServer(t, "first"), servertest.NewAPIServer(t, "second")
	s.first, s.second = first, second
	s.expand = strings.NewReplacer("$ISSUER", s.issuer.URL, "$SECOND", second.URL)
	served := s.ca.Issue(t, "from-a-file")
	hash := string(authtest.Must(bcrypt.GenerateFromPassword([]byte("password"), bcrypt.MinCost)))
	for name, text := range map[string]string{
		"gatehouse.yaml":   s.expand.Replace(string(authtest.Must(os.ReadFile("testdata/settings.yaml")))),
		"first.kubeconfig": first.Kubeconfig("first"), "second.kubeconfig": first.Kubeconfig("second"),
		"elsewhere.kubeconfig": second.Kubeconfig("first"),
		"first.csv":            "a-static-token,first", "second.csv": "a-static-token,second",
		"first.htpasswd": "carol:" + hash, "second.htpasswd": "dave:" + hash,
		"ca.crt": string(s.ca.Cert), "other.crt": string(certtest.NewCA(t).Cert), "issuer.crt": authtest.PEM(s.issuer.Certificate()),
		"served.crt": string(served.Cert), "served.key": string(served.Key), "served.pem": string(served.Cert) + string(served.Key),
	} {
		certtest.Write(t, s.path(name), []byte(text))
	}
	return s
}

func (s *site) path(name string) string { return filepath.Join(s.dir, name) }

func (s *site) read(name string) string {
	data, _ := os.ReadFile(s.path(name)) // a missing file is an observation too
	return string(data)
}

func (s *site) edit(from, to string) {
	text, from := s.read("gatehouse.yaml"), s.expand.Replace(from)
	if count := strings.Count(text, from); count != 1 {
		s.Fatalf("the configuration holds %q %d times, want once", from, count)
	}
	certtest.Write(s, s.path("gatehouse.yaml"), []byte(strings.Replace(text, from, s.expand.Replace(to), 1)))
}

func (s *site) start() {
	s.log = &servertest.Log{}
	options := server.Options{
		ConfigPath: s.path("gatehouse.yaml"), Logger: slog.New(slog.NewJSONHandler(s.log, nil)), Stdout: io.Discard, Hangup: s.hangup,
	}
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() {
		defer cancel()
		if err := server.Run(ctx, options); err != nil {
			s.Errorf("the server failed: %v", err)
		}
	})
	s.stop = func() {
		cancel()
		running.Wait()
	}
	s.Cleanup(s.stop)
	authtest.Eventually(s, "the server is ready", func() bool {
		if ctx.Err() != nil {
			s.FailNow()
		}
		_, ready := s.log.Find("ready")
		s.address, _ = s.log.Find("serving")
		return ready && s.address != ""
	})
}

// await repeats a probe until it shows want, and returns what it showed.
func (s *site) await(when string, look probe, want string) string {
	s.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		got := look(s)
		if strings.Contains(got, want) {
			return got
		} else if time.Now().After(deadline) {
			s.Fatalf("%s the change: got %q, want %q\n%s", when, got, want, s.log)
		}
	}
}

// request is a call on a connection of its own.
type request struct {
	method, path, body string
	// user and claims make a token of the issuer's, and certificate is a common name.
	user, certificate string
	claims            authtest.Claims
	header            http.Header
}

func (s *site) transport(certificate string) *http.Transport {
	config := &tls.Config{RootCAs: s.ca.Pool()}
	config.RootCAs.AppendCertsFromPEM([]byte(s.read("state/ca.crt") + s.read("moved/ca.crt")))
	if certificate != "" {
		config.Certificates = []tls.Certificate{s.ca.Issue(s, certificate).TLS}
	}
	return &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}
}

func (s *site) open(r request) (*http.Response, error) {
	out := authtest.Must(http.NewRequestWithContext(s.Context(), r.method, "https://"+s.address+r.path, strings.NewReader(r.body)))
	out.Header.Set("Content-Type", "application/json")
	for key, values := range r.header {
		out.Header[key] = values
	}
	if r.user != "" {
		claims := authtest.Claims{"sub": r.user, "hd": "example.com"}
		for name, value := range r.claims {
			claims[name] = value
		}
		out.Header.Set("Authorization", "Bearer "+s.issuer.Token(claims))
	}
	return s.transport(r.certificate).RoundTrip(out)
}

// send returns "STATUS BODY". It is the probe of most rows.
func (r request) send(s *site) string {
	response, err := s.open(r)
	if err != nil {
		return "no answer: " + err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%s %s", response.Status, body)
}
