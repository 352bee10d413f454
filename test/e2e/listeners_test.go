package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The headers with which a balancer starts a connection. A health check's names no client.
const (
	proxyHeaderV1      = "PROXY TCP4 192.0.2.7 192.0.2.1 40000 443\r\n"
	proxyHeaderV2Local = "\r\n\r\n\x00\r\nQUIT\n\x20\x00\x00\x00"
)

// holdConnections opens connections that send nothing, until the test ends.
func holdConnections(t *testing.T, addr string, count int) (held []net.Conn) {
	t.Helper()
	for range count {
		conn, err := net.Dial("tcp", addr)
		testbed.Check(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		testbed.Check(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
		held = append(held, conn)
	}
	return held
}

func wantPlainStatus(t *testing.T, addr, prefix, path string, want int) {
	t.Helper()
	conn := holdConnections(t, addr, 1)[0]
	defer conn.Close()
	fmt.Fprintf(conn, "%sGET %s HTTP/1.1\r\nHost: gatehouse.test\r\n\r\n", prefix, path)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	testbed.Check(t, err)
	defer response.Body.Close()
	if response.StatusCode != want {
		t.Errorf("%s after %q: got %s, want %d", path, prefix, response.Status, want)
	}
}

func TestTheAdminAndACMEListenersTakeAProxyHeaderAndBoundTheirConnections(t *testing.T) {
	t.Parallel()
	challenges, err := testbed.FreeAddr()
	testbed.Check(t, err)
	closed, err := testbed.FreeAddr()
	testbed.Check(t, err)
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Spec: fmt.Sprintf(`
publicURL: https://gatehouse.test
proxyProtocol: true
trustedProxies: [127.0.0.1]
limits: {headerTimeout: 1h}
tls: {certFile: null, keyFile: null, acme: {directory: "https://%s/dir", agreeToTerms: true, httpListen: %q}}`, closed, challenges)})
	for _, prefix := range []string{"", proxyHeaderV1, proxyHeaderV2Local} {
		wantPlainStatus(t, g.AdminAddr, prefix, "/readyz", http.StatusOK)
		wantPlainStatus(t, challenges, prefix, "/", http.StatusNotFound)
	}

	// Idle connections give way, or whoever held them could fail the probes.
	for addr, status := range map[string]int{g.AdminAddr: http.StatusOK, challenges: http.StatusNotFound} {
		held := holdConnections(t, addr, 200)
		wantPlainStatus(t, addr, "", "/livez", status)
		if _, err := io.ReadAll(held[0]); err != nil {
			t.Errorf("the oldest connection to %s was not closed: %v", addr, err)
		}
	}

	g.Options.Spec = strings.Replace(g.Options.Spec, "[127.0.0.1]", "[192.0.2.1]", 1)
	testbed.Check(t, g.AwaitReload("success", g.WriteConfig))
	wantPlainStatus(t, g.AdminAddr, proxyHeaderV1, "/readyz", http.StatusBadRequest)
}

func TestDescriptorsAreKeptInReserve(t *testing.T) {
	t.Parallel()
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Spec: "limits: {headerTimeout: 1h}"})
	testbed.Check(t, g.Apply())
	serve := g.Serve()
	limited := exec.Command("sh", append([]string{"-c", `ulimit -n 128 && exec "$@"`, "sh"}, serve.Args...)...)
	limited.Env = serve.Env
	testbed.Check(t, g.StartCommand(limited))

	held := holdConnections(t, g.Addr, 200)
	if _, err := io.ReadAll(held[len(held)-1]); err != nil {
		t.Fatalf("a connection past the limit was not closed: %v", err)
	}
	holdConnections(t, g.AdminAddr, 200)
	wantPlainStatus(t, g.AdminAddr, "", "/livez", http.StatusOK)
	testbed.Check(t, g.AwaitOutput("raise the limit on open files"))
	if output := g.Output(); strings.Contains(output, "too many open files") || strings.Contains(output, "raise limits.connections") {
		t.Errorf("the log says:\n%s", output)
	}
}

func TestInitsConfigurationRefusesCiphersWithoutAEAD(t *testing.T) {
	t.Parallel()
	n := newNewcomer(t)
	n.follow(t, n.init("").OK(t))
	config, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: []byte(n.read(t, "state/ca.crt"))}})
	testbed.Check(t, err)
	config.MaxVersion = tls.VersionTLS12
	for suite, want := range map[uint16]bool{tls.TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA: false, tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256: true} {
		config.CipherSuites = []uint16{suite}
		conn, err := tls.Dial("tcp", n.addr, config)
		if err == nil {
			_ = conn.Close()
		}
		if accepted := err == nil; accepted != want {
			t.Errorf("%s: accepted is %t (%v)", tls.CipherSuiteName(suite), accepted, err)
		}
	}
}
