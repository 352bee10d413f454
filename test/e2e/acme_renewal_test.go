package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/test/testbed"
)

// acmeSite is one Gatehouse and a Pebble, with a front that can answer in Pebble's place.
type acmeSite struct {
	*testbed.Gatehouse
	t         *testing.T
	team      string
	pebble    *testbed.Pebble
	directory string
}

// newACMESite starts the CA but not Gatehouse. The fault reports whether it has answered.
func newACMESite(t *testing.T, fault func(http.ResponseWriter, *http.Request) bool) *acmeSite {
	s := &acmeSite{t: t, team: testbed.Name("team")}
	s.Gatehouse = bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(s.team, "view", s.team)})
	s.pebble = bed.UnstartedPebble(t, testbed.PebbleOptions{ChallengeAddr: s.Addr, Validity: 90 * 24 * time.Hour})
	testbed.Check(t, s.pebble.Start())
	pebble, err := url.Parse(strings.TrimSuffix(s.pebble.Directory, "/dir"))
	testbed.Check(t, err)
	forward := &httputil.ReverseProxy{Transport: bed.CA.Transport(), Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(pebble)
		r.Out.Host = r.In.Host // Pebble builds its URLs from it
	}}
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !fault(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	front.TLS = &tls.Config{Certificates: []tls.Certificate{bed.CA.Server().TLS}}
	front.StartTLS()
	t.Cleanup(front.Close)
	s.directory = front.URL + "/dir"
	s.Options.Spec = fmt.Sprintf(`
publicURL: https://%s
tls: {certFile: null, keyFile: null, names: [a.test], acme: {directory: %q, caFile: ca.crt, agreeToTerms: true}}`, acmeName, s.directory)
	testbed.Check(t, errors.Join(s.WriteConfig(), s.Apply()))
	return s
}

// awaitCertificate waits until the CA has issued that many, and the last is served for both names.
func (s *acmeSite) awaitCertificate(issued int) (certificate *x509.Certificate) {
	s.t.Helper()
	testbed.Eventually(s.t, func() (err error) {
		certificate, err = acmeCertificate(s.t, s.pebble, s.team, s.Gatehouse)
		if err != nil {
			return err
		}
		reports := strings.Split(s.pebble.Output(), "Issued certificate serial")
		if len(reports) != issued+1 || !strings.Contains(reports[issued], fmt.Sprintf("%x", certificate.SerialNumber)) {
			return fmt.Errorf("the CA has issued %d, and %x is served", len(reports)-1, certificate.SerialNumber)
		}
		return certificate.VerifyHostname("a.test")
	})
	return certificate
}

// adviseRenewalOnce is a fault that asks for the first certificate that it is
// asked about to be renewed now.
func adviseRenewalOnce() func(http.ResponseWriter, *http.Request) bool {
	var first sync.Once
	var path string
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.Contains(r.URL.Path, "/renewalInfo/") {
			return false
		}
		first.Do(func() { path = r.URL.Path })
		if r.URL.Path != path {
			return false
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"suggestedWindow": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}}`)
		return true
	}
}

func TestACertificateIsRenewedEarlyWhenTheCAAsks(t *testing.T) {
	t.Parallel()
	s := newACMESite(t, adviseRenewalOnce())
	testbed.Check(t, s.Start())
	s.awaitCertificate(2)
}

func TestNoOrderIsPlacedBeforeTheCAsRetryAfter(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	orders := 0
	s := newACMESite(t, func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path != "/order-plz" {
			return false
		}
		mu.Lock()
		defer mu.Unlock()
		orders++
		w.Header().Set("Content-Type", "application/problem+json")
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusTooManyRequests)
		fmt.Fprint(w, `{"type": "urn:ietf:params:acme:error:rateLimited", "detail": "too many orders"}`)
		return true
	})
	began := time.Now()
	testbed.Check(t, errors.Join(s.Start(), s.AwaitOutput("too many orders")))
	// A new process would order at once, and so shows without a wait that the time is kept.
	testbed.Check(t, errors.Join(s.Stop(), s.Start(), s.AwaitOutput("waiting before the next order")))
	_, until, _ := strings.Cut(s.Output(), `"until":"`)
	until, _, _ = strings.Cut(until, `"`)
	end, err := time.Parse(time.RFC3339Nano, until)
	testbed.Check(t, err)
	mu.Lock()
	defer mu.Unlock()
	if orders != 1 || end.Before(began.Add(time.Hour)) {
		t.Errorf("%d orders were placed, and the next is due at %v", orders, end)
	}
}

func TestTheCertificateThatTheFirstReleaseStoredIsServedAndRenewed(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	fault := func(http.ResponseWriter, *http.Request) bool { return false }
	setFault := func(next func(http.ResponseWriter, *http.Request) bool) {
		mu.Lock()
		defer mu.Unlock()
		fault = next
	}
	s := newACMESite(t, func(w http.ResponseWriter, r *http.Request) bool {
		mu.Lock()
		defer mu.Unlock()
		return fault(w, r)
	})
	testbed.Check(t, s.Start())
	first := s.awaitCertificate(1)
	testbed.Check(t, s.Stop())

	// That release kept the account, and this one record with the chain and its key.
	store, err := state.OpenDir(s.Path("state"))
	testbed.Check(t, err)
	records, err := store.List(t.Context(), "acme/")
	testbed.Check(t, err)
	kept := "acme/serving/a.test," + acmeName + "/" + s.directory
	pair, err := tls.X509KeyPair(records[kept], records[kept])
	testbed.Check(t, err)
	if !slices.Equal(pair.Certificate[0], first.Raw) {
		t.Fatal("the record holds another certificate")
	}
	for key := range records {
		if key != kept && !strings.Contains(key, "/users/") {
			testbed.Check(t, store.Delete(t.Context(), key))
		}
	}

	setFault(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusBadGateway)
		return true
	})
	testbed.Check(t, s.Start())
	served, err := acmeCertificate(t, s.pebble, s.team, s.Gatehouse)
	testbed.Check(t, err)
	if !served.Equal(first) {
		t.Error("the stored certificate is not the one served")
	}
	testbed.Check(t, s.Stop())

	setFault(adviseRenewalOnce())
	testbed.Check(t, s.Start())
	s.awaitCertificate(2)
}
