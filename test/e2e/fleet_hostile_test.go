package e2e

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

// A canary counts connections, and hangs up.
type canary struct {
	addr     string
	accepted atomic.Int32
}

func startCanary(t *testing.T, loopback string) *canary {
	listener, err := net.Listen("tcp", net.JoinHostPort(loopback, "0"))
	testbed.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	c := &canary{addr: listener.Addr().String()}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			c.accepted.Add(1)
			_ = conn.Close()
		}
	}()
	return c
}

// A standIn is a cluster that misbehaves as the start of its address's path says.
type standIn struct {
	*httptest.Server
	ca *testbed.CA
	// hanging counts the requests that it holds.
	hanging atomic.Int32
}

const standInSays = "what the stand-in says"

// startStandIn fails the test if it is sent another's credential, or its redirect is followed.
func startStandIn(t *testing.T, ca *testbed.CA) *standIn {
	s := &standIn{ca: ca}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		manner := strings.Split(r.URL.Path, "/")[1]
		if got := r.Header.Get("Authorization"); got != "Bearer "+manner || len(r.TLS.PeerCertificates) > 0 {
			t.Errorf("%s was sent %q and %d certificates", r.URL.Path, got, len(r.TLS.PeerCertificates))
		}
		w.Header().Set("Content-Type", "application/json")
		greeting := strings.HasSuffix(r.URL.Path, "/kube-system")
		switch {
		case manner == "hang":
			s.hanging.Add(1)
			defer s.hanging.Add(-1)
			<-r.Context().Done()
		case manner == "redirect":
			http.Redirect(w, r, "/followed", http.StatusTemporaryRedirect)
		case manner == "talk":
			w.WriteHeader(http.StatusInternalServerError)
			fmt.Fprintf(w, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 500, "message": "%s\n\u001b[2J%s"}`, standInSays, strings.Repeat("x", 100<<10))
		case greeting:
			fmt.Fprint(w, "{}")
		case manner == "pages":
			fmt.Fprintf(w, `{"kind": "List", "metadata": {"continue": "more"}, "items": [{"kind": "Role", "metadata": {"name": "%d"}, "x": [%s{}]}]}`,
				time.Now().UnixNano(), strings.Repeat(`{"a":0},`, 1000))
		default:
			for _, err := fmt.Fprint(w, `{"items": [`); err == nil; {
				_, err = w.Write(bytes.Repeat([]byte("{},"), 1000))
			}
		}
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.TLS = &tls.Config{Certificates: []tls.Certificate{ca.Server().TLS}, ClientAuth: tls.RequestClientCert}
	s.StartTLS()
	t.Cleanup(func() {
		_ = s.Config.Close()
		s.Close()
	})
	return s
}

func (s *standIn) connection(manner string) *rest.Config {
	return &rest.Config{Host: s.URL + "/" + manner, BearerToken: manner, TLSClientConfig: rest.TLSClientConfig{CAData: s.ca.CertPEM}}
}

func (s *fleetSite) testHostileKubeconfigs(t *testing.T) {
	allowed, other, dir := startCanary(t, "127.0.0.1"), startCanary(t, "127.0.0.2"), t.TempDir()
	// Whoever opened the pipe would wait for ever, and never report.
	ran, pipe := filepath.Join(dir, "ran"), filepath.Join(dir, "pipe")
	testbed.Check(t, syscall.Mkfifo(pipe, 0o600))
	server := `server: "https://` + allowed.addr + `"`
	cases := map[string]struct{ cluster, user, want string }{
		"exec":     {server, "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [" + ran + "]}", "exec plugin"},
		"provider": {server, `auth-provider: {name: oidc, config: {idp-issuer-url: "https://` + allowed.addr + `"}}`, "auth-provider"},
		"token":    {server, "tokenFile: " + pipe, "names a file"},
		"key":      {server, "client-certificate: " + pipe + ", client-key: " + pipe, "names a file"},
		"roots":    {server + ", certificate-authority: " + pipe, "token: x", "names a file"},
		"proxy":    {server + `, proxy-url: "http://` + allowed.addr + `"`, "token: x", "proxy-url"},
		"http":     {`server: "http://` + allowed.addr + `"`, "token: x", "https://"},
		"insecure": {server + ", insecure-skip-tls-verify: true", "token: x", "skips the verification"},
		"address":  {`server: "https://` + other.addr + `"`, "token: x", "allowedServers"},
	}
	s.admin.Run("create", "namespace", "sly").OK(t)
	clusters := ""
	for name, c := range cases {
		clusters += capiCluster("sly", name)
		s.putAdminSecret(t, "sly", name, fmt.Sprintf(`
apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {%s}}]`, c.cluster, c.user))
	}
	s.admin.Input(clusters, "create", "-f", "-").OK(t)
	member := s.bed.Provider.Token("mallory", "sly")
	for name, c := range cases {
		s.awaitReason(t, "WorkloadCluster", "sly."+name, "KubeconfigRefused")
		wantText(t, s.status(t, "workloadclusters", "sly."+name).Conditions[0].Message, c.want)
		s.awaitCode(t, member, appsIn("sly."+name), http.StatusServiceUnavailable)
	}
	_, err := os.Stat(ran)
	if err == nil || allowed.accepted.Load() > 0 || other.accepted.Load() > 0 {
		t.Errorf("ran a program: %t; connections: %d and %d", err == nil, allowed.accepted.Load(), other.accepted.Load())
	}
}

func (s *fleetSite) testHostileClusters(t *testing.T) {
	const hanging = 100
	hostile := startStandIn(t, s.bed.CA)
	s.admin.Run("create", "namespace", "evil").OK(t)
	var resources string
	add := func(name, manner string) {
		resources += resourceText("WorkloadCluster", name, "adminSecret: {namespace: evil, name: "+manner+"-kubeconfig}")
	}
	noisy := []string{"redirect", "talk", "pages", "endless"}
	for _, manner := range noisy {
		s.putAdminSecret(t, "evil", manner, kubeconfigText(t, hostile.connection(manner)))
		for i := range 4 {
			add(fmt.Sprint(manner, i), manner)
		}
	}
	s.admin.Input(resources, "create", "-f", "-").OK(t)
	s.awaitClusters(t, "Unreachable", float64(4*len(noisy)))
	for _, manner := range noisy {
		s.awaitReason(t, "WorkloadCluster", manner+"0", "Unreachable")
		if text := s.status(t, "workloadclusters", manner+"0").Conditions[0].Message; len(text) > 150 || strings.Contains(text, standInSays) {
			t.Errorf("%s has the message %q", manner, text)
		}
	}
	wantText(t, s.controller.Output(), standInSays)
	for line := range strings.Lines(s.controller.Output()) {
		if len(line) > 4<<10 || strings.Contains(line, "\x1b") {
			t.Errorf("the log has %.200q", line)
		}
	}

	resources = ""
	for i := range hanging {
		add(fmt.Sprint("hang", i), "hang")
	}
	s.admin.Input(resources, "create", "-f", "-").OK(t)
	s.putAdminSecret(t, "evil", "hang", kubeconfigText(t, hostile.connection("hang")))
	testbed.Eventually(t, func() error {
		if hostile.hanging.Load() < 4 {
			return fmt.Errorf("only %d requests hang", hostile.hanging.Load())
		}
		return nil
	})
	s.apply(t, "Tenant", "at-home", "namespaces: [TEAM], "+liveEditors, "Ready")
	s.apply(t, "Tenant", "abroad", "cluster: "+alphaName+", namespaces: [TEAM], "+liveEditors, "Ready")
	// In line behind them, the two would have been served last.
	tried, err := s.controller.Metric("gatehouse_controller_clusters", "reason", "Unreachable")
	testbed.Check(t, err)
	if tried > hanging/2 || hostile.hanging.Load() > 2*8 {
		t.Errorf("%v clusters were tried first, and %d requests hang", tried, hostile.hanging.Load())
	}
	heap, err := s.controller.Metric("go_memstats_heap_sys_bytes")
	testbed.Check(t, err)
	t.Logf("the controller's heap has reached %.0f MiB", heap/(1<<20))
	if heap > 256<<20 {
		t.Error("that is too much")
	}
	testbed.Check(t, s.bed.Cluster.Client.RESTClient().Delete().AbsPath("/apis/gatehouse.dev/v1/workloadclusters").Param("labelSelector", "!gatehouse.dev/set").Do(t.Context()).Error())
}
