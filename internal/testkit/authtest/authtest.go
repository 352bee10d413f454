// Package authtest makes credentials, faulty ones included, for the tests of
// authentication. Its servers listen on loopback, and no product code imports it.
package authtest

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/authn"
)

// Must returns value, and panics if there was an error.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// NewKey returns a P-256 key.
func NewKey() *ecdsa.PrivateKey { return Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

// Request returns an API request with a bearer token, unless that is empty,
// over a connection on which the client sent chain.
func Request(token string, chain ...*x509.Certificate) *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/api", nil) //nolint:noctx // it is never sent
	r.TLS = &tls.ConnectionState{PeerCertificates: chain}
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return r
}

// Accepts requires that r is authenticated as SOURCE:USER.
func Accepts(t testing.TB, a authn.Authenticator, r *http.Request, want string) *authn.Identity {
	t.Helper()
	id, err := a.Authenticate(r)
	if err != nil || id.String() != want {
		t.Fatalf("got %v, %v; want %s", id, err, want)
	}
	return id
}

// Refuses requires that r fails for a reason, with an error that holds each of
// texts and not r's token.
func Refuses(t testing.TB, a authn.Authenticator, r *http.Request, reason authn.Reason, texts ...string) {
	t.Helper()
	id, err := a.Authenticate(r)
	refusal, ok := errors.AsType[*authn.Error](err)
	if !ok || id != nil || refusal.Reason != reason {
		t.Fatalf("got %v, %#v; want a refusal for reason %s", id, err, reason)
	}
	Contains(t, err.Error(), texts...)
	if token := authn.BearerToken(r); token != "" && strings.Contains(err.Error(), token) {
		t.Errorf("the error quotes the token: %v", err)
	}
}

// Contains requires that got holds each of texts.
func Contains(t testing.TB, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q lacks %q", got, text)
		}
	}
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	met := func(context.Context) (bool, error) { return condition(), nil }
	// Not the test's context, which has ended by the time of its cleanups.
	if err := wait.PollUntilContextTimeout(context.Background(), 10*time.Millisecond, 90*time.Second, true, met); err != nil {
		t.Fatalf("gave up waiting until %s", what)
	}
}

// CA is a certificate and its key.
type CA struct {
	Certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewCA returns a root that is valid for a year.
func NewCA(name string) *CA { return (*CA)(nil).Intermediate(name, 365*24*time.Hour) }

// Intermediate returns a CA below ca.
func (ca *CA) Intermediate(name string, lifetime time.Duration) *CA {
	return ca.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-24 * time.Hour), NotAfter: time.Now().Add(lifetime),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

// Client returns a client certificate that is valid for an hour, unless changes alter it.
func (ca *CA) Client(user string, changes ...func(*x509.Certificate)) *x509.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: user}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, change := range changes {
		change(template)
	}
	return ca.sign(template).Certificate
}

func (ca *CA) sign(template *x509.Certificate) *CA {
	key := NewKey()
	if ca == nil {
		ca = &CA{template, key}
	}
	der := Must(x509.CreateCertificate(rand.Reader, template, ca.Certificate, key.Public(), ca.key))
	return &CA{Must(x509.ParseCertificate(der)), key}
}

// Pool returns a pool of one certificate.
func Pool(certificate *x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(certificate)
	return pool
}

// PEM encodes a certificate.
func PEM(certificate *x509.Certificate) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
}

// NegativeSerial returns the DER of a CA's certificate that Go refuses to
// parse, as older tools made them.
func NegativeSerial() []byte {
	ca := (*CA)(nil).sign(&x509.Certificate{SerialNumber: big.NewInt(0x7a7a7a7a), IsCA: true, BasicConstraintsValid: true})
	return bytes.Replace(ca.Certificate.Raw, []byte("\x02\x04zzzz"), []byte("\x02\x04\xfazzz"), 1)
}
