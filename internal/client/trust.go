package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/protocol"
)

// Trust is what the user said about the CA of a Gatehouse.
type Trust struct {
	// CAFile holds PEM roots.
	CAFile string
	// CAPin is the certs.Pin of a certificate that the server presents.
	CAPin string
}

// Roots returns the PEM roots to verify the server with, or nil for the
// system's. Known holds the roots used for it before, if any: they stand when
// the user said nothing, or gave a pin that they match.
func (t Trust) Roots(ctx context.Context, server string, known []byte) ([]byte, error) {
	switch {
	case t.CAFile != "" && t.CAPin != "":
		return nil, errors.New("give --ca-file or --ca-pin, not both")
	case t.CAFile != "":
		return readRoots(t.CAFile)
	case t.CAPin == "":
		return known, nil
	}
	pin := strings.ToLower(strings.TrimSpace(t.CAPin))
	if !regexp.MustCompile(`^sha256:[0-9a-f]{64}$`).MatchString(pin) {
		return nil, errors.New("--ca-pin must be sha256: and 64 hexadecimal digits; copy it again from the administrator")
	}
	if earlier, err := pemfile.Roots(known); err == nil {
		if root := pinned(earlier, pin); root != nil {
			return root, nil
		}
	}
	chain, err := presentedChain(ctx, server)
	if err != nil {
		return nil, err
	}
	// Anyone can present a copy of the pinned certificate. It only becomes
	// the root of ordinary verification, of the chain and of the host name.
	if root := pinned(chain, pin); root != nil {
		return root, nil
	}
	return nil, fmt.Errorf("no certificate that %s presents matches --ca-pin, so nothing was sent; check the address and the pin, or use --ca-file if a gateway ends TLS", server)
}

// readRoots keeps only certificates, so that a key in the same file never
// reaches a kubeconfig.
func readRoots(path string) ([]byte, error) {
	data, err := pemfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("read --ca-file: %w", err)
	}
	roots, err := pemfile.Roots(data)
	if err != nil {
		return nil, fmt.Errorf("read --ca-file %s: %w", path, err)
	}
	return certutil.EncodeCertificates(roots...)
}

func pinned(candidates []*x509.Certificate, pin string) []byte {
	// During a rotation a chain has the old CA twice, and ends with its lasting certificate.
	for _, candidate := range slices.Backward(candidates) {
		if certs.Pin(candidate) == pin {
			return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: candidate.Raw})
		}
	}
	return nil
}

// presentedChain learns a server's certificates from a handshake that trusts
// nobody and so must fail. Verification is never switched off.
func presentedChain(ctx context.Context, server string) ([]*x509.Certificate, error) {
	transport, err := newTransport(nil)
	if err != nil {
		return nil, err
	}
	transport.TLSClientConfig.RootCAs = x509.NewCertPool()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server+protocol.WellKnownPath, nil)
	if err != nil {
		return nil, err
	}
	response, err := strict(transport).Do(request)
	if err == nil {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s was accepted without a root; use --ca-file", server)
	}
	if unverified, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return unverified.UnverifiedCertificates, nil
	}
	return nil, unreachable(server, nil, err)
}
