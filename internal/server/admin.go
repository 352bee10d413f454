package server

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"gatehouse.dev/gatehouse/internal/config"
)

func (s *server) serveAdmin(ctx context.Context, listener net.Listener, spec config.GatewaySpec) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := s.unready(); reason != "" {
			http.Error(w, reason, http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8}))

	admin := newHTTPServer(mux, spec.Limits, s.Logger)
	admin.ReadTimeout, admin.WriteTimeout = time.Minute, time.Minute // nothing here streams
	defer context.AfterFunc(ctx, func() { _ = admin.Close() })()
	address, ok := listener.Addr().(*net.TCPAddr)
	plain := ok && address.IP.IsLoopback()
	s.Logger.Info("serving health and metrics", "address", listener.Addr().String(), "tls", !plain)
	if plain {
		return unlessClosed(admin.Serve(listener))
	}
	standIn, err := selfSigned()
	if err != nil {
		return fmt.Errorf("make a first certificate for adminListen: %w", err)
	}
	admin.TLSConfig = tlsConfig(func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if s.certificate.NotAfter().IsZero() {
			return standIn, nil
		}
		return s.certificate.GetCertificate(hello)
	}, config.TLS{AEADOnly: spec.TLS.AEADOnly}, func() bool { return false })
	return unlessClosed(admin.ServeTLS(listener, "", ""))
}

// selfSigned returns a certificate that names nothing, for probes that arrive
// before the serving certificate. A kubelet that could not shake hands would
// restart the pod, and would never let an ACME CA's challenge through.
func selfSigned() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Gatehouse, waiting for its certificate"},
		NotBefore: time.Now(), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
