package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

const (
	gatehouse = "Gatehouse"
	nginx     = "nginx"
	caddy     = "Caddy"
	plain     = "httputil.ReverseProxy"
)

// instance names Gatehouse's installation and its upstream user.
const instance = "bench"

func proxyNames() []string { return []string{gatehouse, nginx, caddy, plain} }

// running is a proxy that is taking its turn.
type running struct {
	process
	url   string
	close func()
}

// pinned makes cmd run on the proxies' core.
func pinned(cmd *exec.Cmd) *exec.Cmd {
	wrapped := exec.Command("taskset", append([]string{"--cpu-list", "0", cmd.Path}, cmd.Args[1:]...)...)
	wrapped.Env, wrapped.Dir = cmd.Env, cmd.Dir
	return wrapped
}

// tenants returns that many tenants, t0 and on, each with namespaces of its own.
func tenants(count, namespaces int) string {
	var documents strings.Builder
	for t := range count {
		var own []string
		for n := range namespaces {
			own = append(own, fmt.Sprintf("t%d-%d", t, n))
		}
		documents.WriteString(tenant(fmt.Sprint("t", t), "view", 1_000_000, own...))
	}
	return documents.String()
}

func tenant(name, profile string, requestsPerSecond int, namespaces ...string) string {
	return fmt.Sprintf(`---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: %[1]s}
spec:
  namespaces: [%[2]s]
  members: [{source: corp, group: %[1]s, profile: %[3]s}]
  limits: {requestsPerSecond: %[4]d}
`, name, strings.Join(namespaces, ", "), profile, requestsPerSecond)
}

// startGatehouse has OIDC, policy and the audit file on. It stands before the
// fast upstream, or with none before the real apiserver.
func startGatehouse(bed *testbed.Bed, fast *upstream, documents string) (*testbed.Gatehouse, *running, error) {
	return startBuild(bed, "", fast, documents)
}

// startBuild is startGatehouse for another binary, or with "" for this one.
func startBuild(bed *testbed.Bed, binary string, fast *upstream, documents string) (*testbed.Gatehouse, *running, error) {
	options := testbed.GatehouseOptions{Documents: documents, Instance: instance, Binary: binary}
	if fast != nil {
		options.Spec = fmt.Sprintf("upstream: {servers: [%q]}", fast.server.URL)
	}
	g, err := bed.NewGatehouse(options)
	if err != nil {
		return nil, nil, err
	}
	if fast == nil {
		err = g.Apply()
	}
	if err == nil {
		err = g.StartCommand(pinned(g.Serve()))
	}
	if err != nil {
		g.Close()
		return nil, nil, err
	}
	return g, &running{process(g.PID()), g.URL, func() { g.Close(); _ = os.RemoveAll(g.Dir) }}, nil
}

func (b *bench) start(name string) (*running, error) {
	if name == gatehouse {
		_, r, err := startGatehouse(b.bed, b.upstream, tenants(5, 1))
		return r, err
	}
	if slices.Contains(b.against, name) {
		_, r, err := startBuild(b.bed, name, b.upstream, tenants(5, 1))
		return r, err
	}
	addr, err := testbed.FreeAddr()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(b.bed.Dir, "peer")
	serving, client, target := b.bed.CA.Server(), b.bed.Cluster.CA.Client("peer"), b.upstream.server.Listener.Addr().String()
	err = os.MkdirAll(dir, 0o700)
	for file, content := range map[string][]byte{
		"tls.crt": serving.CertPEM, "tls.key": serving.KeyPEM, "client.crt": client.CertPEM, "client.key": client.KeyPEM, "ca.crt": b.bed.Cluster.CA.CertPEM,
		"nginx.conf": fmt.Appendf(nil, nginxConfig, addr, target), "Caddyfile": fmt.Appendf(nil, caddyConfig, addr, target),
	} {
		err = errors.Join(err, testbed.WriteFile(filepath.Join(dir, file), content))
	}
	if err != nil {
		return nil, err
	}

	var program string
	var args []string
	switch name {
	case nginx:
		program, err = testbed.Tool("nginx")
		args = []string{"-p", dir, "-e", "stderr", "-c", "nginx.conf"}
	case caddy:
		program, err = testbed.Tool("caddy")
		args = []string{"run", "--config", "Caddyfile"}
	default:
		program, err = os.Executable()
		args = []string{"-plain", dir, addr, target}
	}
	if err != nil {
		return nil, err
	}
	p, err := testbed.StartProcess(pinned(&exec.Cmd{Path: program, Args: append([]string{program}, args...), Dir: dir, Env: []string{"HOME=" + dir}}))
	if err != nil {
		return nil, err
	}
	r := &running{process(p.PID()), "https://" + addr, p.Kill}
	if err := p.Await(b.client(r).ping); err != nil {
		p.Kill()
		return nil, err
	}
	return r, nil
}

// nginx cannot multiplex HTTP/2 to an upstream, so it keeps HTTP/1.1
// connections alive. Buffering is off, as watches need. Its default group is
// one that Debian lacks, though without a master process it never changes user.
const nginxConfig = `daemon off; master_process off; user daemon daemon; pid nginx.pid; worker_rlimit_nofile 20000;
events { worker_connections 30000; }
http {
  access_log off; keepalive_requests 100000000;
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  upstream apiserver { server %[2]s; keepalive 128; keepalive_requests 100000000; }
  server {
    listen %[1]s ssl; http2 on; ssl_certificate tls.crt; ssl_certificate_key tls.key;
    location / {
      proxy_pass https://apiserver; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off; proxy_buffer_size 16k; proxy_buffers 8 16k; proxy_read_timeout 1h;
      proxy_ssl_certificate client.crt; proxy_ssl_certificate_key client.key;
      proxy_ssl_verify on; proxy_ssl_trusted_certificate ca.crt; proxy_ssl_name localhost;
    }
  }
}
`

const caddyConfig = `{
	admin off
	auto_https off
	default_bind 127.0.0.1
	servers {
		protocols h1 h2
	}
}
https://%[1]s {
	tls tls.crt tls.key
	reverse_proxy https://%[2]s {
		transport http {
			tls_client_auth client.crt client.key
			tls_trust_pool file ca.crt
			compression off
		}
	}
}
`

// servePlain is the standard library's proxy with its defaults.
func servePlain(dir, addr, target string) error {
	client, err := tls.LoadX509KeyPair(filepath.Join(dir, "client.crt"), filepath.Join(dir, "client.key"))
	if err != nil {
		return err
	}
	ca, err := os.ReadFile(filepath.Join(dir, "ca.crt"))
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ca)
	server := &http.Server{Addr: addr, ReadHeaderTimeout: time.Minute, Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "https", Host: target}) },
		Transport: &http.Transport{
			TLSClientConfig:   &tls.Config{Certificates: []tls.Certificate{client}, RootCAs: roots, MinVersion: tls.VersionTLS12},
			ForceAttemptHTTP2: true, DisableCompression: true,
		},
	}}
	return server.ListenAndServeTLS(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
}
