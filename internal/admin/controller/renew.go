package controller

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// renewalInterval is how often the file is looked at, since `init` may replace it.
	renewalInterval = time.Minute
	signingPatience = 30 * time.Second
)

// renewCertificate renews the certificate that `init` wrote, two thirds through
// its life, until ctx ends. It fails only if there is no such certificate.
func (c *controller) renewCertificate(ctx context.Context) error {
	for first := true; ; first = false {
		due, err := c.renewIfDue(ctx)
		switch {
		case err != nil && due.IsZero() && first:
			return fmt.Errorf("--renew-certificate: %w", err)
		case err != nil && ctx.Err() == nil:
			c.metrics.renewals.WithLabelValues("failure").Inc()
			c.Logger.Error("could not renew the upstream certificate; trying again", "error", err)
		}
		wait := renewalInterval
		if err == nil {
			wait = min(wait, max(time.Until(due), time.Second))
		}
		if !pause(ctx, wait) {
			return nil
		}
	}
}

// renewIfDue returns when the next renewal is due, or zero if the file has no certificate.
func (c *controller) renewIfDue(ctx context.Context) (time.Time, error) {
	cfg := c.current.Load()
	path := cfg.Gateway.Spec.Upstream.Kubeconfig
	if path == "" || cfg.identity.ServiceAccount != "" {
		return time.Time{}, errors.New("the upstream credential is a ServiceAccount's token, which needs no renewal")
	}
	file, err := c.Admin.OpenOwnKubeconfig(path)
	if err != nil {
		return time.Time{}, err
	}
	due := file.RenewalDue()
	if due.IsZero() {
		return due, fmt.Errorf("%s holds no certificate", path)
	}
	if time.Now().Before(due) {
		return due, nil
	}
	if err := file.Renew(ctx, cfg.identity, signingPatience); err != nil {
		return due, err
	}
	if err := file.Save(ctx); err != nil {
		return due, err
	}
	end, _ := file.Expiry()
	c.metrics.renewals.WithLabelValues("success").Inc()
	c.Logger.Info("renewed the upstream certificate", "file", path, "valid_until", end)
	// A signer whose own certificate is ending gives ever shorter ones.
	return later(file.RenewalDue(), time.Now().Add(renewalInterval)), nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
