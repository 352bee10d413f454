package openid

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/httpsurl"
)

const (
	fetchTimeout     = 10 * time.Second
	maxDocumentBytes = 1 << 20
	maxRedirects     = 10
)

// Issuer says where an issuer is.
type Issuer struct {
	// URL is the address in its tokens' iss claim.
	URL string
	// DiscoveryURL is the whole address of its discovery document. The default is the standard one below URL.
	DiscoveryURL string
	// Roots are those that it is served under. Nil means the system's.
	Roots *x509.CertPool
}

// Metadata is the part of a discovery document that Gatehouse uses.
type Metadata struct {
	Issuer           string   `json:"issuer"`
	KeysURL          string   `json:"jwks_uri"`
	AuthorizationURL string   `json:"authorization_endpoint"`
	DeviceURL        string   `json:"device_authorization_endpoint"`
	TokenURL         string   `json:"token_endpoint"`
	RevocationURL    string   `json:"revocation_endpoint"`
	AuthMethods      []string `json:"token_endpoint_auth_methods_supported"`
	Scopes           []string `json:"scopes_supported"`
}

// Discover fetches the discovery document, through HTTPS_PROXY if that is set.
func (i Issuer) Discover(ctx context.Context) (Metadata, error) {
	address := cmp.Or(i.DiscoveryURL, strings.TrimSuffix(i.URL, "/")+"/.well-known/openid-configuration")
	body, err := i.get(ctx, address)
	if err != nil {
		return Metadata{}, err
	}
	var metadata Metadata
	err = json.Unmarshal(body, &metadata)
	// A member of the wrong type is left empty, and matters only if it is needed.
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		err = nil
	}
	if err != nil {
		return Metadata{}, fmt.Errorf("%s is not a discovery document: %w; check the issuer's address", address, err)
	}
	if metadata.Issuer == "" {
		return Metadata{}, fmt.Errorf("%s is not a discovery document, since it names no issuer; check the issuer's address", address)
	}
	if metadata.Issuer != i.URL {
		remedy := "write the issuer exactly as it names itself, and give oidc.discoveryURL if its document is elsewhere"
		if strings.Contains(metadata.Issuer, "{tenantid}") {
			remedy = "Entra ID's common and organizations addresses stand for every directory, so put your tenant ID in their place"
		}
		return Metadata{}, fmt.Errorf("expected issuer %q, but its discovery document says %.200q; %s", i.URL, metadata.Issuer, remedy)
	}
	if _, err := httpsurl.Parse(metadata.KeysURL); err != nil {
		return Metadata{}, fmt.Errorf("the issuer's jwks_uri %.200q is not an https:// address; correct it at the issuer", metadata.KeysURL)
	}
	return metadata, nil
}

var errBadRedirect = fmt.Errorf("the issuer redirects away from https://, or more than %d times", maxRedirects)

// client follows redirects, since its requests carry no credential. They are
// minutes apart, so it keeps no connection.
func (i Issuer) client() *http.Client {
	return &http.Client{
		Timeout: fetchTimeout,
		Transport: &http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			TLSClientConfig: &tls.Config{RootCAs: i.Roots, MinVersion: tls.VersionTLS12},
			// A dial outlives the request that started it, so it needs its own end.
			TLSHandshakeTimeout: fetchTimeout,
			DisableKeepAlives:   true,
		},
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if next.URL.Scheme != "https" || len(via) > maxRedirects {
				return errBadRedirect
			}
			return nil
		},
	}
}

func (i Issuer) get(ctx context.Context, address string) ([]byte, error) {
	if _, err := httpsurl.Parse(address); err != nil {
		return nil, fmt.Errorf("%.200q is not an https:// address; correct the issuer's address", address)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json, application/jwk-set+json")
	request.Header.Set("Cache-Control", "no-cache")
	request.Header.Set("User-Agent", "gatehouse")
	response, err := i.client().Do(request)
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, remedyFor(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered with status %d; check the issuer's address and health", address, response.StatusCode)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, maxDocumentBytes+1))
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", address, err)
	}
	if len(body) > maxDocumentBytes {
		return nil, fmt.Errorf("%s is larger than 1 MiB; check the issuer's address", address)
	}
	return body, nil
}

func remedyFor(err error) string {
	if errors.Is(err, errBadRedirect) {
		return "correct it at the issuer"
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return "have the issuer serve a certificate for that name"
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return "have the issuer's certificate renewed, or correct this machine's clock"
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "if the issuer has a private CA, Gatehouse needs it in the source's oidc.caFile"
	}
	return "check the issuer's address, and HTTPS_PROXY if it lies behind a proxy"
}
