package login

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"gatehouse.dev/gatehouse/internal/client"
)

const otherKubeconfig = `# Keep this comment.
apiVersion: v1
kind: Config
clusters:
- name: home
  cluster:
    server: https://home.example.com # and this one
    certificate-authority: relative/ca.crt
    a-future-field: true
users:
- name: home
  user:
    token: "0123"
contexts:
- name: home
  context: {cluster: home, user: home}
`

func (f *fake) loginWithToken(destination Destination) (*Result, error) {
	return Login(f.t.Context(), f.options(Method{TokenFile: f.write("token", "the-secret")}), destination)
}

// asKubectl loads files with client-go, and requires a complete current context.
func asKubectl(t *testing.T, paths ...string) *clientcmdapi.Config {
	t.Helper()
	config, err := (&clientcmd.ClientConfigLoadingRules{Precedence: paths}).Load()
	check(t, err)
	check(t, clientcmd.ConfirmUsable(*config, ""))
	return config
}

func TestLoginLeavesTheRestOfAKubeconfigAsItWas(t *testing.T) {
	f := newFake(t)
	path := f.write(".kube/config", otherKubeconfig)
	for range 2 {
		_, err := f.loginWithToken(Destination{})
		check(t, err)
	}
	after := read(t, path)
	rest := after
	for line := range strings.Lines(otherKubeconfig) {
		var found bool
		_, rest, found = strings.Cut(rest, line)
		if !found {
			t.Fatalf("%q is gone or has moved:\n%s", line, after)
		}
	}
	config := asKubectl(t, path)
	if len(config.Contexts) != 2 || config.Contexts[config.CurrentContext].Namespace != "dev" || strings.Contains(after, "the-secret") {
		t.Errorf("the kubeconfig is\n%s", after)
	}
}

func TestLoginEditsEveryFormOfKubeconfig(t *testing.T) {
	for name, content := range map[string]string{
		"empty":           "",
		"only a comment":  "# mine",
		"only a marker":   "---\n",
		"null lists":      "apiVersion: v1\nkind: Config\nclusters: null\nusers:\ncontexts: []\ncurrent-context: \"\"\n",
		"a closing mark":  otherKubeconfig + "---\n",
		"saved by an app": "\ufeff" + strings.ReplaceAll(otherKubeconfig, "\n", "\r\n"),
		"JSON":            `{"apiVersion": "v1", "kind": "Config", "users": [{"name": "a", "user": {"token": "b"}}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFake(t)
			path := f.write("config", content)
			_, err := f.loginWithToken(Destination{Kubeconfig: path, Context: "no"})
			check(t, err)
			if asKubectl(t, path).CurrentContext != "no" || json.Valid([]byte(read(t, path))) != (name == "JSON") {
				t.Errorf("the kubeconfig is\n%s", read(t, path))
			}
		})
	}
}

func TestLoginRefusesToHarmAKubeconfig(t *testing.T) {
	for want, c := range map[string]struct {
		content, context string
		mode             os.FileMode
	}{
		"not a valid kubeconfig":     {"clusters: {{", "", 0o600},
		"several YAML documents":     {otherKubeconfig + "---\n" + otherKubeconfig, "", 0o600},
		"gatehouse login did not ma": {otherKubeconfig, "home", 0o600},
		"not a writable file":        {otherKubeconfig, "", 0o400},
	} {
		f := newFake(t)
		path := f.write(".kube/config", c.content)
		check(t, os.Chmod(path, c.mode))
		_, err := f.loginWithToken(Destination{Context: c.context})
		wantError(t, err, want)
		if read(t, path) != c.content {
			t.Errorf("%s: the file changed", want)
		}
	}
}

func TestLoginWritesThroughSymbolicLinks(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("links and modes need Unix")
	}
	f := newFake(t)
	existing := f.write("dotfiles/config", otherKubeconfig)
	check(t, os.Chmod(existing, 0o640))
	for target, mode := range map[string]os.FileMode{"dotfiles/config": 0o640, "not/there/yet": 0o600} {
		link := filepath.Join(f.home, "link-"+filepath.Base(target))
		check(t, os.Symlink(target, link))
		_, err := f.loginWithToken(Destination{Kubeconfig: link})
		check(t, err)
		asKubectl(t, filepath.Join(f.home, target))
		info, err := os.Stat(link)
		check(t, err)
		if got, err := os.Readlink(link); err != nil || got != target || info.Mode() != mode {
			t.Errorf("the link leads to %q (%v), with the mode %v", got, err, info.Mode())
		}
	}
}

func TestLoginUpdatesTheFileOfAListThatHoldsTheContext(t *testing.T) {
	f := newFake(t)
	missing, first, second := filepath.Join(f.home, "missing"), f.write("first", otherKubeconfig+"current-context: home\n"), filepath.Join(f.home, "second")
	_, err := f.loginWithToken(Destination{Kubeconfig: second, Context: "work"})
	check(t, err)

	t.Setenv("KUBECONFIG", strings.Join([]string{missing, "", first, second}, string(filepath.ListSeparator)))
	_, err = f.loginWithToken(Destination{Namespace: "prod"})
	check(t, err)
	config := asKubectl(t, missing, first, second)
	if work := config.Contexts["work"]; config.CurrentContext != "work" || work.Namespace != "prod" || work.LocationOfOrigin != second {
		t.Errorf("the current context is %q, and work is %+v", config.CurrentContext, work)
	}
	if diff := cmp.Diff(otherKubeconfig+"current-context: \"work\"\n", read(t, first)); diff != "" {
		t.Error(diff)
	}
}

func TestSecondLoginKeepsTheCAAndTheNamespace(t *testing.T) {
	f := newFake(t)
	_, err := f.loginWithToken(Destination{Namespace: "prod"})
	check(t, err)
	options := f.options(Method{TokenFile: f.write("token", "another")})
	options.Trust = client.Trust{}
	result, err := Login(t.Context(), options, Destination{})
	check(t, err)
	if result.Destination.Namespace != "prod" {
		t.Errorf("got %+v", result.Destination)
	}
}

func TestRenamedContextIsNotOverwrittenThroughItsOldName(t *testing.T) {
	f := newFake(t)
	result, err := f.loginWithToken(Destination{Context: "old"})
	check(t, err)
	path := result.Destination.Kubeconfig
	f.write(".kube/config", strings.ReplaceAll(read(t, path), `"old"`, `"new"`))
	_, err = f.loginWithToken(Destination{Context: "old"})
	check(t, err)
	if config := asKubectl(t, path); config.Contexts["old"].AuthInfo == config.Contexts["new"].AuthInfo {
		t.Errorf("two contexts share a user:\n%s", read(t, path))
	}
}

func TestConcurrentLoginsLoseNoContext(t *testing.T) {
	f := newFake(t)
	options := f.options(Method{TokenFile: f.write("token", "abc")})
	var logins sync.WaitGroup
	for i := range 4 {
		logins.Go(func() {
			if _, err := Login(t.Context(), options, Destination{Context: fmt.Sprint("context-", i)}); err != nil {
				t.Error(err)
			}
		})
	}
	logins.Wait()
	if config := asKubectl(t, filepath.Join(f.home, ".kube", "config")); len(config.Contexts) != 4 {
		t.Errorf("there are %d contexts", len(config.Contexts))
	}
}
