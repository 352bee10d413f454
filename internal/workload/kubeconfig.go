package workload

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/digest"
	"gatehouse.dev/gatehouse/internal/files/textfile"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
)

// maxKubeconfigBytes is five times Cluster API's. The controller and `serve` hold
// one for each cluster, of which a tenant can make hundreds.
const maxKubeconfigBytes = 32 << 10

// Connection reads a kubeconfig from a Secret, and takes only an address, roots
// and a credential from it. What it returns dials only allowed servers, and no proxy.
// Its errors quote nothing of a credential.
func Connection(saved []byte, allowed Servers) (*rest.Config, error) {
	cluster, user, err := currentOf(saved)
	if err != nil {
		return nil, err
	}
	if fault := faultOf(cluster, user); fault != "" {
		return nil, errors.New("it " + fault)
	}
	server, err := kubeconfig.ParseServer(cluster.Server)
	if err != nil {
		return nil, errors.New("its server is not a plain https:// address")
	}
	if err := allowed.checkHost(server.Hostname()); err != nil {
		return nil, err
	}
	return kubeconfig.Resolve(&rest.Config{
		Host: cluster.Server, BearerToken: user.Token,
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: cluster.TLSServerName, CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
		},
		Dial: allowed.Dial,
		// A proxy from the environment would be the address dialled, and would then reach any.
		Proxy: func(*http.Request) (*url.URL, error) { return nil, nil }, //nolint:nilnil // net/http's word for none
	})
}

func currentOf(saved []byte) (*clientcmdapi.Cluster, *clientcmdapi.AuthInfo, error) {
	if len(saved) > maxKubeconfigBytes {
		return nil, nil, fmt.Errorf("it is larger than %d KiB", maxKubeconfigBytes>>10)
	}
	text, err := textfile.Normalize(saved)
	if err != nil {
		return nil, nil, err
	}
	notKubeconfig := errors.New("it is not a kubeconfig") // a parser's error can quote it
	var tree yaml.Node
	if yaml.Unmarshal(text, &tree) != nil {
		return nil, nil, notKubeconfig
	}
	// client-go writes each alias out, so that a few kilobytes can become gigabytes.
	if hasAlias(&tree) {
		return nil, nil, errors.New("it has a YAML alias; write the value out")
	}
	file, err := clientcmd.Load(text)
	if err != nil {
		return nil, nil, notKubeconfig
	}
	context := file.Contexts[file.CurrentContext]
	if context == nil || file.Clusters[context.Cluster] == nil || file.AuthInfos[context.AuthInfo] == nil {
		return nil, nil, errors.New("it has no current-context with a cluster and a user")
	}
	return file.Clusters[context.Cluster], file.AuthInfos[context.AuthInfo], nil
}

func hasAlias(node *yaml.Node) bool {
	return node.Kind == yaml.AliasNode || slices.ContainsFunc(node.Content, hasAlias)
}

func faultOf(cluster *clientcmdapi.Cluster, user *clientcmdapi.AuthInfo) string {
	const give = "; give it a token or a client certificate"
	impersonates := user.Impersonate != "" || user.ImpersonateUID != "" || len(user.ImpersonateGroups) > 0 || len(user.ImpersonateUserExtra) > 0
	switch {
	case user.Exec != nil:
		return "has an exec plugin, which would run a program" + give
	case user.AuthProvider != nil:
		return "has an auth-provider" + give
	case user.Username != "" || user.Password != "":
		return "uses Basic auth" + give
	case impersonates:
		return "impersonates somebody; remove its keys that start with as"
	case cluster.CertificateAuthority != "" || user.ClientCertificate != "" || user.ClientKey != "" || user.TokenFile != "":
		return "names a file; put the contents in it, as `kubectl config view --raw --flatten` does"
	case cluster.ProxyURL != "":
		return "has a proxy-url; remove it"
	case cluster.InsecureSkipTLSVerify:
		return "skips the verification of its server; give it certificate-authority-data"
	case user.Token == "" && len(user.ClientCertificateData) == 0:
		return "has no credential" + give
	}
	return ""
}

// Place is the same for two connections exactly if they have one server and one trust.
func Place(connection *rest.Config) string {
	return digest.Of(fmt.Sprintf("%q %q %q", connection.Host, connection.ServerName, connection.CAData)).String()
}
