package frontpage

import (
	"encoding/base64"
	"encoding/csv"
	"maps"
	"net"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/protocol"
)

// kubeloginConfig returns a kubeconfig that signs in as `gatehouse login` would.
func kubeloginConfig(server string, roots []byte, issuer protocol.Login) ([]byte, error) {
	name := strings.TrimPrefix(server, "https://")
	plugin := &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: "kubectl", Args: kubeloginArgs(issuer),
		InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
	}
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: server, CertificateAuthorityData: roots}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Exec: plugin}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	})
}

func kubeloginArgs(issuer protocol.Login) []string {
	args := []string{"oidc-login", "get-token", "--oidc-issuer-url=" + issuer.Issuer, "--oidc-client-id=" + issuer.ClientID}
	if issuer.ClientSecret != "" {
		args = append(args, "--oidc-client-secret="+issuer.ClientSecret)
	}
	for _, scope := range issuer.Scopes {
		if scope != "openid" {
			args = append(args, "--oidc-extra-scope="+listItem(scope))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(issuer.Parameters)) {
		pair := name + "=" + issuer.Parameters[name]
		// With one equals sign, the flag takes its value as it is.
		if strings.Count(pair, "=") > 1 {
			pair = listItem(pair)
		}
		args = append(args, "--oidc-auth-request-extra-params="+pair)
	}
	if redirect, err := protocol.ParseRedirectURL(issuer.RedirectURL); err == nil && redirect.Port() != "" {
		host := strings.Replace(redirect.Hostname(), "localhost", "127.0.0.1", 1)
		args = append(args, "--oidc-redirect-url="+issuer.RedirectURL, "--listen-address="+net.JoinHostPort(host, redirect.Port()))
	}
	if issuer.IssuerCA != "" {
		args = append(args, "--certificate-authority-data="+base64.StdEncoding.EncodeToString([]byte(issuer.IssuerCA)))
	}
	return args
}

// listItem quotes a value for a flag that would split it at commas.
func listItem(value string) string {
	var line strings.Builder
	_ = csv.NewWriter(&line).WriteAll([][]string{{value}}) // a Builder takes everything
	return strings.TrimSuffix(line.String(), "\n")
}
