package kubeconfig

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

const sample = `apiVersion: v1
kind: Config
current-context: main
contexts: [{name: main, context: {cluster: c, user: u}}]
clusters:
  - name: c
    cluster: {server: "https://127.0.0.1:6443/prefix", certificate-authority: ca.crt}
users:
  - name: u
    user: {client-certificate: both.pem, client-key: both.pem, tokenFile: token}
`

// write saves a kubeconfig and its files, each passed through save.
func write(t *testing.T, text string, save func([]byte) []byte) (path string, ca *certtest.Pair) {
	dir, ca := t.TempDir(), certtest.NewCA(t)
	client := ca.Issue(t, "gatehouse")
	for name, data := range map[string][]byte{
		"kubeconfig": []byte(text), "ca.crt": ca.Cert, "both.pem": append(client.Key, client.Cert...), "token": []byte("s3cret\n"), "empty": nil,
	} {
		certtest.Write(t, filepath.Join(dir, name), save(data))
	}
	return filepath.Join(dir, "kubeconfig"), ca
}

func TestFilesSavedOnWindowsAreRead(t *testing.T) {
	path, ca := write(t, sample, func(text []byte) []byte {
		saved := []byte{0xff, 0xfe}
		for _, b := range bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n")) {
			saved = append(saved, b, 0)
		}
		return saved
	})
	config, err := RESTConfig(path)
	if err != nil {
		t.Fatal(err)
	}
	if config.Host != "https://127.0.0.1:6443/prefix" || !bytes.Equal(config.CAData, ca.Cert) || config.BearerToken != "s3cret" || config.BearerTokenFile != "" {
		t.Errorf("got host %q, CA %q, token %q from %q", config.Host, config.CAData, config.BearerToken, config.BearerTokenFile)
	}
}

func TestAServerMayEndInAnEmptyQueryOrFragment(t *testing.T) {
	for ending, accepted := range map[string]bool{"?": true, "#": true, "?#": true, "#?": false, "??": false, "##": false, "?a": false, "#a": false} {
		path, _ := write(t, strings.Replace(sample, "/prefix", "/prefix"+ending, 1), bytes.Clone)
		_, err := RESTConfig(path)
		if (err == nil) != accepted {
			t.Errorf("a server that ends in %q: %v", ending, err)
		}
	}
}

func TestLoadLeavesPathsAsWritten(t *testing.T) {
	path, _ := write(t, sample, bytes.Clone)
	file, err := Load(path)
	if err == nil {
		_, err = Current(file)
	}
	if err != nil || file.Clusters["c"].CertificateAuthority != "ca.crt" {
		t.Errorf("got %v, %v", file, err)
	}
	if _, err := Load(path + ".missing"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v for a missing file", err)
	}
}

func TestUnusableKubeconfigsAreRefusedWithoutQuotingCredentials(t *testing.T) {
	for _, c := range []struct{ old, new, want string }{
		{"https://", "http://", "the server uses http"},
		{"https://", "", "https://"},
		{"https://", "https://user:s3cret@", "has a user"},
		{"certificate-authority: ca.crt", "insecure-skip-tls-verify: true", "insecure-skip-tls-verify is set"},
		{"ca.crt", "token", "no PEM block"},
		{"ca.crt", "missing.crt", "missing.crt"},
		{"client-key: both.pem", "client-key: ca.crt", "no private key"},
		{"tokenFile: token", "tokenFile: empty", "is empty"},
		{"tokenFile: token", `token: "Bearer s3cret"`, "holds a space"},
		{"current-context: main", "", "no current-context"},
		{"current-context: main", "current-context: other", `"other" is not among`},
		{"cluster: c,", "cluster: d,", `cluster "d"`},
		{"user: u}", "user: v}", `user "v"`},
		{"users:\n", "users:\n  - {name: u, user: {token: s3cret}}\n", "duplicate name"},
		{"users:\n", "users: {\n", "not a valid kubeconfig"},
		{"kind: Config", "kind: CONFIG", "not v1 and Config"},
		{"    cluster:", "\tcluster:", "line 7 is indented with a tab"},
		{"apiVersion: ", "apiVersion:\u00a0", "line 1 has a no-break space"},
		{"apiVersion: ", "```yaml\napiVersion: ", "line 1 is a Markdown fence"},
		{sample, "", "it is empty"},
	} {
		path, _ := write(t, strings.Replace(sample, c.old, c.new, 1), bytes.Clone)
		_, err := RESTConfig(path)
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("with %q: got %v, want %q and the path", c.new, err, c.want)
		}
	}
}
