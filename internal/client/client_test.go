package client

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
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
	"testing"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/certs"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if text == "" {
		check(t, err)
	} else if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
}

// issue returns a CA when parent is nil, and else a serving certificate for ip.
func issue(t *testing.T, parent *tls.Certificate, ip string, lifetime time.Duration) *tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(lifetime)}
	if parent == nil {
		template.Subject = pkix.Name{CommonName: "ca"}
		template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	} else {
		template.IPAddresses = []net.IP{net.ParseIP(ip)}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	check(t, err)
	leaf, err := x509.ParseCertificate(der)
	check(t, err)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

func serve(t *testing.T, handler http.HandlerFunc) *Server {
	t.Helper()
	fake := httptest.NewTLSServer(handler)
	t.Cleanup(fake.Close)
	roots, err := certutil.EncodeCertificates(fake.Certificate())
	check(t, err)
	server, err := New(fake.URL, roots, Route{})
	check(t, err)
	return server
}

func TestPinVerifiesChainAndHostBeforeAnyRequest(t *testing.T) {
	ca, other := issue(t, nil, "", time.Hour), issue(t, nil, "", time.Hour)
	for name, c := range map[string]struct {
		leaf, shown *tls.Certificate
		want        string
	}{
		"the pinned CA's server":        {issue(t, ca, "127.0.0.1", time.Hour), ca, ""},
		"another CA":                    {issue(t, other, "127.0.0.1", time.Hour), other, "matches --ca-pin"},
		"a copy of the pinned CA shown": {issue(t, other, "127.0.0.1", time.Hour), ca, "unknown authority"},
		"another host of the pinned CA": {issue(t, ca, "127.0.0.9", time.Hour), ca, "not 127.0.0.1"},
		"an expired certificate":        {issue(t, ca, "127.0.0.1", -time.Minute), ca, "expired"},
	} {
		t.Run(name, func(t *testing.T) {
			var requests atomic.Int32
			fake := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				fmt.Fprint(w, `{"user": "alice"}`)
			}))
			c.leaf.Certificate = append(c.leaf.Certificate, c.shown.Leaf.Raw)
			fake.TLS, fake.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{*c.leaf}}, log.New(io.Discard, "", 0)
			fake.StartTLS()
			defer fake.Close()

			roots, err := Trust{CAPin: certs.Pin(ca.Leaf)}.Roots(t.Context(), fake.URL, nil)
			if err == nil {
				var server *Server
				server, err = New(fake.URL, roots, Route{})
				check(t, err)
				_, err = server.WhoAmI(t.Context(), Bearer("secret"))
			}
			wantError(t, err, c.want)
			if got := requests.Load(); (got > 0) != (c.want == "") {
				t.Errorf("the server saw %d requests", got)
			}
		})
	}
}

func TestCAFileGivesOnlyItsCertificates(t *testing.T) {
	certificate, key, err := certutil.GenerateSelfSignedCertKey("localhost", nil, nil)
	check(t, err)
	path := filepath.Join(t.TempDir(), "both.pem")
	check(t, os.WriteFile(path, append(key, certificate...), 0o600))
	roots, err := Trust{CAFile: path}.Roots(t.Context(), "", nil)
	check(t, err)
	if string(roots) != string(certificate) {
		t.Errorf("got the roots\n%s", roots)
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			t.Error("the redirect was followed")
		}
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	_, err := server.Token(t.Context(), Bearer("secret"), nil)
	wantError(t, err, "redirects are not followed")
}

func TestPlainHTTPIsNeverSent(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") }))
	defer plain.Close()
	httpClient, err := NewHTTP(nil)
	check(t, err)
	_, err = httpClient.Get(plain.URL)
	wantError(t, err, "not https://")
}

func TestAnswersBecomePlainErrors(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{401, `{"error": "invalid_client", "error_description": "wrong\u001b[2J\npassword"}`, "401 Unauthorized: wrong [2J password"},
		{401, `{"kind": "Status", "code": 401, "message": "the token expired"}`, "401 Unauthorized: the token expired"},
		{502, `<html>bad gateway</html>`, "502 Bad Gateway"},
		{404, ``, "including its path"},
		{200, `<html>a portal</html>`, "including its path"},
		{200, `{}`, "including its path"},
	} {
		server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		})
		_, err := server.WhoAmI(t.Context(), Credential{})
		if err == nil || !strings.HasSuffix(err.Error(), c.want) || Unauthorized(err) != (c.status == 401) {
			t.Errorf("%d %s gave %v", c.status, c.body, err)
		}
	}
}

func TestAddressesHaveOneSpelling(t *testing.T) {
	for address, want := range map[string]string{
		"K8s.Example.com":                   "https://k8s.example.com",
		"https://k8s.example.com:443/Path/": "https://k8s.example.com/Path",
		"https://[::1]:8443/":               "https://[::1]:8443",
		"https://k8s.example.com/?":         "https://k8s.example.com",
		"https://k8s.example.com/k8s#":      "https://k8s.example.com/k8s",
		"http://k8s.example.com":            "",
		"https://al:secret@k8s.example.com": "",
		"https://al:secret@k8s example":     "",
		"https://k8s.example.com/?secret":   "",
		"":                                  "",
	} {
		got, err := ParseURL(address)
		quotesInput := err != nil && strings.Contains(err.Error(), "secret")
		if got != want || (err != nil) != (want == "") || quotesInput {
			t.Errorf("%q gave %q, %v", address, got, err)
		}
	}
}

func TestSecretsAreReadAsEditorsSaveThem(t *testing.T) {
	for text, want := range map[string]string{
		"abc": "abc", "\ufeffabc\r\n": "abc", " abc \n\n": "abc", "\xff\xfea\x00b\x00\r\x00\n\x00": "ab",
		"": "", "abc\ndef\n": "", "Bearer abc": "",
	} {
		got, err := ReadToken(Stdin, strings.NewReader(text))
		quotesInput := err != nil && strings.Contains(err.Error(), "abc")
		if got != want || (err != nil) != (want == "") || quotesInput {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
	if got, err := ReadPassword(Stdin, strings.NewReader(" pass wörd \r\n")); got != " pass wörd " {
		t.Errorf("the password is %q, %v", got, err)
	}
	if _, err := ReadToken("a-token-in-place-of-a-path", nil); err == nil || strings.Contains(err.Error(), "in-place") {
		t.Errorf("a token given as the path gave %v", err)
	}
}

func TestTheWrongCAIsToldFromNone(t *testing.T) {
	server := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") })
	other, err := certutil.EncodeCertificates(issue(t, nil, "", time.Hour).Leaf)
	check(t, err)
	for want, roots := range map[string][]byte{"give its CA with --ca-file": nil, "is not this server's": other} {
		misled, err := New(server.URL, roots, Route{})
		check(t, err)
		_, err = misled.WellKnown(t.Context())
		wantError(t, err, want)
	}
}

func TestAnApiserverIsToldFromGatehouse(t *testing.T) {
	for message, status := range map[string]int{
		"Unauthorized": http.StatusUnauthorized,
		`forbidden: User "system:anonymous" cannot get path "/.well-known/gatehouse"`: http.StatusForbidden,
	} {
		_, err := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"kind": "Status", "message": %q}`, message)
		}).WellKnown(t.Context())
		wantError(t, err, "check that this is Gatehouse's address")
	}
}
