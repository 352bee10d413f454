package certs

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3"
	"github.com/mholt/acmez/v3/acme"
	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
)

const (
	orderTimeout = 5 * time.Minute
	// adviceInterval is how often a CA that names no interval is asked whether to
	// renew early, and adviceRetry how soon one that did not answer is.
	adviceInterval = 6 * time.Hour
	adviceRetry    = time.Hour
)

// orderer is certmagic's ACME issuer with two additions: an order covers all
// the names, and waits for as long as the CA has asked.
type orderer struct {
	issuer  *certmagic.ACMEIssuer
	names   []string
	record  *certificateRecord
	answers *answerLog
	logger  *slog.Logger

	mu sync.Mutex
	// key is the one that certmagic has just made for its request.
	key crypto.Signer
}

// GenerateKey implements certmagic.KeyGenerator.
func (o *orderer) GenerateKey() (crypto.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.key = key
	return key, err
}

// IssuerKey implements certmagic.Issuer.
func (o *orderer) IssuerKey() string { return o.issuer.IssuerKey() }

// Issue implements certmagic.Issuer. certmagic holds the replicas' lock
// meanwhile. Its own request has only the first name, so another replaces it.
func (o *orderer) Issue(ctx context.Context, _ *x509.CertificateRequest) (*certmagic.IssuedCertificate, error) {
	o.mu.Lock()
	request, err := acmez.NewCSR(o.key, o.names)
	o.mu.Unlock()
	if err != nil {
		return nil, err
	}
	pace, err := o.awaitTurn(ctx)
	if err != nil {
		return nil, err
	}
	// certmagic waits a minute or more after a failure. A CA that gave no answer
	// has counted nothing, so it is tried again sooner.
	backoff := wait.Backoff{Duration: 2 * time.Second, Factor: 2, Steps: 6}
	var issued *certmagic.IssuedCertificate
	var orderErr error
	_ = wait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (done bool, _ error) {
		o.answers.take()
		issued, orderErr = o.order(ctx, request)
		answered, retryAt := o.answers.take()
		if orderErr == nil || ctx.Err() != nil {
			return true, ctx.Err()
		}
		if retryAt.After(time.Now()) {
			pace.NotBefore = retryAt
			o.keepPace(ctx, pace)
		}
		o.logger.Error("cannot obtain a certificate from the ACME CA", "error", orderErr, "names", o.names)
		return answered, nil
	})
	if issued == nil || orderErr != nil {
		return nil, cmp.Or(ctx.Err(), orderErr)
	}
	o.record.advised.Store(true)
	o.keepPace(ctx, pace.after(issued))
	return issued, nil
}

func (o *orderer) order(ctx context.Context, request *x509.CertificateRequest) (*certmagic.IssuedCertificate, error) {
	ctx, cancel := context.WithTimeout(ctx, orderTimeout)
	defer cancel()
	if err := o.issuer.PreCheck(ctx, o.names, false); err != nil {
		return nil, err
	}
	issued, err := o.issuer.Issue(ctx, request)
	if err != nil {
		return nil, err
	}
	chain, err := pemfile.Certificates(issued.Certificate)
	if err != nil {
		return nil, fmt.Errorf("the CA's answer is unusable: %w", err)
	}
	if !slices.Equal(chain[0].RawSubjectPublicKeyInfo, request.RawSubjectPublicKeyInfo) {
		return nil, errors.New("the CA's certificate is for another key")
	}
	return issued, nil
}

// GetRenewalInfo implements certmagic.RenewalInfoGetter. Its answer always says
// when to ask again, or certmagic would do so at every step.
func (o *orderer) GetRenewalInfo(ctx context.Context, certificate certmagic.Certificate) (acme.RenewalInfo, error) {
	o.record.advised.Store(true)
	asking, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	advice, err := o.issuer.GetRenewalInfo(asking, certificate)
	if err == nil {
		if advice.RetryAfter == nil || advice.RetryAfter.Before(time.Now()) {
			advice.RetryAfter = new(time.Now().Add(adviceInterval))
		}
		return scheduled(advice, certificate.Leaf), nil
	}
	if ctx.Err() != nil {
		return advice, ctx.Err()
	}
	if !errors.Is(err, acme.ErrUnsupported) {
		o.logger.Warn("cannot ask the ACME CA whether to renew early", "error", err)
	}
	advice, err = o.record.advice(ctx, certificate.Leaf)
	advice.RetryAfter = new(time.Now().Add(adviceRetry))
	return advice, err
}

// pace says when the next order may be placed. It is stored, so that it binds
// every replica and outlasts a restart.
type pace struct {
	NotBefore time.Time `json:"notBefore"`
	// LastIssued and Gap slow down a run of renewals.
	LastIssued time.Time     `json:"lastIssued"`
	Gap        time.Duration `json:"gap"`
}

// after returns the pace that follows an order. One early renewal is not
// delayed. But if every new certificate is due at once, through the CA's advice
// or a wrong clock, the gaps double up to a quarter of its life.
func (p pace) after(issued *certmagic.IssuedCertificate) pace {
	chain, _ := pemfile.Certificates(issued.Certificate) // order has parsed it
	longest := chain[0].NotAfter.Sub(chain[0].NotBefore) / 4
	next := pace{LastIssued: time.Now()}
	if time.Since(p.LastIssued) < longest+p.Gap {
		next.Gap = min(max(2*p.Gap, time.Minute), longest)
	}
	next.NotBefore = next.LastIssued.Add(next.Gap)
	return next
}

func (o *orderer) paceKey() string { return o.record.key + "#pace" }

func (o *orderer) awaitTurn(ctx context.Context) (p pace, err error) {
	stored, err := o.record.storage.Get(ctx, o.paceKey())
	if errors.Is(err, fs.ErrNotExist) {
		return p, nil
	}
	if err != nil {
		return p, err
	}
	_ = json.Unmarshal(stored, &p) // what cannot be read delays nothing
	wait := time.Until(p.NotBefore)
	if wait <= 0 {
		return p, nil
	}
	o.logger.Warn("waiting before the next order, as the ACME CA asked or because the last was recent", "until", p.NotBefore)
	return p, sleep(ctx, wait)
}

func (o *orderer) keepPace(ctx context.Context, p pace) {
	stored, err := json.Marshal(p)
	if err == nil {
		err = o.record.storage.Put(ctx, o.paceKey(), stored)
	}
	if err != nil && ctx.Err() == nil {
		o.logger.Error("cannot store the time of the next ACME order", "error", err)
	}
}

func sleep(ctx context.Context, delay time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(delay):
		return nil
	}
}
