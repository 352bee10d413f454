package testbed

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// PebbleOptions describe a [Pebble].
type PebbleOptions struct {
	// ChallengeAddr is the loopback host:port at which it validates every name.
	ChallengeAddr string
	// Validity is that of its certificates.
	Validity time.Duration
	// KeyID and MACKey, if set, are the external account that it demands.
	KeyID  string
	MACKey []byte
}

// A Pebble is an ACME CA with a resolver of its own, for which every name is 127.0.0.1.
type Pebble struct {
	*Process
	// Directory is its URL, served under Bed.CA. It is known before Start.
	Directory string
	// Roots verifies the certificates that it issues, once it has started.
	Roots *x509.CertPool

	ca                           *CA
	config, resolver, management string
}

// UnstartedPebble writes a Pebble's files, and ends it with the test.
func (b *Bed) UnstartedPebble(t testing.TB, options PebbleOptions) *Pebble {
	t.Helper()
	listen, err := FreeAddr()
	Check(t, err)
	management, err := FreeAddr()
	Check(t, err)
	_, port, err := net.SplitHostPort(options.ChallengeAddr)
	Check(t, err)
	accounts := ""
	if options.KeyID != "" {
		accounts = fmt.Sprintf("%q: %q", options.KeyID, base64.RawURLEncoding.EncodeToString(options.MACKey))
	}
	dir, serving := t.TempDir(), b.CA.Server()
	config := fmt.Appendf(nil, `{"pebble": {
		"listenAddress": %q, "managementListenAddress": %q, "certificate": %q, "privateKey": %q,
		"httpPort": %s, "tlsPort": %[5]s, "keyAlgorithm": "ecdsa", "retryAfter": {"authz": 1, "order": 1},
		"profiles": {"default": {"validityPeriod": %d}},
		"externalAccountBindingRequired": %t, "externalAccountMACKeys": {%s}}}`,
		listen, management, filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"), port, int(options.Validity.Seconds()), accounts != "", accounts)
	Check(t, writeFiles(dir, map[string][]byte{"tls.crt": serving.CertPEM, "tls.key": serving.KeyPEM, "pebble.json": config}))

	p := &Pebble{Directory: "https://" + listen + "/dir", ca: b.CA, config: filepath.Join(dir, "pebble.json"), resolver: startResolver(t), management: management}
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() && p.Process != nil {
			t.Logf("pebble:\n%s", p.Output())
		}
	})
	return p
}

// Start runs the CA and waits until it answers.
func (p *Pebble) Start() error {
	binary, err := Tool("pebble")
	if err != nil {
		return err
	}
	// Every order is validated anew and at once, and no nonce is refused at random.
	env := []string{"PEBBLE_VA_NOSLEEP=1", "PEBBLE_AUTHZREUSE=0", "PEBBLE_WFE_NONCEREJECT=0"}
	p.Process, err = StartProcess(command(binary, env, "-config", p.config, "-dnsserver", p.resolver))
	if err != nil {
		return err
	}
	return p.Await(func() error {
		root, err := get(p.ca.Transport(), "https://"+p.management+"/roots/0")
		p.Roots = x509.NewCertPool()
		p.Roots.AppendCertsFromPEM([]byte(root))
		return err
	})
}

// Issued counts the certificates that it has issued.
func (p *Pebble) Issued() int { return strings.Count(p.Output(), "Issued certificate serial") }

func startResolver(t testing.TB) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Check(t, err)
	started := make(chan struct{})
	server := &dns.Server{Listener: listener, NotifyStartedFunc: func() { close(started) }}
	server.Handler = dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		if question := query.Question[0]; question.Qtype == dns.TypeA {
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: net.IPv4(127, 0, 0, 1)}}
		}
		_ = w.WriteMsg(reply)
	})
	go func() { _ = server.ActivateAndServe() }()
	Receive(t, started)
	t.Cleanup(func() { _ = server.Shutdown() })
	return listener.Addr().String()
}
