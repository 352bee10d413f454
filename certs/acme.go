package certs

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"
	"go.uber.org/zap"

	"gatehouse.dev/gatehouse/internal/httpsurl"
)

// ACMEProtocol must be among the NextProtos of a listener that answers
// TLS-ALPN challenges, after the protocols that it really serves.
const ACMEProtocol = "acme-tls/1"

// ACMEOptions describe a certificate from an ACME CA. Using them accepts the
// CA's terms of service.
type ACMEOptions struct {
	// Directory is the CA's https:// directory URL. It has no default.
	Directory string
	// Roots verify the directory's server. Nil means the system's.
	Roots *x509.CertPool
	// Email is the account's contact. It may be empty.
	Email string
	// KeyID and MACKey, in base64, are an external account binding, if the CA needs one.
	KeyID, MACKey string
	// Names are the DNS names and IP addresses that the one certificate covers.
	Names []string
	// HTTPListen is an address on which Run answers HTTP challenges. If it is
	// empty, GetCertificate answers TLS-ALPN challenges.
	HTTPListen string
	// WrapHTTPListener, if set, is given that listener, so that it can bound the
	// connections or read a balancer's PROXY header.
	WrapHTTPListener func(net.Listener) net.Listener
	// TLSListen is the address of the listener that uses GetCertificate, which
	// must be open before Run is called. TLS-ALPN challenges need it.
	TLSListen string
	// Storage holds the account, the certificate and the open challenges.
	Storage Storage
	// Logger may be nil.
	Logger *slog.Logger
}

// ACME is a Source whose certificate comes from an ACME CA. Replicas that share
// its Storage obtain one certificate between them, and any of them can answer
// the challenge. Until there is a certificate, other handshakes fail.
type ACME struct {
	options ACMEOptions
	logger  *slog.Logger
	magic   *certmagic.Config
	issuer  *certmagic.ACMEIssuer
	cache   *certmagic.Cache
	record  *certificateRecord
	current atomic.Pointer[certmagic.Certificate]
	// consulted is set once the storage has said whether it holds a certificate.
	consulted atomic.Bool
	// lookups bounds the reads from storage that strangers can cause by posing as the CA.
	lookups chan struct{}
}

// NewACME checks the options. It touches neither the network nor the storage.
func NewACME(options ACMEOptions) (*ACME, error) {
	if err := options.normalize(); err != nil {
		return nil, fmt.Errorf("ACME: %w", err)
	}
	a := &ACME{options: options, logger: orDiscard(options.Logger), lookups: make(chan struct{}, 4)}
	a.record = newCertificateRecord(options)
	a.cache = certmagic.NewCache(certmagic.CacheOptions{
		GetConfigForCert: func(certmagic.Certificate) (*certmagic.Config, error) { return a.magic, nil },
		// certmagic renews early by this much, and by five times as much near the end.
		RenewCheckInterval: 100 * time.Millisecond,
		Logger:             zap.NewNop(),
	})
	a.cache.Stop() // maintain does its ticker's work
	orders := &orderer{names: options.Names, record: a.record, answers: &answerLog{}, logger: a.logger}
	a.magic = certmagic.New(a.cache, certmagic.Config{
		Storage:             &magicStorage{storage: options.Storage, record: a.record},
		DisableStorageCheck: true,
		KeySource:           orders,
		OCSP:                certmagic.OCSPConfig{DisableStapling: true},
		Logger:              zap.NewNop(),
	})
	template := certmagic.ACMEIssuer{
		CA:                      options.Directory,
		TrustedRoots:            options.Roots,
		Email:                   options.Email,
		Agreed:                  true,
		DisableHTTPChallenge:    options.HTTPListen == "",
		DisableTLSALPNChallenge: options.HTTPListen != "",
		Logger:                  zap.New(orders.answers),
	}
	if options.KeyID != "" {
		template.ExternalAccount = &acme.EAB{KeyID: options.KeyID, MACKey: options.MACKey}
	}
	a.issuer = certmagic.NewACMEIssuer(a.magic, template)
	a.issuer.TestCA = "" // or a failed order at Let's Encrypt is repeated at its staging CA
	orders.issuer = a.issuer
	a.magic.Issuers = []certmagic.Issuer{orders}
	return a, nil
}

func (o *ACMEOptions) normalize() error {
	if _, err := httpsurl.ParseAny(o.Directory); err != nil {
		return errors.New("the directory is not an https:// URL; give the one that the CA publishes")
	}
	if len(o.Names) == 0 {
		return errors.New("the certificate has no name; give the DNS name that clients use")
	}
	var names []string
	for _, name := range o.Names {
		if strings.Contains(name, "*") {
			return fmt.Errorf("the wildcard %s would need a DNS challenge; list each name instead", name)
		}
		names = append(names, strings.ToLower(strings.TrimSuffix(name, ".")))
	}
	o.Names = slices.Compact(slices.Sorted(slices.Values(names)))

	// CAs hand out the key in either alphabet, padded or not.
	o.MACKey = strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(strings.TrimSpace(o.MACKey))
	if _, err := base64.RawURLEncoding.DecodeString(o.MACKey); err != nil || (o.KeyID == "") != (o.MACKey == "") {
		return errors.New("the external account needs a key ID and a base64 MAC key; copy both from the CA")
	}
	return nil
}

// GetCertificate implements Source.
func (a *ACME) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if slices.Contains(hello.SupportedProtos, ACMEProtocol) && len(hello.SupportedProtos) == 1 {
		if hello.ServerName == "" || a.options.HTTPListen != "" {
			return nil, errors.New("no such TLS-ALPN challenge is open")
		}
		select {
		case a.lookups <- struct{}{}:
			defer func() { <-a.lookups }()
			return a.magic.GetCertificateWithContext(hello.Context(), hello)
		case <-hello.Context().Done():
			return nil, hello.Context().Err()
		}
	}
	if pair := a.current.Load(); pair != nil {
		return &pair.Certificate, nil
	}
	return nil, errors.New("the ACME CA has not issued a certificate yet")
}

// NotAfter implements Source.
func (a *ACME) NotAfter() time.Time {
	if pair := a.current.Load(); pair != nil {
		return pair.Leaf.NotAfter
	}
	return time.Time{}
}

// Ready reports whether a balancer should send connections here: there is a
// certificate, or the storage holds none and the CA's challenge has to get through.
func (a *ACME) Ready() bool { return a.consulted.Load() }

// Run implements Source. It serves a stored certificate without waiting for the
// CA, and renews it after two thirds of its life, or earlier if the CA asks.
func (a *ACME) Run(ctx context.Context) error {
	address := a.options.TLSListen
	if a.options.HTTPListen != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", a.options.HTTPListen)
		if err != nil {
			return fmt.Errorf("listen for ACME HTTP challenges: %w; free the address or choose another", err)
		}
		address = listener.Addr().String()
		if wrap := a.options.WrapHTTPListener; wrap != nil {
			listener = wrap(listener)
		}
		server := &http.Server{
			Handler:           a.challengeHandler(),
			ReadHeaderTimeout: 10 * time.Second,
			ReadTimeout:       10 * time.Second,
			WriteTimeout:      time.Minute,
			MaxHeaderBytes:    8 << 10,
			ErrorLog:          slog.NewLogLogger(a.logger.Handler(), slog.LevelDebug),
		}
		server.SetKeepAlivesEnabled(false)
		var serving sync.WaitGroup
		serving.Go(func() { _ = server.Serve(listener) })
		defer serving.Wait()
		defer server.Close()
	}
	// certmagic binds ports 80 and 443 for a challenge unless it is pointed at
	// an address that is taken, whose listener it then trusts to answer.
	host, service, _ := net.SplitHostPort(address)
	port, _ := strconv.Atoi(service)
	if port == 0 {
		return fmt.Errorf("ACME: TLS-ALPN challenges need the address of the open TLS listener, not %q", address)
	}
	a.issuer.ListenHost, a.issuer.AltHTTPPort, a.issuer.AltTLSALPNPort = host, port, port
	a.maintain(ctx)
	return nil
}

func (a *ACME) challengeHandler() http.Handler {
	challenges := a.issuer.HTTPChallengeHandler(http.NotFoundHandler())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case a.lookups <- struct{}{}:
			defer func() { <-a.lookups }()
			challenges.ServeHTTP(w, r)
		case <-r.Context().Done():
		}
	})
}
