package serving

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// ownCertificate waits for the store, so that the server can start while the
// apiserver that holds its CA is down.
type ownCertificate struct {
	spec    config.GatewaySpec
	keys    *keyring.Holder
	logger  *slog.Logger
	current atomic.Pointer[presented]
}

// presented is what clients are shown under one state of the CA.
type presented struct {
	issued *certs.Issued
	// bridge is set during an overlap.
	bridge *bridge
	// life ends when another has taken this one's place.
	life context.Context
	end  context.CancelFunc
}

func (o *ownCertificate) GetCertificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	current := o.current.Load()
	if current == nil {
		return nil, errors.New("the CA has not yet been read from the state store")
	}
	certificate, err := current.issued.GetCertificate(hello)
	if err != nil || current.bridge == nil {
		return certificate, err
	}
	return current.bridge.extend(certificate)
}

func (o *ownCertificate) NotAfter() time.Time {
	if current := o.current.Load(); current != nil {
		return current.issued.NotAfter()
	}
	return time.Time{}
}

func (o *ownCertificate) Run(ctx context.Context) error {
	for wait := 250 * time.Millisecond; o.current.Load() == nil; wait = min(2*wait, 5*time.Second) {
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
	for ctx.Err() == nil {
		current := o.current.Load()
		stop := context.AfterFunc(ctx, current.end)
		err := current.issued.Run(current.life)
		stop()
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *ownCertificate) open(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return o.keys.Hold(ctx, keyring.ServingCA, o.install)
}

// install goes on under the old CA until the overlap ends, since that is the
// one that every client has.
func (o *ownCertificate) install(ring *keyring.Ring) (err error) {
	next, issuer := &presented{}, ring.New
	if ring.Old != nil {
		next.bridge, issuer = &bridge{ring: ring}, ring.Old
	}
	next.issued, err = issuer.CA.Serving(o.names(), o.spec.TLS.Lifetime, o.logger)
	if err != nil {
		return err
	}
	before := o.current.Load()
	logger, err := o.copyToFile(ring)
	if err != nil && before == nil {
		return err
	}
	if err != nil {
		// A full disk must not keep a stolen key in use.
		o.logger.Error("cannot update the copy of Gatehouse's CA; `gatehouse ca` prints it", "error", err)
	}
	next.life, next.end = context.WithCancel(context.Background())
	o.current.Store(next)
	if before != nil {
		before.end()
	}
	logger.Info("the certificate is from Gatehouse's own CA; clients need its pin or its file", "ca_pin", ring.Target().ID)
	return nil
}

func (o *ownCertificate) names() []string {
	names := append(o.spec.CertificateNames(), "localhost", "127.0.0.1", "::1")
	host, _, _ := net.SplitHostPort(o.spec.Listen)
	listensOnOneHost := host != "" && !net.ParseIP(host).IsUnspecified()
	if listensOnOneHost && !slices.Contains(names, host) {
		names = append(names, host)
	}
	return names
}

// copyToFile returns a logger that names the file, if it wrote one.
func (o *ownCertificate) copyToFile(ring *keyring.Ring) (*slog.Logger, error) {
	file := CAFile(o.spec)
	if file == "" {
		return o.logger, nil
	}
	if holdsAnotherCA(file) {
		o.logger.Warn("not copying Gatehouse's CA to a file that holds another CA; `gatehouse ca` prints it", "file", file)
		return o.logger, nil
	}
	if err := atomicfile.Write(file, ring.PEM(), 0o644); err != nil {
		return o.logger, err
	}
	return o.logger.With("ca_file", file), nil
}

// holdsAnotherCA finds a file of the user's, in a state directory that also has other uses.
func holdsAnotherCA(file string) bool {
	plain, err := pemfile.Read(file)
	if err != nil {
		return false
	}
	roots, err := pemfile.Roots(plain)
	return err == nil && !strings.HasPrefix(roots[0].Subject.CommonName, protocol.ServingCAPrefix)
}
