package config

import (
	"errors"
	"fmt"
	"net/netip"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config/defaults"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/httpsurl"
)

const (
	maxConcurrencyShares = 10000
	maxHelpURL           = 256
)

func (g *Gateway) complete() document.Problems {
	c := checker{dir: filepath.Dir(g.Position.File)}
	s := &g.Spec
	if s.Position.File == "" {
		s.Position = g.Position
	}
	c.addresses(s)
	c.tls(s)
	c.sources(s.Sources)

	c.path(s.Upstream.Position, &s.Upstream.Kubeconfig)
	for _, server := range s.Upstream.Servers {
		c.httpsURL(s.Upstream.Position.At("servers"), "upstream server", server)
	}
	if shared := s.Upstream.SharedWatches; shared != nil {
		c.required(shared.Position, "clusterRole", shared.ClusterRole != "", "a ClusterRole that can watch what tenants watch, such as view")
	}
	if err := s.RBAC.Validate(); err != nil {
		c.Addf(s.RBAC.Position, "rbac: %v", err)
	}
	positive(&c, s.RBAC.Position, "concurrencyShares", &s.RBAC.ConcurrencyShares, defaults.ConcurrencyShares)
	if s.RBAC.ConcurrencyShares > maxConcurrencyShares {
		c.Addf(s.RBAC.Position.At("concurrencyShares"), "concurrencyShares would leave the cluster's own controllers no seats; use at most %d", maxConcurrencyShares)
	}
	c.state(&s.State)
	c.workloadClusters(s)
	for _, name := range s.Policy.ReservedNamespaces {
		if len(validation.IsDNS1123Label(name)) > 0 {
			c.Addf(s.Policy.Position.At("reservedNamespaces"), "%q is not a namespace's name; write each one in full", name)
		}
	}
	if s.Audit.Path == "-" {
		s.Audit.Path = ""
	}
	c.path(s.Position.At("audit"), &s.Audit.Path)
	c.recordings(&s.Recordings)
	c.accessRequests(&s.AccessRequests)

	if s.StreamGrace == nil {
		s.StreamGrace = new(time.Hour)
	}
	positive(&c, s.Position, "shutdownTimeout", &s.ShutdownTimeout, 30*time.Second)
	if s.ShutdownDelay > 0 && s.ShutdownDelay >= s.ShutdownTimeout {
		c.Addf(s.Position.At("shutdownDelay"), "shutdownDelay leaves no time to drain; make it shorter than shutdownTimeout, which is %s", s.ShutdownTimeout)
	}
	positive(&c, s.Credentials.Position, "tokenLifetime", &s.Credentials.TokenLifetime, 15*time.Minute)
	positive(&c, s.Credentials.Position, "enrollmentLifetime", &s.Credentials.EnrollmentLifetime, 24*time.Hour)
	l := &s.Limits
	positive(&c, l.Position, "bodyBytes", &l.BodyBytes, defaults.BodyBytes)
	positive(&c, l.Position, "connections", &l.Connections, 20000)
	positive(&c, l.Position, "streamsPerConnection", &l.StreamsPerConnection, 250)
	positive(&c, l.Position, "headerTimeout", &l.HeaderTimeout, 10*time.Second)
	positive(&c, l.Position, "bodyTimeout", &l.BodyTimeout, defaults.BodyTimeout)
	positive(&c, l.Position, "authFailuresPerMinute", &l.AuthFailuresPerMinute, defaults.AuthFailuresPerMinute)
	return c.Problems
}

func (c *checker) addresses(s *GatewaySpec) {
	if s.Listen == "" {
		s.Listen = defaults.Listen
	}
	c.address(s.Position, "listen", s.Listen)
	c.address(s.Position, "adminListen", s.AdminListen)
	if s.AdminListen == s.Listen && !strings.HasSuffix(s.Listen, ":0") {
		c.Addf(s.Position.At("adminListen"), "adminListen is the same as listen; give it another port, such as 127.0.0.1:9090")
	}
	s.PublicURL = strings.TrimRight(s.PublicURL, "/")
	if s.PublicURL != "" {
		c.publicURL(s.Position.At("publicURL"), s.PublicURL)
	}
	if s.HelpURL != "" {
		c.helpURL(s.Position.At("helpURL"), s.HelpURL)
	}
	for _, proxy := range s.TrustedProxies {
		if _, err := parsePrefix(proxy); err != nil {
			c.Addf(s.Position.At("trustedProxies"), "trusted proxy %q is not an address or a range; write it as 10.0.0.7 or 10.0.0.0/24", proxy)
		}
	}
	if s.ProxyProtocol && len(s.TrustedProxies) == 0 {
		c.Addf(s.Position.At("proxyProtocol"), "proxyProtocol believes only trusted proxies; list the balancer's addresses in trustedProxies")
	}
}

func (c *checker) publicURL(at document.Position, address string) {
	u := c.httpsURL(at, "publicURL", address)
	if u == nil || u.Path == "" {
		return
	}
	first, _, _ := strings.Cut(u.Path[1:], "/")
	switch {
	case path.Clean(u.Path) != u.Path || u.EscapedPath() != u.Path:
		c.Addf(at, "the path of publicURL has empty, dot or escaped segments; use a plain one, such as /k8s")
	case slices.Contains([]string{"api", "apis", "openapi", "version", ".well-known"}, first):
		c.Addf(at, "the path of publicURL starts with /%s, which the API uses; choose another, such as /k8s", first)
	}
}

// helpURL refuses what would not stay one link in a terminal or a header.
func (c *checker) helpURL(at document.Position, address string) {
	needsEscape := func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"\<>`, r) }
	_, err := httpsurl.Parse(address)
	switch {
	case err != nil:
		c.Addf(at, "helpURL %v", err)
	case strings.ContainsFunc(address, needsEscape):
		c.Addf(at, "helpURL has a space, a quote or a character outside ASCII; percent-encode it")
	case len(address) > maxHelpURL:
		c.Addf(at, "helpURL goes into every denial; keep it within %d characters", maxHelpURL)
	}
}

func (c *checker) tls(s *GatewaySpec) {
	t := &s.TLS
	if t.CertFile == "" && t.KeyFile != "" {
		c.Addf(t.Position.At("keyFile"), "keyFile has no certificate; add certFile")
	}
	if t.KeyFile == "" {
		t.KeyFile = t.CertFile
	}
	c.path(t.Position, &t.CertFile)
	c.path(t.Position, &t.KeyFile)
	if t.Lifetime != 0 && (t.CertFile != "" || t.ACME != nil) {
		c.Addf(t.Position.At("lifetime"), "lifetime is only for certificates from Gatehouse's own CA; remove it")
	}
	if len(t.Names) > 0 && t.CertFile != "" {
		c.Addf(t.Position.At("names"), "names cannot change the certificate in certFile; remove one of them")
	}
	positive(c, t.Position, "lifetime", &t.Lifetime, 720*time.Hour)
	for _, name := range t.Names {
		_, err := netip.ParseAddr(name)
		isDNSName := len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(name, "*.")))) == 0
		if err != nil && !isDNSName {
			c.Addf(t.Position.At("names"), "%q is not a DNS name or an IP address; write it without a scheme or a port", name)
		}
	}
	if t.ACME != nil {
		c.acme(s)
	}
}

func (c *checker) acme(s *GatewaySpec) {
	t, acme := &s.TLS, s.TLS.ACME
	if t.CertFile != "" {
		c.Addf(t.Position.At("acme"), "tls has both certFile and acme; keep one of them")
	}
	c.required(acme.Position, "directory", acme.Directory != "", "the CA's directory URL")
	if acme.Directory != "" {
		c.httpsURL(acme.Position.At("directory"), "the ACME directory", acme.Directory)
	}
	if !acme.AgreeToTerms {
		c.Addf(acme.Position.At("agreeToTerms"), "ACME needs your consent to the CA's terms of service; read them and set agreeToTerms: true")
	}
	if s.PublicURL == "" && len(t.Names) == 0 {
		c.Addf(acme.Position, "ACME needs a name to certify; set publicURL or tls.names")
	}
	c.path(acme.Position, &acme.CAFile)
	c.address(acme.Position, "httpListen", acme.HTTPListen)
	if account := acme.ExternalAccount; account != nil {
		c.required(account.Position, "keyID", account.KeyID != "", "the identifier that the CA gave you")
		c.file(account.Position, "macKeyFile", &account.MACKeyFile, "the file that holds the key")
	}
}

// Validate checks the names, whether they come from a file or from flags.
func (r RBAC) Validate() error {
	namespace, name, _ := strings.Cut(r.ServiceAccount, "/")
	wellFormedAccount := len(validation.IsDNS1123Label(namespace)) == 0 && len(validation.IsDNS1123Subdomain(name)) == 0
	switch {
	case r.Instance != "" && len(validation.IsDNS1123Label(r.Instance)) > 0:
		return fmt.Errorf("%q cannot name an instance; use at most 63 lower-case letters, digits and dashes", r.Instance)
	case r.User != "" && r.ServiceAccount != "":
		return errors.New("both a user and a service account are given; keep the one that Gatehouse connects as")
	case r.User == "system:anonymous" || strings.HasPrefix(r.User, authz.ReservedPrefix):
		return fmt.Errorf("others can act as the user %q; give Gatehouse a name of its own", r.User)
	case r.ServiceAccount != "" && !wellFormedAccount:
		return fmt.Errorf("%q is not a service account; write NAMESPACE/NAME", r.ServiceAccount)
	}
	return nil
}

func (c *checker) state(s *State) {
	switch {
	case s.Namespace == "" && s.Kubeconfig != "":
		c.Addf(s.Position.At("kubeconfig"), "state.kubeconfig is only for state in a namespace; add namespace, or remove it")
	case s.Namespace != "" && s.Dir != "":
		c.Addf(s.Position.At("namespace"), "state has both dir and namespace; keep dir for one instance, or namespace for replicas")
	case s.Namespace != "" && len(validation.IsDNS1123Label(s.Namespace)) > 0:
		c.Addf(s.Position.At("namespace"), "%q is not a namespace's name; use lower-case letters, digits and dashes", s.Namespace)
	case s.Namespace == "" && s.Dir == "":
		s.Dir = defaults.StateDir
	}
	c.path(s.Position, &s.Dir)
	c.path(s.Position, &s.Kubeconfig)
}
