package config

import (
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// PathPrefix is the path of publicURL, without a trailing slash.
func (s GatewaySpec) PathPrefix() string {
	u, err := url.Parse(s.PublicURL)
	if err != nil {
		return ""
	}
	return u.Path
}

// URL is where clients reach Gatehouse: publicURL, or else the listener as
// seen from its own machine.
func (s GatewaySpec) URL() string {
	if s.PublicURL != "" {
		return s.PublicURL
	}
	host, port, _ := net.SplitHostPort(s.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return "https://" + net.JoinHostPort(host, port)
}

// CertificateNames are the host of publicURL and tls.names.
func (s GatewaySpec) CertificateNames() []string {
	var names []string
	if u, err := url.Parse(s.PublicURL); err == nil && u.Hostname() != "" {
		names = append(names, strings.ToLower(u.Hostname()))
	}
	for _, name := range s.TLS.Names {
		name = strings.ToLower(name)
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// OwnCA reports whether Gatehouse's own CA issues the serving certificate.
func (s GatewaySpec) OwnCA() bool { return s.TLS.CertFile == "" && s.TLS.ACME == nil }

// StateIsUpstream reports whether the state is in a namespace that Gatehouse
// reaches with its upstream credential.
func (s GatewaySpec) StateIsUpstream() bool {
	return s.State.Namespace != "" && (s.State.Kubeconfig == "" || s.State.Kubeconfig == s.Upstream.Kubeconfig)
}

// TrustedPrefixes returns trustedProxies as ranges.
func (s GatewaySpec) TrustedPrefixes() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, proxy := range s.TrustedProxies {
		if prefix, err := parsePrefix(proxy); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

func parsePrefix(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		return addr.Unmap().Prefix(addr.Unmap().BitLen())
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix.Masked(), err
}
