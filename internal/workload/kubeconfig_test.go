package workload

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "gatehouse.dev/gatehouse/api/v1"
)

const (
	goodCluster = `server: "https://127.0.0.1:6443"`
	goodUser    = "token: SECRET"
)

func kubeconfigWith(cluster, user string) []byte {
	return fmt.Appendf(nil, `
apiVersion: v1
kind: Config
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {%s}}]
users: [{name: u, user: {%s}}]
`, cluster, user)
}

func TestHostileKubeconfigsAreRefused(t *testing.T) {
	canary := filepath.Join(t.TempDir(), "canary")
	for name, c := range map[string]struct{ cluster, user, want string }{
		"exec plugin":     {goodCluster, "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: touch, args: [" + canary + "]}", "exec plugin"},
		"auth provider":   {goodCluster, goodUser + ", auth-provider: {name: oidc}", "auth-provider"},
		"token file":      {goodCluster, "tokenFile: " + canary, "names a file"},
		"certificate":     {goodCluster, goodUser + ", client-certificate: " + canary, "names a file"},
		"key":             {goodCluster, goodUser + ", client-key: " + canary, "names a file"},
		"roots":           {goodCluster + ", certificate-authority: " + canary, goodUser, "names a file"},
		"proxy":           {goodCluster + `, proxy-url: "http://127.0.0.1:1"`, goodUser, "proxy-url"},
		"plain HTTP":      {`server: "http://127.0.0.1:6443"`, goodUser, "https://"},
		"no scheme":       {`server: "127.0.0.1:6443"`, goodUser, "https://"},
		"user in the URL": {`server: "https://u:SECRET@127.0.0.1"`, goodUser, "https://"},
		"no verification": {goodCluster + ", insecure-skip-tls-verify: true", goodUser, "skips the verification"},
		"other address":   {`server: "https://127.0.0.2:6443"`, goodUser, "allowedServers"},
		"Basic auth":      {goodCluster, "username: u, password: SECRET", "Basic auth"},
		"impersonation":   {goodCluster, goodUser + ", as-groups: [g]", "impersonates"},
		"no credential":   {goodCluster, "", "no credential"},
		"two lines":       {goodCluster, `token: "SECRET\r\nImpersonate-User: x"`, "line break"},
		"bad roots":       {goodCluster + ", certificate-authority-data: U0VDUkVU", goodUser, "certificate-authority"},
		"wrong type":      {goodCluster, "token: [SECRET]", "not a kubeconfig"},
		"too large":       {goodCluster, "token: " + strings.Repeat("SECRET", maxKubeconfigBytes/6), "larger than"},
	} {
		_, err := Connection(kubeconfigWith(c.cluster, c.user), serversOf(t, "127.0.0.1"))
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %q and no credential", name, err, c.want)
		}
	}
	if _, err := os.Stat(canary); err == nil {
		t.Error("the plugin was run")
	}
}

func TestAliasesCannotMakeAKubeconfigHuge(t *testing.T) {
	text := fmt.Appendf(kubeconfigWith(goodCluster, goodUser), "a: &a %s\nb: [%s]\n", strings.Repeat("x", 12<<10), strings.Repeat("*a,", 4<<10))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := Connection(text, serversOf(t, "127.0.0.1"))
	runtime.ReadMemStats(&after)
	if used := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || used > 8 {
		t.Errorf("%d bytes took %d MiB, with the error %v", len(text), used, err)
	}
}

func TestConnectionHasOnlyTheCurrentContextAndNoProxy(t *testing.T) {
	t.Setenv("HTTPS_PROXY", "http://127.0.0.1:1")
	text := strings.Replace(string(kubeconfigWith(`server: "https://api.example.com"`, goodUser)), "users: [", "users: [{name: other, user: {tokenFile: /none}}, ", 1)
	connection, err := Connection([]byte(text), serversOf(t, "*.example.com"))
	if err != nil {
		t.Fatal(err)
	}
	proxy, _ := connection.Proxy(nil)
	if proxy != nil || connection.Dial == nil || connection.BearerToken != "SECRET" || connection.BearerTokenFile != "" {
		t.Errorf("got %#v", connection)
	}
}

func TestCredentialIsForOneDocumentAndOneSecret(t *testing.T) {
	clusterOf := func(uid, secretName string) *v1.WorkloadCluster {
		cluster := &v1.WorkloadCluster{Spec: v1.WorkloadClusterSpec{AdminSecret: &v1.SecretKey{Namespace: "team", Name: secretName}}}
		cluster.Origin.UID = uid
		return cluster
	}
	own, allowed := clusterOf("1", "a"), serversOf(t, "127.0.0.1")
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{OwnerAnnotation: Owner(own)}},
		Data:       map[string][]byte{CredentialKey: kubeconfigWith(goodCluster, goodUser)},
	}
	if _, err := OwnConnection(own, secret, allowed); err != nil {
		t.Error(err)
	}
	for _, other := range []*v1.WorkloadCluster{clusterOf("2", "a"), clusterOf("1", "b")} {
		if _, err := OwnConnection(other, secret, allowed); !errors.Is(err, ErrNoCredential) {
			t.Errorf("%+v: got %v", other, err)
		}
	}
	if _, err := OwnConnection(own, secret, Servers{}); !errors.Is(err, ErrNotAllowed) {
		t.Errorf("without allowedServers: got %v", err)
	}
}
