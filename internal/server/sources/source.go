package sources

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/files/textfile"
	"gatehouse.dev/gatehouse/internal/server/sources/htpasswd"
)

// source is one configured source. Of its parts, only its kind's are set.
type source struct {
	config.Source
	// fingerprint covers the settings and the file that the parts depend on.
	fingerprint digest.Sum

	authenticator authn.Authenticator
	issuer        *issuer
	passwords     *htpasswd.File
	// skipped are the entries of its file that admit nobody.
	skipped document.Problems
}

func (m *Manager) prepareSource(settings config.Source, previous *source) (*source, error) {
	path, _ := fileOf(settings)
	var contents []byte
	if path != "" {
		var err error
		contents, err = os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("%w; correct the path, which is relative to this file, or the file's permissions", err)
		}
	}
	s := &source{Source: settings, fingerprint: fingerprint(settings, contents)}
	if previous != nil && previous.fingerprint == s.fingerprint {
		s.authenticator, s.issuer, s.passwords = previous.authenticator, previous.issuer, previous.passwords
		s.skipped = previous.skipped
		return s, nil
	}

	var (
		roots *x509.CertPool
		err   error
	)
	if path != "" && settings.TokenFile == nil && settings.Htpasswd == nil {
		roots, err = certs.ReadPool(path)
		if err != nil {
			return nil, err
		}
	}
	switch {
	case s.OIDC != nil:
		s.issuer, err = m.newIssuer(settings, roots, certificatesIn(contents))
	case s.TokenFile != nil:
		s.authenticator, s.skipped, err = parseTokens(s.Name, path, contents)
	case s.ClientCert != nil:
		s.authenticator = authn.NewClientCert(s.Name, roots)
	case s.Htpasswd != nil:
		s.passwords, s.skipped, err = htpasswd.Parse(path, contents)
	case s.Gateway != nil:
		s.authenticator = authn.NewGateway(s.Name, roots, s.Gateway.AllowedNames)
	case s.ServiceAccounts != nil:
		s.authenticator, err = authn.NewServiceAccounts(s.Name, s.ServiceAccounts.Audiences, m.review)
	default:
		err = errors.New("it has no kind; add oidc, tokenFile, clientCert, htpasswd, gateway or serviceAccounts")
	}
	return s, err
}

// parseTokens returns a token file and the lines of it that are switched off.
func parseTokens(source, path string, contents []byte) (authn.Authenticator, document.Problems, error) {
	file, err := authn.ParseTokenFile(source, path, contents)
	if file == nil {
		return nil, nil, err
	}
	skipped, _ := errors.AsType[document.Problems](err)
	return file, skipped, nil
}

// fingerprint leaves out positions, and the settings that are read afresh from
// each Set: an issuer's login and an htpasswd's until.
func fingerprint(s config.Source, contents []byte) digest.Sum {
	var settings string
	switch {
	case s.OIDC != nil:
		o := *s.OIDC
		o.Position, o.CAFile, o.Login = document.Position{}, "", nil
		settings = fmt.Sprintf("%#v", o)
	case s.TokenFile != nil:
		settings = "tokenFile"
	case s.ClientCert != nil:
		settings = "clientCert"
	case s.Htpasswd != nil:
		settings = "htpasswd"
	case s.Gateway != nil:
		settings = fmt.Sprintf("gateway %q", s.Gateway.AllowedNames)
	case s.ServiceAccounts != nil:
		settings = fmt.Sprintf("serviceAccounts %q", s.ServiceAccounts.Audiences)
	}
	return digest.Of(settings + "\x00" + string(contents))
}

// certificatesIn returns a PEM file's certificates and nothing else of it. They
// are published, and the file may hold a key.
func certificatesIn(contents []byte) string {
	rest, _ := textfile.Normalize(contents) // ReadPool has reported any fault
	var certificates []byte
	for {
		var block *pem.Block
		block, rest = pem.Decode(rest)
		if block == nil {
			return string(certificates)
		}
		if block.Type == "CERTIFICATE" {
			certificates = append(certificates, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
}

// Files returns the files that the sources name.
func Files(spec config.GatewaySpec) []string {
	var files []string
	for _, s := range spec.Sources {
		if path, _ := fileOf(s); path != "" {
			files = append(files, path)
		}
	}
	return files
}

// fileOf returns the one file that a source may name, and where it does.
func fileOf(s config.Source) (string, document.Position) {
	switch {
	case s.OIDC != nil:
		return s.OIDC.CAFile, s.OIDC.Position.At("caFile")
	case s.TokenFile != nil:
		return s.TokenFile.Path, s.TokenFile.Position.At("path")
	case s.ClientCert != nil:
		return s.ClientCert.CAFile, s.ClientCert.Position.At("caFile")
	case s.Htpasswd != nil:
		return s.Htpasswd.Path, s.Htpasswd.Position.At("path")
	case s.Gateway != nil:
		return s.Gateway.CAFile, s.Gateway.Position.At("caFile")
	}
	return "", s.Position
}
