package certs

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/caddyserver/certmagic"
)

// maintain lets certmagic obtain and renew the certificate until ctx ends.
// certmagic decides when to order, and paces its own retries. It is called from
// here, and not by its cache's ticker, so that its work ends with ctx and a
// certificate that another replica stored is taken up.
func (a *ACME) maintain(ctx context.Context) {
	failing := false
	for {
		err := a.step(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			a.logger.Error("cannot use the ACME certificate's storage", "error", err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case <-a.record.changed:
		case <-time.After(a.stepInterval()):
		}
	}
}

func (a *ACME) step(ctx context.Context) error {
	name := a.options.Names[0]
	certificate, err := a.magic.CacheManagedCertificate(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		a.consulted.Store(true)
		return a.magic.ObtainCertAsync(ctx, name) // it returns when there is one
	}
	if err != nil {
		return err
	}
	a.serve(certificate)
	a.consulted.Store(true)
	return errors.Join(a.record.save(ctx), a.cache.RenewManagedCertificates(ctx))
}

func (a *ACME) serve(certificate certmagic.Certificate) {
	previous := a.current.Load()
	if previous != nil && previous.Hash() == certificate.Hash() {
		return
	}
	if previous != nil {
		a.cache.Remove([]string{previous.Hash()})
	}
	a.current.Store(&certificate)
	a.logger.Info("serving an ACME certificate", "names", a.options.Names, "not_after", certificate.Leaf.NotAfter)
}

// stepInterval is a small part of the certificate's life, which a private CA may make short.
func (a *ACME) stepInterval() time.Duration {
	certificate := a.current.Load()
	if certificate == nil {
		return time.Second
	}
	return min(max(certificate.Lifetime()/30, time.Second), 30*time.Second)
}
