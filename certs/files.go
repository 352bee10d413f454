package certs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
)

// Files is a Source that follows a certificate file and a key file.
type Files struct {
	certFile, keyFile string
	logger            *slog.Logger
	current           atomic.Pointer[tls.Certificate]
}

// OpenFiles reads a PEM chain and its key. If keyFile is empty, the key is in
// certFile too. The logger may be nil.
func OpenFiles(certFile, keyFile string, logger *slog.Logger) (*Files, error) {
	f := &Files{certFile: certFile, keyFile: cmp.Or(keyFile, certFile), logger: orDiscard(logger)}
	pair, err := f.read()
	if err != nil {
		return nil, err
	}
	f.current.Store(pair)
	return f, nil
}

// GetCertificate implements Source.
func (f *Files) GetCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	return f.current.Load(), nil
}

// NotAfter implements Source.
func (f *Files) NotAfter() time.Time { return f.current.Load().Leaf.NotAfter }

// Run implements Source. It reads the files every second and compares their
// contents, which works however they are replaced.
func (f *Files) Run(ctx context.Context) error {
	var failure string
	var repeats int
	every(ctx, time.Second, func() {
		err := f.reload()
		if err == nil {
			failure = ""
			return
		}
		if err.Error() != failure {
			failure, repeats = err.Error(), 0
		}
		// A pair is normally mismatched for a moment, while it is being replaced.
		repeats++
		if repeats == 2 {
			f.logger.Error("cannot renew the serving certificate; keeping the current one", "error", err, "not_after", f.NotAfter())
		}
	})
	return nil
}

func (f *Files) reload() error {
	pair, err := f.read()
	if err != nil {
		return err
	}
	current := f.current.Load()
	same := slices.EqualFunc(pair.Certificate, current.Certificate, bytes.Equal)
	if !validNow(pair) && (same || validNow(current)) {
		return fmt.Errorf("%s is valid only from %s to %s; replace it, or correct the clock",
			f.certFile, pair.Leaf.NotBefore.Format(time.RFC3339), pair.Leaf.NotAfter.Format(time.RFC3339))
	}
	if !same {
		f.current.Store(pair)
		f.logger.Info("serving certificate reloaded", "file", f.certFile, "not_after", pair.Leaf.NotAfter)
	}
	return nil
}

func (f *Files) read() (*tls.Certificate, error) {
	chain, err := pemfile.Read(f.certFile)
	if err != nil {
		return nil, fmt.Errorf("load the serving certificate: %w", err)
	}
	key, files := chain, f.certFile
	if f.keyFile != f.certFile {
		files += " and " + f.keyFile
		key, err = pemfile.Read(f.keyFile)
		if err != nil {
			return nil, fmt.Errorf("load the serving certificate's key: %w", err)
		}
	}
	pair, err := pemfile.KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("load the serving certificate: %s: %w", files, err)
	}
	return pair, nil
}

func validNow(pair *tls.Certificate) bool {
	now := time.Now()
	return !now.Before(pair.Leaf.NotBefore) && !now.After(pair.Leaf.NotAfter)
}
