package certs

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/certmagic"
	"github.com/mholt/acmez/v3/acme"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
)

// certificateRecord keeps the one certificate. certmagic writes a key, a chain
// and their metadata as three files, which a crash could leave mismatched. Here
// the key and the chain are one record, and the metadata can be missing or stale.
type certificateRecord struct {
	storage Storage
	// key changes with the CA and the names, so that a change of either brings a new certificate.
	key string
	// changed receives a value when there is a new certificate.
	changed chan struct{}
	// advised is set once this process has asked the CA when to renew.
	advised atomic.Bool

	mu sync.Mutex
	// privateKey waits for its chain.
	privateKey []byte
	// unsaved is a certificate that the storage has yet to take.
	unsaved []byte
}

func newCertificateRecord(options ACMEOptions) *certificateRecord {
	return &certificateRecord{
		storage: options.Storage,
		key:     "acme/serving/" + strings.Join(options.Names, ",") + "/" + options.Directory,
		changed: make(chan struct{}, 1),
	}
}

// isCertificateFile reports whether certmagic keeps a part of a certificate under a name.
func isCertificateFile(name string) bool { return strings.HasPrefix(name, "certificates/") }

func (r *certificateRecord) metadataKey() string { return r.key + "#metadata" }

// store takes certmagic's files in the order in which it writes them. It never
// fails, since certmagic would then drop a certificate that the CA has counted.
func (r *certificateRecord) store(ctx context.Context, name string, value []byte) {
	switch path.Ext(name) {
	case ".key":
		r.mu.Lock()
		r.privateKey = value
		r.mu.Unlock()
	case ".crt":
		r.mu.Lock()
		r.unsaved = slices.Concat(value, []byte("\n"), r.privateKey)
		r.mu.Unlock()
		_ = r.save(ctx) // the next step tries again, and reports it
	case ".json":
		_ = r.storage.Put(ctx, r.metadataKey(), value) // without it, the CA is asked again
		select {
		case r.changed <- struct{}{}:
		default:
		}
	}
}

func (r *certificateRecord) save(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unsaved == nil {
		return nil
	}
	// Even if shutdown has begun, an order's result is worth keeping.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := r.storage.Put(ctx, r.key, r.unsaved); err != nil {
		return err
	}
	r.unsaved = nil
	return nil
}

func (r *certificateRecord) read(ctx context.Context) ([]byte, error) {
	r.mu.Lock()
	unsaved := r.unsaved
	r.mu.Unlock()
	if unsaved != nil {
		return unsaved, nil
	}
	return r.storage.Get(ctx, r.key)
}

// load returns one of certmagic's three files.
func (r *certificateRecord) load(ctx context.Context, name string) ([]byte, error) {
	stored, err := r.read(ctx)
	if err != nil {
		return nil, err
	}
	pair, err := pemfile.KeyPair(stored, stored)
	if err != nil {
		return nil, fmt.Errorf("the record %s is damaged: %w", r.key, err)
	}
	if path.Ext(name) == ".json" {
		return r.metadata(ctx, pair.Leaf)
	}
	wantKey := path.Ext(name) == ".key"
	var file []byte
	for block, rest := pem.Decode(stored); block != nil; block, rest = pem.Decode(rest) {
		if isKey := block.Type != "CERTIFICATE"; isKey == wantKey {
			file = append(file, pem.EncodeToMemory(block)...)
		}
	}
	return file, nil
}

// metadata is certmagic's third file, of which only the CA's advice matters.
func (r *certificateRecord) metadata(ctx context.Context, leaf *x509.Certificate) ([]byte, error) {
	advice, err := r.advice(ctx, leaf)
	if err != nil {
		return nil, err
	}
	if !r.advised.Load() {
		advice.RetryAfter = nil // so a restart makes certmagic ask at once
	}
	issuerData, err := json.Marshal(acme.Certificate{RenewalInfo: &advice})
	if err != nil {
		return nil, err
	}
	return json.Marshal(certmagic.CertificateResource{IssuerData: issuerData})
}

// advice returns the CA's last word on when to renew leaf (RFC 9773), or else
// the usual time.
func (r *certificateRecord) advice(ctx context.Context, leaf *x509.Certificate) (acme.RenewalInfo, error) {
	id, _ := acme.ARIUniqueIdentifier(leaf) // a certificate without one gets no advice
	stored, err := r.storage.Get(ctx, r.metadataKey())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return acme.RenewalInfo{}, err
	}
	var file struct {
		IssuerData acme.Certificate `json:"issuer_data"`
	}
	_ = json.Unmarshal(stored, &file) // what cannot be read is no advice
	if advice := file.IssuerData.RenewalInfo; advice != nil && advice.UniqueIdentifier == id {
		return scheduled(*advice, leaf), nil
	}
	usual := acme.RenewalInfo{UniqueIdentifier: id}
	usual.SuggestedWindow.Start, usual.SuggestedWindow.End = usualRenewal(leaf), leaf.NotAfter
	return scheduled(usual, leaf), nil
}

func usualRenewal(leaf *x509.Certificate) time.Time {
	return leaf.NotAfter.Add(-leaf.NotAfter.Sub(leaf.NotBefore) / 3)
}

// scheduled keeps the usual time if the CA's window allows it, since a window
// can span a certificate's whole life.
func scheduled(advice acme.RenewalInfo, leaf *x509.Certificate) acme.RenewalInfo {
	if usual := usualRenewal(leaf); !usual.After(advice.SuggestedWindow.End) {
		advice.SelectedTime = usual
	}
	return advice
}
