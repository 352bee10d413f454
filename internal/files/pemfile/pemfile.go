package pemfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"gatehouse.dev/gatehouse/internal/files/textfile"
)

// Read returns the blocks of a file as plain PEM.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, err = Normalize(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Normalize returns the blocks of data, at least one, as plain PEM.
func Normalize(data []byte) ([]byte, error) {
	if bytes.HasPrefix(data, []byte{0x30, 0x82}) || bytes.HasPrefix(data, []byte{0x30, 0x81}) {
		return nil, errors.New("this is binary DER or PKCS #12, not PEM; convert it with openssl x509, pkey or pkcs12")
	}
	text, err := textfile.Normalize(data)
	if err != nil {
		return nil, err
	}
	var trimmed []byte
	for line := range bytes.Lines(text) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 && line[0] != '#' {
			trimmed = append(append(trimmed, line...), '\n')
		}
	}
	// cat joins the markers of files that lack a final newline.
	trimmed = bytes.ReplaceAll(trimmed, []byte("-----\ufeff-----"), []byte("----------"))
	trimmed = bytes.ReplaceAll(trimmed, []byte("----------BEGIN"), []byte("-----\n-----BEGIN"))

	var plain []byte
	blocks := 0
	for block, rest := pem.Decode(trimmed); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
			return nil, errors.New("the private key is encrypted; remove its passphrase with openssl pkey")
		}
		plain = append(plain, pem.EncodeToMemory(block)...)
		blocks++
	}
	switch {
	case blocks < bytes.Count(trimmed, []byte("-----BEGIN")), blocks < bytes.Count(trimmed, []byte("-----END")):
		return nil, errors.New("a PEM block is damaged or cut short; copy it again, from its BEGIN line to its END line")
	case blocks == 0:
		return nil, errors.New("there is no PEM block; expected text that starts with -----BEGIN")
	}
	return plain, nil
}

// Certificates parses the certificates, at least one, in plain PEM.
func Certificates(plain []byte) ([]*x509.Certificate, error) {
	var certificates []*x509.Certificate
	for block, rest := pem.Decode(plain); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d cannot be parsed: %w; copy it again or remove it", len(certificates)+1, err)
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, errors.New("there is no certificate; expected a block that starts with -----BEGIN CERTIFICATE-----")
	}
	return certificates, nil
}

// Roots parses the certificates of a CA bundle in plain PEM. Like kubectl it
// leaves out those that Go cannot parse, which only narrows the trust, unless
// that is all of them.
func Roots(plain []byte) ([]*x509.Certificate, error) {
	var roots []*x509.Certificate
	for block, rest := pem.Decode(plain); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if root, err := x509.ParseCertificate(block.Bytes); err == nil {
			roots = append(roots, root)
		}
	}
	if len(roots) == 0 {
		return Certificates(plain) // its error says why
	}
	return roots, nil
}

// Pool returns the certificates in plain PEM as roots of trust.
func Pool(plain []byte) (*x509.CertPool, error) {
	certificates, err := Roots(plain)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool, nil
}

// KeyPair joins a chain and its key, both plain PEM and perhaps the same bytes.
func KeyPair(chain, key []byte) (*tls.Certificate, error) {
	certificates, err := Certificates(chain)
	if err != nil {
		return nil, err
	}
	if !bytes.Contains(key, []byte("PRIVATE KEY-----")) {
		return nil, errors.New("there is no private key; name the file that holds the certificate's key")
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("%w; give the key that the first certificate was issued for", err)
	}
	pair.Leaf = certificates[0]
	return &pair, nil
}
