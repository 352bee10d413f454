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

// OwnKubeconfig is the kubeconfig that holds Gatehouse's own credential.
type OwnKubeconfig struct {
	admin    *kube.Client
	path     string
	file     *clientcmdapi.Config
	account  string // NAMESPACE/NAME, if the credential is a token
	previous string // the token that a running Gatehouse may still be using
}

// OpenOwnKubeconfig reads the kubeconfig at path, or starts one with the address
// and the trust of the administrator's connection and nothing else of it.
// Prepare has checked that both are for one cluster.
func (a *Administrator) OpenOwnKubeconfig(path string) (*OwnKubeconfig, error) {
	admin := a.connection
	file, err := kubeconfig.Load(path)
	if errors.Is(err, fs.ErrNotExist) {
		file = clientcmdapi.NewConfig()
		file.CurrentContext = entryName
		file.Contexts[entryName] = &clientcmdapi.Context{Cluster: entryName, AuthInfo: entryName}
		file.Clusters[entryName], err = clusterOf(admin)
		return &OwnKubeconfig{admin: a.client, path: path, file: file}, err
	} else if err != nil {
		return nil, err
	}
	cluster, user := file.Clusters[entryName], file.AuthInfos[entryName]
	if !isOwnKubeconfig(file) {
		return nil, fmt.Errorf("%s was not written by init or `cluster add`, which will not replace it; move it away, or keep it and use `gatehouse apply`", path)
	}
	if cluster.Server == admin.Host && cluster.CertificateAuthority == "" {
		cluster.CertificateAuthorityData = admin.CAData // the cluster's CA may have been rotated
	}
	return &OwnKubeconfig{admin: a.client, path: path, file: file, previous: user.Token}, nil
}

func isOwnKubeconfig(file *clientcmdapi.Config) bool {
	return file.CurrentContext == entryName && file.Clusters[entryName] != nil && file.AuthInfos[entryName] != nil
}

// WroteKubeconfig reports whether a file is one that Save wrote.
func WroteKubeconfig(path string) bool {
	file, err := kubeconfig.Load(path)
	return err == nil && isOwnKubeconfig(file)
}

// Redirect points a kubeconfig at the administrator's cluster, unless it is known to lead there.
func (a *Administrator) Redirect(ctx context.Context, own *OwnKubeconfig) error {
	match, err := a.target.Match(ctx, a.connection, a.client)
	if err != nil || match == Same {
		return err
	}
	own.file.Clusters[entryName], err = clusterOf(a.connection)
	return err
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
func (k *OwnKubeconfig) Renew(ctx context.Context, names config.RBAC, patience time.Duration) error {
	var err error
	k.account = names.ServiceAccount
	if k.account != "" {
		k.file.AuthInfos[entryName], err = issueToken(ctx, k.admin, k.account, patience)
	} else {
		k.file.AuthInfos[entryName], err = issueCertificate(ctx, k.admin, manifest.Subject(names).Name, patience)
	}
	if err != nil {
		return err
	}
	connection, err := kubeconfig.Current(k.file)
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
func (k *OwnKubeconfig) Expiry() (end time.Time, shortened bool) {
	chain, err := pemfile.Certificates(k.file.AuthInfos[entryName].ClientCertificateData)
	if err != nil {
		return time.Time{}, false
	}
	end = chain[0].NotAfter
	return end, time.Until(end) < certificateLifetime*9/10
}

// RenewalDue returns when two thirds of the certificate's life have passed, or
// the zero time if the credential is a token.
func (k *OwnKubeconfig) RenewalDue() time.Time {
	user := k.file.AuthInfos[entryName]
	if user == nil {
		return time.Now()
	}
	chain, err := pemfile.Certificates(user.ClientCertificateData)
	if err != nil {
		return time.Time{}
	}
	return chain[0].NotAfter.Add(-chain[0].NotAfter.Sub(chain[0].NotBefore) / 3)
}

// Save writes the renewed kubeconfig, for its owner alone. Of a service
// account's earlier tokens only the last stays valid, for a Gatehouse that
// has not yet read the file.
func (k *OwnKubeconfig) Save(ctx context.Context) error {
	data, err := clientcmd.Write(*k.file)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(k.path), 0o750)
	}
	if err == nil {
		err = atomicfile.Write(k.path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("save Gatehouse's credential: %w", err)
	}
	if k.account == "" {
		return nil
	}
	return retireTokens(ctx, k.admin, k.account, k.file.AuthInfos[entryName].Token, k.previous)
}
