package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

// extraAPIServer adds an apiserver, which the test may harm, to the shared cluster.
func extraAPIServer(t *testing.T, flags ...string) *testbed.APIServer {
	server, err := bed.Cluster.AddAPIServer(flags...)
	t.Cleanup(func() { server.Kill() })
	testbed.Check(t, err)
	return server
}

// statusOver sends a request and reads its whole answer.
func statusOver(transport http.RoundTripper, request *http.Request) (*http.Response, error) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= 300 {
		err = fmt.Errorf("%s %s: %s: %s", request.Method, request.URL.Path, response.Status, body)
	}
	return response, err
}

// steadyTraffic repeats requests, each of which must succeed, until it is stopped.
type steadyTraffic struct {
	t      *testing.T
	rounds atomic.Int64
	stop   func()
}

func startSteadyTraffic(t *testing.T, pause time.Duration, requests ...func() error) *steadyTraffic {
	traffic := &steadyTraffic{t: t}
	traffic.stop = testbed.Repeat(t, pause, func() error {
		for _, request := range requests {
			if err := request(); err != nil {
				return err
			}
		}
		traffic.rounds.Add(1)
		return nil
	})
	return traffic
}

// awaitExpiry waits until a certificate that ends at end is no longer valid.
func awaitExpiry(t *testing.T, end time.Time) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if time.Now().Before(end) {
			return errors.New("the certificate is valid until " + end.String())
		}
		return nil
	})
}

// survives lets the traffic run for longer than Gatehouse takes to notice a file.
func (s *steadyTraffic) survives(step string) {
	s.t.Helper()
	rounds, until := s.rounds.Load()+3, time.Now().Add(1500*time.Millisecond)
	testbed.Eventually(s.t, func() error {
		if !s.t.Failed() && (s.rounds.Load() < rounds || time.Now().Before(until)) {
			return errors.New("the traffic stands still after " + step)
		}
		return nil
	})
	if s.t.Failed() {
		s.t.Fatal("that was after " + step)
	}
}

// writeInPlace replaces a file as cp does, with a moment in which it is empty.
func writeInPlace(t *testing.T, path string, parts ...[]byte) {
	testbed.Check(t, os.WriteFile(path, slices.Concat(parts...), 0o600))
}

func awaitCertificateInUse(t *testing.T, g *testbed.Gatehouse, which string, pair testbed.KeyPair) {
	t.Helper()
	testbed.Eventually(t, func() error {
		expiry, err := g.Metric("gatehouse_certificate_expiry_timestamp_seconds", "certificate", which)
		if err == nil && int64(expiry) != pair.TLS.Leaf.NotAfter.Unix() {
			return fmt.Errorf("the %s certificate ends at %v, not %v", which, time.Unix(int64(expiry), 0), pair.TLS.Leaf.NotAfter)
		}
		return err
	})
}

// rotationSite is a Gatehouse with an apiserver and an issuer of its own.
type rotationSite struct {
	*testbed.Gatehouse
	team, token, apiServerPEM string
	apiServer                 *testbed.APIServer
	provider                  *testbed.Provider
	// machine is what a caller with a client certificate presents.
	machine   atomic.Pointer[tls.Certificate]
	machineCA *testbed.CA
}

func startRotationSite(t *testing.T) *rotationSite {
	s := &rotationSite{team: testbed.Name("team"), apiServerPEM: filepath.Join(t.TempDir(), "apiserver.pem"), provider: bed.NewProvider(t), machineCA: testbed.NewCA("machines")}
	serving := bed.Cluster.CA.Server()
	writeInPlace(t, s.apiServerPEM, serving.CertPEM, serving.KeyPEM)
	s.apiServer = extraAPIServer(t, "--tls-cert-file="+s.apiServerPEM, "--tls-private-key-file="+s.apiServerPEM)
	s.machine.Store(new(s.machineCA.Client("robot").TLS))
	s.token = s.provider.Token("alice", s.team)
	s.Gatehouse = bed.Gatehouse(t, testbed.GatehouseOptions{
		Provider:  s.provider,
		Spec:      fmt.Sprintf("upstream: {servers: [%q]}", s.apiServer.URL),
		Sources:   "[{name: machines, clientCert: {caFile: machines.crt}}]",
		Files:     map[string]string{"machines.crt": string(s.machineCA.CertPEM)},
		Documents: testbed.Tenant(s.team, "edit", s.team) + "    - {source: machines, user: robot, profile: view}\n",
	})
	return s
}

func (s *rotationSite) configMaps() string { return "/api/v1/namespaces/" + s.team + "/configmaps" }

// requests are a read and a write on a lasting connection, and a read on a new one.
func (s *rotationSite) requests(t *testing.T) []func() error {
	lasting, fresh := bed.CA.Transport(), bed.CA.Transport()
	t.Cleanup(lasting.CloseIdleConnections)
	fresh.DisableKeepAlives = true
	fresh.TLSClientConfig.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s.machine.Load(), nil }
	send := func(transport http.RoundTripper, token, method, body string) func() error {
		return func() error {
			_, err := statusOver(transport, s.Request(t, token, method, s.configMaps()+"?limit=1", body))
			return err
		}
	}
	return []func() error{
		send(lasting, s.token, "GET", ""),
		send(lasting, s.token, "POST", `{"metadata": {"generateName": "steady-"}}`),
		send(fresh, "", "GET", ""),
	}
}

func (s *rotationSite) rotateServingCertificate(t *testing.T, traffic *steadyTraffic) {
	next := bed.CA.Issue(testbed.Cert{User: "rotated", Hosts: []string{"127.0.0.1"}, Lifetime: time.Hour})
	writeInPlace(t, s.Path("tls.crt"), next.CertPEM)
	testbed.Check(t, s.AwaitOutput("cannot renew the serving certificate"))
	traffic.survives("half of the serving pair was replaced")
	writeInPlace(t, s.Path("tls.key"), next.KeyPEM)
	awaitCertificateInUse(t, s.Gatehouse, "serving", next)
	response, err := statusOver(bed.CA.Transport(), s.Request(t, s.token, "GET", "/version", ""))
	testbed.Check(t, err)
	if !response.TLS.PeerCertificates[0].Equal(next.TLS.Leaf) {
		t.Fatal("a new connection gets the old certificate")
	}
}

func (s *rotationSite) rotateClientCA(t *testing.T, traffic *steadyTraffic) {
	next, old := testbed.NewCA("machines 2"), *s.machine.Load()
	trust := func(result string, bundle ...[]byte) {
		testbed.Check(t, s.AwaitReload(result, func() error { return testbed.WriteFile(s.Path("machines.crt"), slices.Concat(bundle...)) }))
	}
	trust("failure", next.CertPEM, s.machineCA.CertPEM[:100])
	trust("success", next.CertPEM, s.machineCA.CertPEM)
	s.machine.Store(new(next.Client("robot").TLS))
	traffic.survives("the caller moved to the new client CA")
	trust("success", next.CertPEM)
	if _, err := statusOver(bed.CA.Transport(old), s.Request(t, "", "GET", s.configMaps(), "")); err == nil || !strings.Contains(err.Error(), "401") {
		t.Fatalf("a certificate from the withdrawn CA got %v", err)
	}
}

func (s *rotationSite) rotateUpstreamCA(t *testing.T, traffic *steadyTraffic) {
	next := testbed.NewCA("cluster 2")
	trust := func(bundle ...[]byte) {
		const reloaded = "upstream connection reloaded"
		before := strings.Count(s.Logs(), reloaded)
		testbed.Check(t, testbed.WriteFile(s.Path("upstream-ca.crt"), slices.Concat(bundle...)))
		testbed.Eventually(t, func() error {
			if strings.Count(s.Logs(), reloaded) == before {
				return errors.New("the upstream CA is not reloaded")
			}
			return nil
		})
	}
	trust(bed.Cluster.CA.CertPEM, next.CertPEM)
	serving := next.Server()
	testbed.Check(t, testbed.WriteFile(s.apiServerPEM, slices.Concat(serving.CertPEM, serving.KeyPEM)))
	testbed.Eventually(t, func() error {
		conn, err := tls.Dial("tcp", s.apiServer.Addr, &tls.Config{RootCAs: next.Pool()})
		if err != nil {
			return err
		}
		return conn.Close()
	})
	trust(next.CertPEM)
	traffic.survives("the apiserver moved to a new CA")
}

// rotateUpstreamCredential goes through a certificate that soon expires, and returns when that is.
func (s *rotationSite) rotateUpstreamCredential(t *testing.T, traffic *steadyTraffic) time.Time {
	brief := bed.Cluster.CA.Issue(testbed.Cert{User: s.Options.Instance, Lifetime: 20 * time.Second})
	for _, next := range []testbed.KeyPair{brief, bed.Cluster.CA.Client(s.Options.Instance)} {
		writeInPlace(t, s.Path("upstream.key"), next.KeyPEM)
		traffic.survives("half of the upstream pair was replaced")
		writeInPlace(t, s.Path("upstream.crt"), next.CertPEM)
		awaitCertificateInUse(t, s.Gatehouse, "upstream", next)
	}
	return brief.TLS.Leaf.NotAfter
}

func TestNoRequestFailsThroughRotationsABadReloadAndAnIssuerOutage(t *testing.T) {
	t.Parallel()
	s := startRotationSite(t)
	requests := s.requests(t)
	for _, request := range requests {
		testbed.Eventually(t, request) // this apiserver may see the RBAC later than the first
	}
	watch := s.Open(t, s.Request(t, s.token, "GET", s.configMaps()+"?watch=true&fieldSelector=metadata.name=last", "").WithContext(t.Context()))
	traffic := startSteadyTraffic(t, 20*time.Millisecond, requests...)

	expiry := s.rotateUpstreamCredential(t, traffic)
	s.rotateServingCertificate(t, traffic)
	s.rotateClientCA(t, traffic)
	s.rotateUpstreamCA(t, traffic)

	testbed.Check(t, s.AwaitReload("failure", func() error { return testbed.WriteFile(s.ConfigFile, []byte("kind: [")) }))
	traffic.survives("the configuration was broken")
	testbed.Check(t, s.AwaitReload("success", s.WriteConfig))
	s.provider.Stop()
	awaitExpiry(t, expiry)
	traffic.survives("the issuer stopped and the replaced upstream certificate expired")
	s.Get(t, s.provider.Token("bob", s.team), s.configMaps()+"?limit=1").Want(t, http.StatusOK)
	traffic.stop()

	s.Do(t, s.Request(t, s.token, "POST", s.configMaps(), `{"metadata": {"name": "last"}}`)).Want(t, http.StatusCreated)
	defer time.AfterFunc(testbed.Patience, func() { watch.Body.Close() }).Stop()
	if event, err := bufio.NewReader(watch.Body).ReadString('\n'); !strings.Contains(event, `"ADDED"`) {
		t.Fatalf("the watch from before it all gives %q, %v", event, err)
	}

	testbed.Check(t, errors.Join(s.Stop(), s.Start()))
	s.Get(t, s.provider.Token("carol", s.team), s.configMaps()+"?limit=1").Want(t, http.StatusOK)
}

func TestOrdinaryAndUpgradeConnectionsPresentTheReplacedUpstreamCertificate(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(team, "edit", team), Relay: true})
	pod, kubectl := bed.Pod(t, team), g.Kubectl(t, bed.Provider.Token("alice", team))
	kubectl.Run("-n", team, "exec", pod.Name, "--", "true").OK(t)

	next := bed.Cluster.CA.Issue(testbed.Cert{User: g.Options.Instance, Lifetime: time.Hour})
	writeInPlace(t, g.Path("upstream.crt"), next.CertPEM)
	writeInPlace(t, g.Path("upstream.key"), next.KeyPEM)
	awaitCertificateInUse(t, g, "upstream", next)
	before := len(g.Relay.Impersonated())
	kubectl.Run("-n", team, "exec", pod.Name, "--", "true").OK(t)
	protocols := map[string]bool{}
	for _, r := range g.Relay.Impersonated()[before:] {
		protocols[r.Proto] = true
		if !r.Certificate.Equal(next.TLS.Leaf) {
			t.Errorf("%s %s presented the old certificate", r.Proto, r.URL)
		}
	}
	if len(protocols) != 2 {
		t.Errorf("saw only %v", protocols)
	}
}

func TestOwnCAsCertificateRenewsItselfUnderTraffic(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(team, "view", team), Spec: "tls: {certFile: null, keyFile: null, lifetime: 20s}"})
	conn, err := tls.Dial("tcp", g.Addr, &tls.Config{InsecureSkipVerify: true})
	testbed.Check(t, err)
	chain := conn.ConnectionState().PeerCertificates
	conn.Close()

	transport, token := (&testbed.CA{KeyPair: testbed.KeyPair{TLS: tls.Certificate{Leaf: chain[1]}}}).Transport(), bed.Provider.Token("alice", team)
	transport.DisableKeepAlives = true
	traffic := startSteadyTraffic(t, 200*time.Millisecond, func() error {
		_, err := statusOver(transport, g.Request(t, token, "GET", "/version", ""))
		return err
	})
	awaitExpiry(t, chain[0].NotAfter)
	traffic.survives("the first certificate expired")
}
