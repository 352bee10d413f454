package certs

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
)

const (
	orderTimeout = 5 * time.Minute
	// adviceInterval is how often the CA is asked whether to renew early (RFC 9773).
	adviceInterval = 6 * time.Hour
	// CAs limit failed orders to a few an hour, so attempts soon spread out.
	firstRetry, lastRetry = 2 * time.Second, 30 * time.Minute
)

// renewal is the state of an ACME source's loop.
type renewal struct {
	*ACME
	renewAt, adviceAt time.Time
	retryAt           time.Time
	retry             time.Duration
	storageFailed     bool
	// unsaved is a certificate in use that the storage has yet to take.
	unsaved []byte
}

func (r *renewal) run(ctx context.Context) {
	for {
		r.step(ctx)
		// While a certificate is due, another replica may store one at any moment.
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(max(time.Until(r.renewAt), time.Second), time.Minute)):
		}
	}
}

func (r *renewal) step(ctx context.Context) {
	err := r.load(ctx)
	if err == nil {
		err = r.save(ctx)
	}
	if err != nil && !r.storageFailed && ctx.Err() == nil {
		r.logger.Error("cannot use the ACME certificate's storage", "error", err)
	}
	if r.storageFailed = err != nil; r.storageFailed {
		return
	}
	r.consulted.Store(true)
	r.takeAdvice(ctx)
	if now := time.Now(); now.Before(r.renewAt) || now.Before(r.retryAt) {
		return
	}
	if err := r.obtain(ctx); err != nil && ctx.Err() == nil {
		r.retry = min(max(2*r.retry, firstRetry), lastRetry)
		if left := time.Until(r.NotAfter()); left > 0 {
			r.retry = min(r.retry, max(left/4, firstRetry))
		}
		r.retryAt = time.Now().Add(r.retry)
		r.logger.Error("cannot obtain a certificate from the ACME CA", "error", err, "names", r.options.Names, "retry_in", r.retry.String(), "not_after", r.NotAfter())
	}
}

// key changes with the CA and the names, so that a change of either brings a new certificate.
func (r *renewal) key() string {
	return "acme/serving/" + strings.Join(r.options.Names, ",") + "/" + r.options.Directory
}

// load serves the stored certificate, if there is one.
func (r *renewal) load(ctx context.Context) error {
	stored, err := r.options.Storage.Get(ctx, r.key())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return r.adopt(stored)
}

func (r *renewal) adopt(stored []byte) error {
	pair, err := pemfile.KeyPair(stored, stored)
	if err != nil {
		return err
	}
	if old := r.current.Load(); old != nil && !pair.Leaf.NotBefore.After(old.Leaf.NotBefore) && !pair.Leaf.NotAfter.After(old.Leaf.NotAfter) {
		return nil
	}
	r.current.Store(pair)
	life := pair.Leaf.NotAfter.Sub(pair.Leaf.NotBefore)
	r.renewAt, r.adviceAt = pair.Leaf.NotAfter.Add(-life/3), time.Now().Add(time.Minute)
	r.retry, r.retryAt, r.unsaved = 0, time.Time{}, nil
	r.logger.Info("serving an ACME certificate", "names", r.options.Names, "not_after", pair.Leaf.NotAfter)
	return nil
}

// takeAdvice brings the renewal forward if the CA asks, as before it revokes.
func (r *renewal) takeAdvice(ctx context.Context) {
	pair := r.current.Load()
	if pair == nil || time.Now().Before(r.adviceAt) {
		return
	}
	r.adviceAt = time.Now().Add(adviceInterval)
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	// Not every CA gives advice, and the ordinary schedule stands without it.
	advice, err := r.issuer.GetRenewalInfo(ctx, certmagic.Certificate{Certificate: *pair})
	if err == nil && !advice.SelectedTime.IsZero() && advice.SelectedTime.Before(r.renewAt) {
		r.renewAt = advice.SelectedTime
	}
}

func (r *renewal) obtain(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	unlock, err := r.options.Storage.Lock(ctx, r.key())
	if err != nil {
		return err
	}
	defer unlock()
	// Whoever held the lock before has probably done the work.
	if err := r.load(ctx); err != nil || time.Now().Before(r.renewAt) {
		return err
	}
	stored, err := r.order(ctx)
	if err != nil {
		return err
	}
	if err := r.adopt(stored); err != nil {
		return fmt.Errorf("the CA's answer is unusable: %w", err)
	}
	// A CA that backdates heavily, or a wrong clock, must not cause an order every second.
	r.retryAt = time.Now().Add(time.Until(r.NotAfter()) / 4)
	if time.Now().After(r.NotAfter()) {
		r.retryAt = time.Now().Add(lastRetry)
	}
	r.unsaved = stored
	if err := r.save(ctx); err != nil {
		r.logger.Error("cannot use the ACME certificate's storage", "error", err)
	}
	return nil
}

func (r *renewal) save(ctx context.Context) error {
	if r.unsaved == nil {
		return nil
	}
	// Even if the order has used up the time, or shutdown has begun, its result is worth keeping.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := r.options.Storage.Put(ctx, r.key(), r.unsaved); err != nil {
		return err
	}
	r.unsaved = nil
	return nil
}

// order returns a new chain and its key.
func (r *renewal) order(ctx context.Context) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	request, err := acmez.NewCSR(key, r.options.Names)
	if err != nil {
		return nil, err
	}
	if err := r.issuer.PreCheck(ctx, r.options.Names, false); err != nil {
		return nil, err
	}
	issued, err := r.issuer.Issue(ctx, request)
	if err != nil {
		return nil, err
	}
	return withKey(issued.Certificate, key)
}
