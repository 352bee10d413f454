package testbed

import (
	"net"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ["system:apiserver", "system:kube-controller-manager", "system:anonymous"]}
  - {level: Metadata}
`

// An APIServer is one kube-apiserver of a [Cluster]. After Kill, Start brings
// it back at the same address.
type APIServer struct {
	*Process
	// Addr is its host:port, and URL the same with https.
	Addr, URL string

	cluster  *Cluster
	flags    []string
	auditLog string
}

// AddAPIServer starts another apiserver on the cluster's etcd. The flags come
// after the usual ones, and so override them.
func (c *Cluster) AddAPIServer(flags ...string) (*APIServer, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addr)
	a := &APIServer{Addr: addr, URL: "https://" + addr, cluster: c, auditLog: c.path("audit-" + port + ".log")}
	a.flags = append([]string{
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + port,
		"--endpoint-reconciler-type=none", "--etcd-servers=" + c.etcdURL, "--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=" + c.path("apiserver.crt"), "--tls-private-key-file=" + c.path("apiserver.key"),
		"--client-ca-file=" + c.path("ca.crt"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("service-accounts.crt"),
		"--service-account-signing-key-file=" + c.path("service-accounts.key"),
		"--requestheader-client-ca-file=" + c.path("front-proxy-ca.crt"), "--requestheader-allowed-names=" + FrontProxyUser,
		"--requestheader-username-headers=X-Remote-User", "--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + c.path("front-proxy.crt"), "--proxy-client-key-file=" + c.path("front-proxy.key"),
		"--kubelet-client-certificate=" + c.path("kubelet-client.crt"), "--kubelet-client-key=" + c.path("kubelet-client.key"),
		"--kubelet-certificate-authority=" + c.path("ca.crt"), "--kubelet-preferred-address-types=InternalIP",
		"--audit-policy-file=" + c.path("audit-policy.yaml"), "--audit-log-path=" + a.auditLog,
	}, flags...)
	c.mu.Lock()
	c.apiServers = append(c.apiServers, a)
	c.mu.Unlock()
	return a, a.Start()
}

// Start runs the apiserver and waits until it is ready.
func (a *APIServer) Start() (err error) {
	a.Process, err = startTool("kube-apiserver", a.flags...)
	if err != nil {
		return err
	}
	return a.Await(func() error { return errorOf(get(a.cluster.CA.Transport(), a.URL+"/readyz")) })
}

// AuditEvents returns the apiserver's own records whose JSON contains text,
// such as an audit id or a namespace.
func (a *APIServer) AuditEvents(text string) ([]auditv1.Event, error) {
	return ReadAuditLog(a.auditLog, text)
}

// AuditLog returns the path of the apiserver's own audit log.
func (a *APIServer) AuditLog() string { return a.auditLog }
