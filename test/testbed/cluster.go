package testbed

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// FrontProxyUser is the name in the certificate that the apiserver presents to aggregated servers.
const FrontProxyUser = "front-proxy-client"

// A Cluster is etcd, kube-apiserver with RBAC, and the few controllers that an
// apiserver without workloads needs.
type Cluster struct {
	// CA signs the apiservers' certificates, their clients' and approved CSRs.
	CA *CA
	// FrontProxyCA signs the certificate of [FrontProxyUser].
	FrontProxyCA *CA
	// APIServer is the first apiserver, the one that every field below points at.
	APIServer *APIServer
	// Admin, AdminKubeconfig, Client and Kubectl act in system:masters.
	Admin           *rest.Config
	AdminKubeconfig string
	Client          *kubernetes.Clientset
	Kubectl         Kubectl

	dir, etcdURL      string
	etcd, controllers *Process

	mu         sync.Mutex
	apiServers []*APIServer
}

// StartCluster keeps its files in dir and returns once the built-in roles have
// their rules. The flags are added to kube-apiserver's.
func StartCluster(dir string, flags ...string) (_ *Cluster, err error) {
	c := &Cluster{CA: NewCA("testbed cluster"), FrontProxyCA: NewCA("testbed front proxy"), dir: dir}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if err := errors.Join(c.writeCredentials(), c.startEtcd()); err != nil {
		return nil, err
	}
	c.APIServer, err = c.AddAPIServer(flags...)
	if err != nil {
		return nil, err
	}
	c.Admin = c.Config(c.CA.Client("admin", "system:masters"))
	c.Client, err = kubernetes.NewForConfig(c.Admin)
	if err != nil {
		return nil, err
	}
	c.Kubectl, err = NewKubectl(c.path("admin"), c.Admin)
	if err != nil {
		return nil, err
	}
	c.AdminKubeconfig = c.Kubectl.Kubeconfig
	if err := c.startControllers(); err != nil {
		return nil, err
	}
	return c, nil
}

// Config reaches the first apiserver directly, with a certificate from [Cluster.CA].
func (c *Cluster) Config(client KeyPair) *rest.Config {
	return &rest.Config{
		Host:            c.APIServer.URL,
		TLSClientConfig: rest.TLSClientConfig{CAData: c.CA.CertPEM, CertData: client.CertPEM, KeyData: client.KeyPEM},
		QPS:             -1,
	}
}

// Close kills the cluster's processes.
func (c *Cluster) Close() {
	c.controllers.Kill()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.apiServers {
		a.Kill()
	}
	c.etcd.Kill()
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) writeCredentials() error {
	files := map[string][]byte{"audit-policy.yaml": []byte(auditPolicy)}
	for name, pair := range map[string]KeyPair{
		"ca":               c.CA.KeyPair,
		"apiserver":        c.CA.Server("kubernetes.default.svc"),
		"kubelet-client":   c.CA.Client(kubeletClientUser),
		"front-proxy-ca":   c.FrontProxyCA.KeyPair,
		"front-proxy":      c.FrontProxyCA.Client(FrontProxyUser),
		"service-accounts": NewCA("testbed service accounts").KeyPair,
	} {
		files[name+".crt"], files[name+".key"] = pair.CertPEM, pair.KeyPEM
	}
	return writeFiles(c.dir, files)
}

func startTool(name string, args ...string) (*Process, error) {
	path, err := Tool(name)
	if err != nil {
		return nil, err
	}
	return StartProcess(command(path, nil, args...))
}

func (c *Cluster) startEtcd() error {
	client, err := FreeAddr()
	if err != nil {
		return err
	}
	peer, err := FreeAddr()
	if err != nil {
		return err
	}
	c.etcdURL = "http://" + client
	c.etcd, err = startTool("etcd", "--data-dir="+c.path("etcd"), "--unsafe-no-fsync", "--log-level=error",
		"--listen-client-urls="+c.etcdURL, "--advertise-client-urls="+c.etcdURL,
		"--listen-peer-urls=http://"+peer, "--initial-advertise-peer-urls=http://"+peer, "--initial-cluster=default=http://"+peer)
	if err != nil {
		return err
	}
	return c.etcd.Await(func() error {
		_, err := get(&http.Transport{}, c.etcdURL+"/readyz")
		return err
	})
}

func (c *Cluster) startControllers() (err error) {
	kubeconfig := c.path("controllers.kubeconfig")
	if err := WriteKubeconfig(kubeconfig, c.Config(c.CA.Client("system:kube-controller-manager", "system:masters"))); err != nil {
		return err
	}
	c.controllers, err = startTool("kube-controller-manager", "--kubeconfig="+kubeconfig,
		"--controllers=clusterrole-aggregation,csrsigning,namespace,serviceaccount,serviceaccount-token,garbagecollector",
		"--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000",
		"--cluster-signing-cert-file="+c.path("ca.crt"), "--cluster-signing-key-file="+c.path("ca.key"),
		"--service-account-private-key-file="+c.path("service-accounts.key"), "--root-ca-file="+c.path("ca.crt"))
	if err != nil {
		return err
	}
	// Rules flow from view through edit to admin, so view's arrive there last.
	return c.controllers.Await(func() error {
		admin, err := c.Client.RbacV1().ClusterRoles().Get(context.Background(), "admin", metav1.GetOptions{})
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(admin.Rules, func(r rbacv1.PolicyRule) bool { return slices.Contains(r.Resources, "pods/log") }) {
			return fmt.Errorf("the role admin has only %d rules", len(admin.Rules))
		}
		return nil
	})
}
