package main

import (
	"bytes"
	"cmp"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/certtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// Stored files name their server and issuer, so both need addresses that
// outlast a test's ports. The issuer's is in httptest's certificate.
const (
	fixtureServer = "https://gatehouse.test"
	fixtureIssuer = "https://id.example.com"
)

// installation is a directory in which the real commands run. Its proxy
// connects the names above to servers on loopback, and refuses all others.
type installation struct {
	*testing.T
	dir   string
	proxy *httptest.Server
	hosts sync.Map
}

func newInstallation(t *testing.T) *installation {
	in := &installation{T: t, dir: t.TempDir()}
	in.proxy = httptest.NewServer(http.HandlerFunc(in.connect))
	t.Cleanup(in.proxy.Close)
	return in
}

func (in *installation) route(url, address string) {
	in.hosts.Store(strings.TrimPrefix(url, "https://")+":443", address)
}

func (in *installation) connect(w http.ResponseWriter, r *http.Request) {
	stored, _ := in.hosts.Load(r.Host)
	address, known := stored.(string)
	if !known {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	server, err := net.Dial("tcp", address)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		server.Close()
	}()
	_, _ = io.Copy(client, server)
}

func (in *installation) path(name string) string { return filepath.Join(in.dir, name) }

func (in *installation) read(name string) string {
	return string(authtest.Must(os.ReadFile(in.path(name))))
}

func (in *installation) write(name, text string) { certtest.Write(in, in.path(name), []byte(text)) }

func (in *installation) command(args ...string) *exec.Cmd {
	cmd := exec.Command("gatehouse", args...)
	cmd.Dir = in.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + in.path("home"), "HTTPS_PROXY=" + in.proxy.URL, "GORACE=atexit_sleep_ms=0"}
	return cmd
}

func (in *installation) output(cmd *exec.Cmd) string {
	in.Helper()
	var complaints bytes.Buffer
	cmd.Stderr = &complaints
	out, err := cmd.Output()
	if err != nil {
		in.Fatalf("%s: %v\n%s", cmd.Args, err, &complaints)
	}
	return strings.TrimSpace(string(out))
}

// run runs a command line of words without spaces, with optional input.
func (in *installation) run(line string, input ...string) string {
	in.Helper()
	cmd := in.command(strings.Fields(line)...)
	cmd.Stdin = strings.NewReader(cmp.Or(input...))
	return in.output(cmd)
}

func (in *installation) serve() (stop func()) {
	in.write("upstream.kubeconfig", servertest.NewAPIServer(in, "upstream").Kubeconfig("upstream"))
	log, cmd := &servertest.Log{}, in.command("serve")
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		in.Fatal(err)
	}
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	stop = func() {
		_ = cmd.Process.Signal(os.Interrupt)
		<-ended
	}
	in.Cleanup(stop)
	authtest.Eventually(in, "the server is ready", func() bool {
		select {
		case <-ended:
			in.Fatalf("the server ended:\n%s", log)
		default:
		}
		address, listening := log.Find("serving")
		in.route(fixtureServer, address)
		_, ready := log.Find("ready")
		return listening && ready
	})
	return stop
}
