package certs

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
)

// Source is a serving certificate that renews itself.
type Source interface {
	// GetCertificate suits the tls.Config field of that name.
	GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error)
	// NotAfter is when the current certificate expires, or zero if there is none yet.
	NotAfter() time.Time
	// Run keeps the certificate fresh until ctx ends, and then returns nil. A
	// failed renewal is logged and tried again; an error means that it cannot start.
	Run(ctx context.Context) error
}

// Storage keeps small values under slash-separated keys, for every replica.
// A read sees every write that has returned.
type Storage interface {
	// Get returns the value of key. The error is an fs.ErrNotExist if, and only
	// if, the key certainly has none: that answer leads to a new CA or account.
	Get(ctx context.Context, key string) ([]byte, error)
	// Create stores value unless key has one, in which case the error is an
	// fs.ErrExist. Of several racing calls exactly one succeeds.
	Create(ctx context.Context, key string, value []byte) error
	// Put stores value, replacing any other.
	Put(ctx context.Context, key string, value []byte) error
	// Delete removes key. If it has no value, the error is nil or an fs.ErrNotExist.
	Delete(ctx context.Context, key string) error
	// List returns every key that starts with prefix, with its value.
	List(ctx context.Context, prefix string) (map[string][]byte, error)
	// Lock waits until it alone holds name, or ctx ends. A lock whose holder
	// has died must be freed by itself.
	Lock(ctx context.Context, name string) (unlock func(), err error)
}

// ReadPool reads a PEM file of trusted certificates. It refuses a file that
// holds none, or a block that is cut short, and like kubectl leaves out a
// certificate that Go cannot parse.
func ReadPool(path string) (*x509.CertPool, error) {
	plain, err := pemfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("load CA certificates: %w", err)
	}
	pool, err := pemfile.Pool(plain)
	if err != nil {
		return nil, fmt.Errorf("load CA certificates: %s: %w", path, err)
	}
	return pool, nil
}

// Pin identifies a certificate's public key, as "sha256:" and the hexadecimal
// hash of its SubjectPublicKeyInfo. It is the form that kubeadm uses.
func Pin(certificate *x509.Certificate) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(certificate.RawSubjectPublicKeyInfo))
}

// every calls step at each interval until ctx ends.
func every(ctx context.Context, interval time.Duration, step func()) {
	_ = wait.PollUntilContextCancel(ctx, interval, false, func(context.Context) (bool, error) {
		step()
		return false, nil
	})
}

func orDiscard(logger *slog.Logger) *slog.Logger {
	if logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return logger
}
