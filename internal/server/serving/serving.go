package serving

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/files/textfile"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
)

// CAFile is where a running server keeps a copy of its own CA's certificate. It
// is empty if there is no such CA or no state directory.
func CAFile(spec config.GatewaySpec) string {
	if !spec.OwnCA() || spec.State.Dir == "" {
		return ""
	}
	return filepath.Join(spec.State.Dir, "ca.crt")
}

// Open returns the source of the serving certificate. The listener for ACME's
// HTTP challenges, if there is one, goes through wrap.
func Open(ctx context.Context, spec config.GatewaySpec, store state.Store, keys *keyring.Holder, wrap func(net.Listener) net.Listener, logger *slog.Logger) (certs.Source, error) {
	if !spec.OwnCA() {
		return fromOthers(spec, store, wrap, logger)
	}
	own := &ownCertificate{spec: spec, keys: keys, logger: logger}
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

// Ready reports whether a source lets its replica take connections. It does not
// wait for a first certificate from an ACME CA: a balancer sends the CA's
// challenge only to a replica that is ready.
func Ready(source certs.Source) bool {
	if acme, ok := source.(*certs.ACME); ok {
		return acme.Ready()
	}
	return !source.NotAfter().IsZero()
}
