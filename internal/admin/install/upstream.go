package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/files/atomicfile"
	"gatehouse.dev/gatehouse/internal/files/pemfile"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/kube/manifest"
)

// entryName names the cluster, user and context of a kubeconfig that was
// written here, and so tells it from one that must not be overwritten.
const entryName = "gatehouse-upstream"

// Upstream is the kubeconfig that holds Gatehouse's own credential.
type Upstream struct {
	path     string
	file     *clientcmdapi.Config
	account  string // NAMESPACE/NAME, if the credential is a token
	previous string // the token that a running Gatehouse may still be using
}

// OpenUpstream reads the kubeconfig at path, or starts one with the address
// and the trust of the administrator's connection and nothing else of it.
// The caller has checked that both are for one cluster.
func OpenUpstream(path string, admin *rest.Config) (*Upstream, error) {
	file, err := kubeconfig.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		file = clientcmdapi.NewConfig()
		file.CurrentContext = entryName
		file.Contexts[entryName] = &clientcmdapi.Context{Cluster: entryName, AuthInfo: entryName}
		file.Clusters[entryName], err = clusterOf(admin)
		return &Upstream{path: path, file: file}, err
	} else if err != nil {
		return nil, err
	}
	cluster, user := file.Clusters[entryName], file.AuthInfos[entryName]
	if file.CurrentContext != entryName || cluster == nil || user == nil {
		return nil, fmt.Errorf("%s was not written by init, which will not replace it; move it away, or keep it and use `gatehouse apply`", path)
	}
	if cluster.Server == admin.Host && cluster.CertificateAuthority == "" {
		cluster.CertificateAuthorityData = admin.CAData // the cluster's CA may have been rotated
	}
	return &Upstream{path: path, file: file, previous: user.Token}, nil
}

func clusterOf(admin *rest.Config) (*clientcmdapi.Cluster, error) {
	cluster := &clientcmdapi.Cluster{Server: admin.Host, TLSServerName: admin.ServerName, CertificateAuthorityData: admin.CAData}
	if admin.Proxy == nil {
		return cluster, nil
	}
	server, err := kubeconfig.ParseServer(admin.Host)
	if err != nil {
		return nil, err
	}
	proxy, err := admin.Proxy(&http.Request{URL: server})
	if proxy != nil {
		// A password in the address is the administrator's.
		cluster.ProxyURL = (&url.URL{Scheme: proxy.Scheme, Host: proxy.Host}).String()
	}
	return cluster, err
}

// Renew gets a new credential for the identity in names, and returns once
// the apiserver has accepted it. The file is not yet changed.
func (u *Upstream) Renew(ctx context.Context, admin *kube.Client, names config.RBAC, patience time.Duration) error {
	var err error
	if u.account = names.ServiceAccount; u.account != "" {
		u.file.AuthInfos[entryName], err = issueToken(ctx, admin, u.account, patience)
	} else {
		u.file.AuthInfos[entryName], err = issueCertificate(ctx, admin, manifest.Subject(names).Name, patience)
	}
	if err != nil {
		return err
	}
	connection, err := kubeconfig.Current(u.file)
	if err != nil {
		return fmt.Errorf("use the new credential: %w", err)
	}
	// Each apiserver learns of a token a moment after it is made.
	var refusal error
	err = await(ctx, patience, context.DeadlineExceeded, func(attempt context.Context) (bool, error) {
		_, err := WhoAmI(attempt, connection)
		if refusal == nil || attempt.Err() == nil {
			refusal = err
		}
		return err == nil, nil
	})
	if err != nil {
		return fmt.Errorf("%s does not accept the new credential: %w; name a kubeconfig that reaches the apiserver itself, since a proxy that ends TLS drops certificates, or use --credential serviceaccount", connection.Host, cmp.Or(refusal, err))
	}
	return nil
}

// Expiry returns the end of the renewed credential, and whether the cluster
// gave much less than was asked for. A token has no end.
func (u *Upstream) Expiry() (end time.Time, shortened bool) {
	chain, err := pemfile.Certificates(u.file.AuthInfos[entryName].ClientCertificateData)
	if err != nil {
		return time.Time{}, false
	}
	end = chain[0].NotAfter
	return end, time.Until(end) < certificateLifetime*9/10
}

// Save writes the renewed kubeconfig, for its owner alone. Of a service
// account's earlier tokens only the last stays valid, for a Gatehouse that
// has not yet read the file.
func (u *Upstream) Save(ctx context.Context, admin *kube.Client) error {
	data, err := clientcmd.Write(*u.file)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(u.path), 0o750)
	}
	if err == nil {
		err = atomicfile.Write(u.path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("save Gatehouse's credential: %w", err)
	}
	if u.account == "" {
		return nil
	}
	return retireTokens(ctx, admin, u.account, u.file.AuthInfos[entryName].Token, u.previous)
}
