package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/files/textfile"
	"gatehouse.dev/gatehouse/internal/state"
)

// OpenCA returns the CA that signs the serving certificate when the
// configuration names no other, and creates it on first use.
func OpenCA(ctx context.Context, store state.Store) (*certs.CA, error) {
	return certs.OpenCA(ctx, store, "serving")
}

// CAFile is where a running server keeps a copy of that CA's certificate. It
// is empty if there is no such CA or no state directory.
func CAFile(spec config.GatewaySpec) string {
	if !spec.OwnCA() || spec.State.Dir == "" {
		return ""
	}
	return filepath.Join(spec.State.Dir, "ca.crt")
}

// Open returns the source of the serving certificate. The listener for ACME's
// HTTP challenges, if there is one, goes through wrap.
func Open(ctx context.Context, spec config.GatewaySpec, store state.Store, wrap func(net.Listener) net.Listener, logger *slog.Logger) (certs.Source, error) {
	if !spec.OwnCA() {
		return fromOthers(spec, store, wrap, logger)
	}
	own := &ownCertificate{spec: spec, store: store, logger: logger}
	if spec.State.Dir == "" {
		return own, nil
	}
	// A directory has no outage to wait for, so the very first handshake works.
	return own, own.open(ctx)
}

// Check reads and validates the files that spec.TLS names.
func Check(spec config.GatewaySpec) (err error) {
	if !spec.OwnCA() {
		_, err = fromOthers(spec, nil, nil, nil)
	}
	return err
}

func fromOthers(spec config.GatewaySpec, store state.Store, wrap func(net.Listener) net.Listener, logger *slog.Logger) (_ certs.Source, err error) {
	acme := spec.TLS.ACME
	if acme == nil {
		return certs.OpenFiles(spec.TLS.CertFile, spec.TLS.KeyFile, logger)
	}
	options := certs.ACMEOptions{
		Directory: acme.Directory, Email: acme.Email, Names: spec.CertificateNames(),
		HTTPListen: acme.HTTPListen, WrapHTTPListener: wrap, TLSListen: spec.Listen, Storage: store, Logger: logger,
	}
	if acme.CAFile != "" {
		options.Roots, err = certs.ReadPool(acme.CAFile)
		if err != nil {
			return nil, err
		}
	}
	if account := acme.ExternalAccount; account != nil {
		key, err := textfile.Read(account.MACKeyFile)
		if err != nil {
			return nil, fmt.Errorf("read macKeyFile: %w", err)
		}
		options.KeyID, options.MACKey = account.KeyID, string(key)
	}
	return certs.NewACME(options)
}

// ownCertificate waits for the store, so that the server can start while the
// apiserver that holds its CA is down.
type ownCertificate struct {
	spec   config.GatewaySpec
	store  state.Store
	logger *slog.Logger
	issued atomic.Pointer[certs.Issued]
}

func (o *ownCertificate) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if issued := o.issued.Load(); issued != nil {
		return issued.GetCertificate(hello)
	}
	return nil, errors.New("the CA has not yet been read from the state store")
}

func (o *ownCertificate) NotAfter() time.Time {
	if issued := o.issued.Load(); issued != nil {
		return issued.NotAfter()
	}
	return time.Time{}
}

func (o *ownCertificate) Run(ctx context.Context) error {
	for wait := 250 * time.Millisecond; o.issued.Load() == nil; wait = min(2*wait, 5*time.Second) {
		err := o.open(ctx)
		if err == nil {
			break
		} else if errors.Is(err, state.ErrUnusable) {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(wait):
			o.logger.Warn("waiting for the state store, which holds the CA", "error", err)
		}
	}
	return o.issued.Load().Run(ctx)
}

func (o *ownCertificate) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	ca, err := OpenCA(ctx, o.store)
	if err != nil {
		return err
	}
	names := append(o.spec.CertificateNames(), "localhost", "127.0.0.1", "::1")
	host, _, _ := net.SplitHostPort(o.spec.Listen)
	listensOnOneHost := host != "" && !net.ParseIP(host).IsUnspecified()
	if listensOnOneHost && !slices.Contains(names, host) {
		names = append(names, host)
	}
	issued, err := ca.Serving(names, o.spec.TLS.Lifetime, o.logger)
	if err != nil {
		return err
	}
	logger := o.logger.With("ca_pin", ca.Pin())
	switch file := CAFile(o.spec); {
	case file == "":
	case holdsAnotherCA(file):
		o.logger.Warn("not copying Gatehouse's CA to a file that holds another CA; `gatehouse ca` prints it", "file", file)
	default:
		if err := atomicfile.Write(file, ca.PEM(), 0o644); err != nil {
			return err
		}
		logger = logger.With("ca_file", file)
	}
	logger.Info("the certificate is from Gatehouse's own CA; clients need its pin or its file")
	o.issued.Store(issued)
	return nil
}

// holdsAnotherCA finds a file of the user's, in a state directory that also has other uses.
func holdsAnotherCA(file string) bool {
	plain, err := pemfile.Read(file)
	if err != nil {
		return false
	}
	roots, err := pemfile.Roots(plain)
	return err == nil && !strings.HasPrefix(roots[0].Subject.CommonName, "Gatehouse serving CA ")
}

// Ready reports whether a source lets its replica take connections. It does not
// wait for a first certificate from an ACME CA: a balancer sends the CA's
// challenge only to a replica that is ready.
func Ready(source certs.Source) bool {
	if acme, ok := source.(*certs.ACME); ok {
		return acme.Ready()
	}
	return !source.NotAfter().IsZero()
}
