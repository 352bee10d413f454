package client

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/httpsurl"
)

const requestTimeout = 30 * time.Second

// NewHTTP returns an HTTP client that speaks only HTTPS, follows no redirect
// and honours HTTPS_PROXY. With no PEM roots it trusts the system's.
func NewHTTP(roots []byte) (*http.Client, error) {
	transport, err := newTransport(roots)
	if err != nil {
		return nil, err
	}
	return strict(transport), nil
}

func newTransport(roots []byte) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(roots) > 0 {
		var err error
		config.RootCAs, err = pemfile.Pool(roots)
		if err != nil {
			return nil, fmt.Errorf("read the CA: %w", err)
		}
	}
	// Requests are few and far apart, and a certificate is presented only on
	// a new connection, so none is kept.
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}, nil
}

func strict(transport *http.Transport) *http.Client {
	return &http.Client{
		Transport: httpsOnly{transport},
		Timeout:   requestTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error {
			return errors.New("the server redirects here, and redirects are not followed; use the final address")
		},
	}
}

// httpsOnly covers addresses that servers supply, such as an issuer's token endpoint.
type httpsOnly struct{ next http.RoundTripper }

func (t httpsOnly) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		if r.Body != nil {
			_ = r.Body.Close()
		}
		return nil, errors.New("the address is not https://, so nothing was sent")
	}
	return t.next.RoundTrip(r)
}

// ParseURL returns the one spelling of a Gatehouse's address that kubeconfigs
// and caches use. A bare host means https.
func ParseURL(address string) (string, error) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	parsed, err := httpsurl.ParseServer(address)
	if errors.Is(err, httpsurl.ErrUser) {
		return "", fmt.Errorf("the address %w, and use --user", err)
	}
	if err != nil {
		return "", fmt.Errorf("the address %w", err)
	}
	host := strings.TrimSuffix(strings.ToLower(parsed.Host), ":443")
	return "https://" + host + strings.TrimRight(parsed.EscapedPath(), "/"), nil
}

// Within reports whether destination is the Gatehouse at an address that
// ParseURL returned, or a path below it that no server could resolve to one outside.
func Within(address, destination string) bool {
	destination, err := ParseURL(destination)
	if err != nil {
		return false
	}
	if destination == address {
		return true
	}
	below, ok := strings.CutPrefix(destination, address+"/")
	if !ok {
		return false
	}
	for escaped := range strings.SplitSeq(below, "/") {
		segment, err := url.PathUnescape(escaped)
		if err != nil || strings.ContainsAny(segment, `/\`) {
			return false
		}
		// Some gateways drop a segment's parameters before they resolve it.
		name, _, _ := strings.Cut(segment, ";")
		if name == "." || name == ".." {
			return false
		}
	}
	return true
}
