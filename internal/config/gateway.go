package config

import (
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
)

// Gateway is the one document that describes the proxy itself. After Load,
// defaults are filled in and paths are absolute.
type Gateway struct {
	Position document.Position `yaml:"-"`
	Metadata authz.Metadata    `yaml:"metadata"`
	Spec     GatewaySpec       `yaml:"spec"`
}

// GatewaySpec is the body of a Gateway.
type GatewaySpec struct {
	Position document.Position `yaml:"-"`
	// Listen is the address of the API. The default is 127.0.0.1:8443.
	Listen string `yaml:"listen"`
	// PublicURL is the address that clients use. It may carry a path, and its
	// host names the certificate.
	PublicURL string `yaml:"publicURL"`
	// HelpURL is an https:// page where callers ask for access. The front page
	// and denials point to it, in place of an administrator.
	HelpURL string `yaml:"helpURL"`
	// AdminListen serves /livez, /readyz and /metrics: plain HTTP on loopback,
	// TLS on any other address. Without it they are not served.
	AdminListen string `yaml:"adminListen"`
	// TrustedProxies are the addresses and CIDR ranges whose X-Forwarded-For
	// and PROXY protocol headers are believed.
	TrustedProxies []string `yaml:"trustedProxies"`
	// ProxyProtocol requires a PROXY protocol v1 or v2 header from trusted
	// proxies. On adminListen and tls.acme.httpListen they may leave it out.
	ProxyProtocol bool `yaml:"proxyProtocol"`
	// TLS is the serving certificate. Without it Gatehouse's own CA issues one.
	TLS TLS `yaml:"tls"`
	// Upstream is the apiserver.
	Upstream Upstream `yaml:"upstream"`
	// RBAC names what `gatehouse apply` and `gatehouse manifests` install. Their flags override it.
	RBAC RBAC `yaml:"rbac"`
	// State is where keys, token hashes and revocations are kept.
	State State `yaml:"state"`
	// Audit is where audit records go.
	Audit Audit `yaml:"audit"`
	// Recordings is where the execs and attaches of recorded members go.
	Recordings Recordings `yaml:"recordings"`
	// AccessRequests is how requests for the members with onRequest are handled.
	AccessRequests AccessRequests `yaml:"accessRequests"`
	// Sources are the ways in which callers prove who they are.
	Sources []Source `yaml:"sources"`
	// Guards turns on optional built-in guards by name, or with ["*"] all of
	// them, those of later releases included.
	Guards []string `yaml:"guards"`
	// WarnGuards names guards that only warn, as with mode: warn. An optional one that is listed here is on.
	WarnGuards []string `yaml:"warnGuards"`
	// Policy says where else tenants come from.
	Policy Policy `yaml:"policy"`
	// WorkloadClusters is what holds for every WorkloadCluster.
	WorkloadClusters WorkloadClusters `yaml:"workloadClusters"`
	// Credentials sets the lifetimes of what Gatehouse issues.
	Credentials Credentials `yaml:"credentials"`
	// StreamGrace is how long an exec, attach, log or port-forward outlives
	// the credential that opened it. The default is 1h.
	StreamGrace *time.Duration `yaml:"streamGrace"`
	// ShutdownTimeout bounds the drain after SIGTERM. The default is 30s.
	ShutdownTimeout time.Duration `yaml:"shutdownTimeout"`
	// ShutdownDelay is how long new connections are still accepted after
	// readiness fails, so that a balancer can notice. The default is 0s.
	ShutdownDelay time.Duration `yaml:"shutdownDelay"`
	// Limits bound what any client can make Gatehouse hold.
	Limits Limits `yaml:"limits"`
}

// Policy says where tenants come from besides the files, and what they cannot reach.
type Policy struct {
	Position document.Position `yaml:"-"`
	// FromCluster also takes Tenants, TenantSets, Profiles, Guards and
	// WorkloadClusters from the cluster's custom resources. Their RBAC comes from `gatehouse controller`.
	FromCluster bool `yaml:"fromCluster"`
	// ReservedNamespaces are closed to selectors, prefixes and sets, as default,
	// Gatehouse's own and those that start with kube- always are.
	ReservedNamespaces []string `yaml:"reservedNamespaces"`
}

// TLS is the serving certificate: files, ACME, or Gatehouse's own CA.
type TLS struct {
	Position document.Position `yaml:"-"`
	// CertFile holds the certificate chain, and may hold the key too.
	CertFile string `yaml:"certFile"`
	// KeyFile holds the private key. The default is certFile.
	KeyFile string `yaml:"keyFile"`
	// ACME obtains the certificate from an ACME CA.
	ACME *ACME `yaml:"acme"`
	// Names are DNS names and addresses for the certificate, besides the host of publicURL.
	Names []string `yaml:"names"`
	// Lifetime is how long a certificate from Gatehouse's own CA lasts. The default is 720h.
	Lifetime time.Duration `yaml:"lifetime"`
	// AEADOnly refuses TLS 1.2's CBC ciphers, and leaves AES-GCM and
	// ChaCha20-Poly1305. `gatehouse init` sets it.
	AEADOnly bool `yaml:"aeadOnly"`
}

// ACME describes an account at an ACME CA.
type ACME struct {
	Position document.Position `yaml:"-"`
	// Directory is the CA's https:// directory URL.
	Directory string `yaml:"directory"`
	// Email is the account's contact.
	Email string `yaml:"email"`
	// AgreeToTerms accepts the CA's terms of service. It must be true.
	AgreeToTerms bool `yaml:"agreeToTerms"`
	// CAFile holds the roots that a private CA's directory is served under.
	CAFile string `yaml:"caFile"`
	// ExternalAccount binds the account to one that the CA already knows.
	ExternalAccount *ExternalAccount `yaml:"externalAccount"`
	// HTTPListen answers HTTP challenges on this address. Without it,
	// challenges are answered by TLS-ALPN on the API's listener.
	HTTPListen string `yaml:"httpListen"`
}

// ExternalAccount is an ACME external account binding.
type ExternalAccount struct {
	Position document.Position `yaml:"-"`
	// KeyID is the identifier that the CA gave out.
	KeyID string `yaml:"keyID"`
	// MACKeyFile holds the base64url key that came with it.
	MACKeyFile string `yaml:"macKeyFile"`
}

// Upstream is the apiserver and Gatehouse's credential for it.
type Upstream struct {
	Position document.Position `yaml:"-"`
	// Kubeconfig holds the server and the credential. Without it Gatehouse
	// uses its pod's ServiceAccount.
	Kubeconfig string `yaml:"kubeconfig"`
	// Servers are several https:// apiservers of that one cluster.
	Servers []string `yaml:"servers"`
	// SharedWatches serves tenants' watches across namespaces from one
	// cluster-wide watch. It is off unless set.
	SharedWatches *SharedWatches `yaml:"sharedWatches"`
}

// SharedWatches says what Gatehouse may watch in the whole cluster.
type SharedWatches struct {
	Position document.Position `yaml:"-"`
	// ClusterRole is bound in every namespace to the user gatehouse:watcher, as
	// which Gatehouse can act. Watches are shared for the resources that it lets
	// that user watch. The role view leaves out Secrets.
	ClusterRole string `yaml:"clusterRole"`
}

// RBAC names an installation and Gatehouse's own identity in the cluster.
type RBAC struct {
	Position document.Position `yaml:"-"`
	// Instance starts the objects' names and labels them for pruning. Two
	// configurations for one cluster need two. The default is gatehouse.
	Instance string `yaml:"instance"`
	// User is the name of the upstream credential. The default is gatehouse.
	User string `yaml:"user"`
	// ServiceAccount is the upstream credential as NAMESPACE/NAME, in place of user.
	ServiceAccount string `yaml:"serviceAccount"`
	// ConcurrencyShares is the tenants' part of the apiserver's seats, beside
	// the 245 shares of Kubernetes' own priority levels. The default is 100.
	ConcurrencyShares int `yaml:"concurrencyShares"`
}

// State is a directory or a namespace.
type State struct {
	Position document.Position `yaml:"-"`
	// Dir is a directory for one instance. The default is state, beside the Gateway's file.
	Dir string `yaml:"dir"`
	// Namespace keeps state in Secrets and Leases, shared by replicas.
	Namespace string `yaml:"namespace"`
	// Kubeconfig reaches the cluster of that namespace. The default is the upstream.
	Kubeconfig string `yaml:"kubeconfig"`
}

// Audit is the audit log.
type Audit struct {
	// Path is a file to append to. The default is standard output.
	Path string `yaml:"path"`
}

// Credentials sets the lifetimes of what Gatehouse issues.
type Credentials struct {
	Position document.Position `yaml:"-"`
	// TokenLifetime is how long a token from the token endpoint lasts. The default is 15m.
	TokenLifetime time.Duration `yaml:"tokenLifetime"`
	// EnrollmentLifetime is how long an enrolled certificate or token lasts. The default is 24h.
	EnrollmentLifetime time.Duration `yaml:"enrollmentLifetime"`
}

// Limits bound what any client can make Gatehouse hold.
type Limits struct {
	Position document.Position `yaml:"-"`
	// BodyBytes is the largest request body. The default is 3145728 (3 MiB).
	BodyBytes int64 `yaml:"bodyBytes"`
	// Connections is how many client connections may be open. The default is 20000.
	Connections int `yaml:"connections"`
	// StreamsPerConnection is the HTTP/2 stream limit. The default is 250.
	StreamsPerConnection int `yaml:"streamsPerConnection"`
	// HeaderTimeout bounds the TLS handshake and a request's headers. The default is 10s.
	HeaderTimeout time.Duration `yaml:"headerTimeout"`
	// BodyTimeout bounds the arrival of a request's body. The default is 60s.
	BodyTimeout time.Duration `yaml:"bodyTimeout"`
	// AuthFailuresPerMinute is how many failed authentications one address
	// may cause before its failures get 429. The default is 600.
	AuthFailuresPerMinute int `yaml:"authFailuresPerMinute"`
}
