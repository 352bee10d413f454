package server_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/credentials"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// A probe describes one behaviour of a site, as an outsider sees it.
type probe func(*site) string

// patience is how long a probe waits for something that may never happen. A
// probe that misses it is repeated.
const patience = 300 * time.Millisecond

// soon reports whether a condition comes true within patience.
func soon(condition func() bool) bool {
	poll := func(context.Context) (bool, error) { return condition(), nil }
	return wait.PollUntilContextTimeout(context.Background(), 5*time.Millisecond, patience, true, poll) == nil
}

const inA = "/api/v1/namespaces/a/"

func get(user, path string) probe { return request{user: user, path: path}.send }

func create(user, path, name string) probe {
	return request{user: user, method: http.MethodPost, path: path, body: `{"metadata":{"name":"` + name + `"}}`}.send
}

func bearer(token string) http.Header { return http.Header{"Authorization": {"Bearer " + token}} }

func twice(look probe) probe {
	return func(s *site) string {
		look(s)
		return look(s)
	}
}

// beside sends a request while one of alice's is unfinished.
func beside(held string, look probe) probe {
	return func(s *site) string {
		for range 2 {
			if response, err := s.open(request{user: "alice", path: held}); err == nil {
				defer response.Body.Close()
			}
		}
		return look(s)
	}
}

func besideASlowRead(s *site) string {
	before := s.first.SlowReads.Load()
	conn := s.dial("GET "+inA+"pods/slow", "")
	defer conn.Close()
	soon(func() bool { return s.first.SlowReads.Load() > before })
	return get("alice", inA+"pods/x")(s)
}

// dial sends the head of a request as alice.
func (s *site) dial(line, headers string) net.Conn {
	conn := authtest.Must(tls.Dial("tcp", s.address, s.transport("").TLSClientConfig))
	_, _ = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n%s\r\n", line, s.issuer.Token(authtest.Claims{"hd": "example.com"}), headers)
	return conn
}

// fate says what has become of a connection by a time.
func fate(conn net.Conn, by time.Time) string {
	defer conn.Close()
	_ = conn.SetReadDeadline(by)
	answer, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return "still open " + string(answer)
	}
	return "closed " + string(answer)
}

func silentClient(s *site) string {
	return fate(authtest.Must(net.Dial("tcp", s.address)), time.Now().Add(patience))
}

func stalledBody(s *site) string {
	return fate(s.dial("POST "+inA+"pods", "Content-Length: 10\r\n"), time.Now().Add(patience))
}

func logPastItsToken(s *site) string {
	expires := time.Now().Add(2 * time.Second).Truncate(time.Second)
	response, err := s.open(request{user: "alice", claims: authtest.Claims{"exp": expires.Unix()}, path: inA + "pods/x/log"})
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	timer := time.AfterFunc(time.Until(expires)+patience, func() { response.Body.Close() })
	_, _ = io.Copy(io.Discard, response.Body)
	if timer.Stop() {
		return response.Status + " ended"
	}
	return response.Status + " outlived"
}

func certificate(s *site) string {
	conn, err := tls.Dial("tcp", s.address, s.transport("").TLSClientConfig)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	leaf := conn.ConnectionState().PeerCertificates[0]
	return fmt.Sprintf("name=%s hosts=%s left=%s", leaf.Subject.CommonName, leaf.DNSNames, time.Until(leaf.NotAfter).Round(time.Hour))
}

func streamsPerConnection(s *site) string {
	transport := s.transport("")
	transport.DisableKeepAlives, transport.ForceAttemptHTTP2 = false, true
	conn := authtest.Must(transport.NewClientConn(s.Context(), "https", s.address))
	defer conn.Close()
	// The server's settings precede any answer. A stranger's connection would be closed.
	whoAmI := authtest.Must(http.NewRequest(http.MethodGet, "https://"+s.address+protocol.WhoAmIPath, nil))
	whoAmI.Header = bearer(s.issuer.Token(authtest.Claims{"hd": "example.com"}))
	response, err := conn.RoundTrip(whoAmI)
	if err != nil {
		return err.Error()
	}
	_, _ = io.Copy(io.Discard, response.Body)
	_ = response.Body.Close()
	return fmt.Sprintf("%d streams", conn.Available()+conn.InFlight())
}

func readiness(s *site) string {
	address, found := s.log.Find("serving health and metrics")
	if !found {
		return "not served"
	}
	response := authtest.Must((&http.Client{Transport: s.transport("")}).Get("http://" + address + "/readyz"))
	defer response.Body.Close()
	return response.Status
}

func auditedIn(s *site) string {
	create("alice", inA+"pods", "x")(s) // a write is recorded before it is answered
	return fmt.Sprintf("second.log has alice: %t", strings.Contains(s.read("second.log"), "corp:alice"))
}

func password(s *site) string {
	return request{
		method: http.MethodPost, path: protocol.TokenPath, body: "grant_type=client_credentials&client_id=carol&client_secret=password",
		header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}},
	}.send(s)
}

func tokenLifetime(s *site) string {
	var answer protocol.TokenResponse
	_ = json.Unmarshal([]byte(strings.TrimPrefix(password(s), "200 OK ")), &answer)
	return (time.Duration(answer.ExpiresIn) * time.Second).Round(time.Hour).String()
}

// issue creates a token in the directory named state.
func (s *site) issue(kind credentials.Kind) string {
	token, _, err := credentials.Create(s.Context(), authtest.Must(state.OpenDir(s.path("state"))), kind, "robot", nil, time.Hour)
	return authtest.Must(token, err)
}

func createdToken(s *site) string {
	return request{path: protocol.WhoAmIPath, header: bearer(s.issue(credentials.Bearer))}.send(s)
}

// secretsIn names the namespace in which each apiserver holds Secrets.
func secretsIn(s *site) string {
	var namespaces [2]string
	for i, server := range []*servertest.APIServer{s.first, s.second} {
		for _, secret := range server.Secrets().Items {
			namespaces[i] = secret.Namespace
		}
	}
	return fmt.Sprintf("first=%s second=%s;", namespaces[0], namespaces[1])
}

func enrollmentLifetime(s *site) string {
	text := request{method: http.MethodPost, path: protocol.EnrollPath, body: "{}", header: bearer(s.issue(credentials.Join))}.send(s)
	var answer protocol.EnrollResponse
	_ = json.Unmarshal([]byte(strings.TrimPrefix(text, "200 OK ")), &answer)
	return time.Until(answer.Expires).Round(time.Hour).String()
}

func keyFetches(s *site) string {
	before := s.issuer.Fetches.Load()
	return fmt.Sprintf("fetched again and again: %t", soon(func() bool { return s.issuer.Fetches.Load() > before+1 }))
}

// withCluster is the verdict on the configuration if team-a's param were value.
func withCluster(value string) probe {
	return func(s *site) string {
		files := authtest.Must(config.Read(s.path("gatehouse.yaml")))
		files.Contents[0].Data = []byte(strings.Replace(string(files.Contents[0].Data), "cluster: alpha", "cluster: "+value, 1))
		if _, err := files.Load(); err != nil {
			return err.Error()
		}
		return "it loads"
	}
}

func manifests(s *site) string {
	cfg := authtest.Must(config.Load(s.path("gatehouse.yaml")))
	var text strings.Builder
	if err := authtest.Must(install.NewPlan(cfg.Gateway.Spec, cfg.Policy)).WriteYAML(&text, false); err != nil {
		return err.Error()
	}
	return text.String()
}

func cbcHandshake(s *site) string {
	config := s.transport("").TLSClientConfig
	config.MaxVersion, config.CipherSuites = tls.VersionTLS12, []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA}
	conn, err := tls.Dial("tcp", s.address, config)
	if err != nil {
		return err.Error()
	}
	_ = conn.Close()
	return "accepted"
}
