package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"gatehouse.dev/gatehouse/test/testbed"
)

// newcomer is an administrator with a shell, an empty folder and a kubeconfig.
type newcomer struct {
	dir, name, addr string
	env             []string
}

func newNewcomer(t *testing.T) newcomer {
	t.Helper()
	binary, err := bed.Binary()
	testbed.Check(t, err)
	kubectl, err := testbed.Tool("kubectl")
	testbed.Check(t, err)
	addr, err := testbed.FreeAddr()
	testbed.Check(t, err)
	home := t.TempDir()
	testbed.Check(t, errors.Join(os.Symlink(binary, filepath.Join(home, "gatehouse")), os.Symlink(kubectl, filepath.Join(home, "kubectl"))))
	return newcomer{dir: t.TempDir(), name: testbed.Name("init"), addr: addr, env: []string{
		"HOME=" + home, "PATH=" + home + ":" + os.Getenv("PATH"), "ADMIN=" + bed.Cluster.AdminKubeconfig, "GORACE=atexit_sleep_ms=0",
	}}
}

func (n newcomer) shell(script string) *exec.Cmd {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = n.dir, n.env
	return cmd
}

func (n newcomer) run(script string) testbed.Result { return testbed.Run(n.shell(script)) }

// init differs from the README's command only by what a shared cluster needs.
func (n newcomer) init(flags string) testbed.Result {
	return n.run(fmt.Sprintf(`gatehouse init --kubeconfig "$ADMIN" --instance %[1]s --tenant %[1]s --listen %[2]s %[3]s`, n.name, n.addr, flags))
}

func (n newcomer) read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(n.dir, name))
	testbed.Check(t, err)
	return string(data)
}

// follow pastes the commands that init printed: serve, and then the tenant's.
func (n newcomer) follow(t *testing.T, printed string) (serve *testbed.Process, output string) {
	t.Helper()
	blocks := regexp.MustCompile(`(?m)(^  .*\n)+`).FindAllString(printed, -1)
	if len(blocks) < 2 {
		t.Fatalf("init printed no commands:\n%s", printed)
	}
	testbed.Check(t, bed.Cluster.SyncRBAC())
	serve = testbed.Background(t, n.shell("exec "+blocks[0]))
	testbed.Check(t, serve.AwaitOutput(`"msg":"ready"`))
	return serve, n.run(blocks[1]).OK(t)
}

func TestInitLeadsToATenantsKubectlAndRenewsWhenRunAgain(t *testing.T) {
	t.Parallel()
	for _, credential := range []string{"cert", "serviceaccount"} {
		t.Run(credential, func(t *testing.T) {
			t.Parallel()
			n := newNewcomer(t)
			serve, output := n.follow(t, n.init("--credential "+credential).OK(t))
			if !strings.Contains(output, n.name+"   Active") || strings.Contains(output, "kube-system") {
				t.Errorf("the tenant's namespaces are:\n%s", output)
			}
			kubectl := "kubectl --kubeconfig " + n.name + ".kubeconfig "
			n.run(kubectl + "create configmap first").OK(t)
			n.run(kubectl+"-n kube-system get secrets").Fails(t, "Forbidden")
			n.run("kubectl --kubeconfig upstream.kubeconfig get secrets").Fails(t, "Forbidden")
			n.run("gatehouse check --live").OK(t)
			n.wantOwnCredential(t, credential)
			if pin := strings.TrimSpace(n.run("gatehouse ca --pin").OK(t)); !strings.Contains(serve.Output(), pin) {
				t.Errorf("the log lacks the pin %s", pin)
			}

			n.run("echo '# mine' >> gatehouse.yaml; cp upstream.kubeconfig first.kubeconfig").OK(t)
			configuration := n.read(t, "gatehouse.yaml")
			again := n.run(`gatehouse init --kubeconfig "$ADMIN" --tenant other`)
			if !strings.Contains(again.OK(t), "0 created, 0 updated, 0 deleted") || !strings.Contains(again.Stderr, "not using --tenant") {
				t.Errorf("the second run printed:\n%s%s", again.Stdout, again.Stderr)
			}
			if n.read(t, "gatehouse.yaml") != configuration || n.read(t, "upstream.kubeconfig") == n.read(t, "first.kubeconfig") {
				t.Error("the second run must keep the configuration and replace the credential")
			}
			n.wantOwnCredential(t, credential)
			n.run(`gatehouse apply --kubeconfig "$ADMIN"`).OK(t)
			n.run(kubectl + "create configmap second").OK(t)
			testbed.Check(t, serve.Stop())
		})
	}
}

// wantOwnCredential requires a private credential of one kind, and no trace of the administrator's.
func (n newcomer) wantOwnCredential(t *testing.T, kind string) {
	t.Helper()
	path := filepath.Join(n.dir, "upstream.kubeconfig")
	connection, err := clientcmd.BuildConfigFromFlags("", path)
	testbed.Check(t, err)
	if (len(connection.CertData) > 0) != (kind == "cert") || (connection.BearerToken != "") == (kind == "cert") {
		t.Errorf("the credential is not of the kind %s", kind)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the credential's file is %v, %v", info, err)
	}
	key := bed.Cluster.Admin.KeyData
	testbed.Check(t, filepath.WalkDir(n.dir, func(path string, entry fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(path); bytes.Contains(data, key) || bytes.Contains(data, base64.StdEncoding.AppendEncode(nil, key)) {
			t.Errorf("%s holds the administrator's key", path)
		}
		return err
	}))
}

func TestInitKeepsOnlyTheLastTwoServiceAccountTokens(t *testing.T) {
	t.Parallel()
	n := newNewcomer(t)
	for _, copy := range []string{"first", "second", "third"} {
		n.init("--credential serviceaccount").OK(t)
		n.run("cp upstream.kubeconfig " + copy).OK(t)
	}
	secrets := bed.Cluster.Kubectl.Run("-n", "gatehouse-system", "get", "secrets", "-o", "name").OK(t)
	if got := strings.Count(secrets, n.name); got != 2 {
		t.Errorf("%d tokens are left:\n%s", got, secrets)
	}
	n.run("kubectl --kubeconfig second auth whoami; kubectl --kubeconfig third auth whoami").OK(t)
}

func TestInitWithAnIssuerAdmitsItsGroup(t *testing.T) {
	t.Parallel()
	n := newNewcomer(t)
	const group = `Team "A": #1, it's`
	n.env = append(n.env, "GROUP="+group, "TOKEN="+bed.Provider.Token("bob", group))
	testbed.Check(t, os.WriteFile(filepath.Join(n.dir, "issuer.crt"), bed.CA.CertPEM, 0o600))
	printed := n.init(`--config "my config/" --group "$GROUP" --oidc-ca-file issuer.crt --oidc-issuer ` + bed.Provider.Issuer + " --public-url https://" + n.addr + "/k8s").OK(t)
	n.follow(t, printed)
	n.run(fmt.Sprintf(`kubectl --server https://%s/k8s --certificate-authority "my config/state/ca.crt" --token "$TOKEN" -n %s create configmap mine`, n.addr, n.name)).OK(t)
}

func TestInitSharesWatchesOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	binding := func(n newcomer) testbed.Result {
		return bed.Cluster.Kubectl.Run("get", "clusterrolebinding", n.name+":watcher:clusterrole:view")
	}
	plain := newNewcomer(t)
	plain.init("").OK(t)
	binding(plain).Fails(t, "NotFound")
	again := plain.init("--shared-watches")
	again.OK(t)
	wantTexts(t, again.Stderr, "--shared-watches", "since the configuration exists")
	binding(plain).Fails(t, "NotFound")

	sharing := newNewcomer(t)
	sharing.init("--shared-watches").OK(t)
	binding(sharing).OK(t)
	testbed.Check(t, bed.Cluster.SyncRBAC())
	wantTexts(t, sharing.run("gatehouse check --live").OK(t), "ok    watches     gatehouse:watcher holds the ClusterRole view")
}

func TestInitWarnsOfAnIssuerThatItCannotVerify(t *testing.T) {
	t.Parallel()
	result := newNewcomer(t).init("--oidc-issuer " + bed.Provider.Issuer)
	result.OK(t)
	wantPrinted(t, result.Stderr, "nobody can sign in through the source sso")
}

func TestInitRefusesToOverwriteWhatIsNotItsOwn(t *testing.T) {
	t.Parallel()
	n := newNewcomer(t)
	n.init("--profile veiw").Fails(t, "flags do not make a valid configuration", "veiw")
	n.init("--oidc-client-id x").Fails(t, "add --oidc-issuer")
	n.run(`cp "$ADMIN" upstream.kubeconfig`).OK(t)
	n.init("").Fails(t, "was not written by init")
	n.run(`cmp "$ADMIN" upstream.kubeconfig; rm upstream.kubeconfig; test -z "$(ls)"`).OK(t)

	n.init("").OK(t)
	n.init("--credential serviceaccount").Fails(t, "connects as the user "+n.name)
	n.init("--config second/ --tenant "+testbed.Name("other")).Fails(t, "already has an instance named "+n.name)
	n.run(`gatehouse init --kubeconfig upstream.kubeconfig`).Fails(t, "cluster administrator's")
	n.run(`gatehouse apply --kubeconfig "$ADMIN" --dry-run | grep '0 created, 0 updated, 0 deleted'`).OK(t)
}

func TestInitSaysWhatToDoWhenTheClusterSignsNoCertificates(t *testing.T) {
	t.Parallel()
	relay, err := testbed.StartRelay(bed.Cluster)
	testbed.Check(t, err)
	t.Cleanup(relay.Close)
	relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/approval") {
			_, _ = w.Write([]byte("{}"))
			return
		}
		apiserver.ServeHTTP(w, r)
	})
	admin, n := *bed.Cluster.Admin, newNewcomer(t)
	admin.Host = relay.URL
	path := filepath.Join(t.TempDir(), "admin")
	testbed.Check(t, testbed.WriteKubeconfig(path, &admin))
	n.env = append(n.env, "ADMIN="+path)
	n.init("--wait 1s").Fails(t, "--credential serviceaccount")
	n.run(`test -z "$(ls)"`).OK(t)
}

func TestInitPrintsWhenItsCertificateEndsAndWarnsOfAShortOne(t *testing.T) {
	t.Parallel()
	relay, err := testbed.StartRelay(bed.Cluster)
	testbed.Check(t, err)
	t.Cleanup(relay.Close)
	admin, n := *bed.Cluster.Admin, newNewcomer(t)
	admin.Host = relay.URL
	path := filepath.Join(t.TempDir(), "admin")
	testbed.Check(t, testbed.WriteKubeconfig(path, &admin))
	n.env = append(n.env, "ADMIN="+path)
	wantEndPrinted := func() (warnings string) {
		t.Helper()
		result := n.init("")
		output := result.OK(t)
		connection, err := clientcmd.BuildConfigFromFlags("", filepath.Join(n.dir, "upstream.kubeconfig"))
		testbed.Check(t, err)
		pair, err := tls.X509KeyPair(connection.CertData, connection.KeyData)
		testbed.Check(t, err)
		wantTexts(t, output, "expires at "+pair.Leaf.NotAfter.UTC().Format(time.RFC3339))
		return result.Stderr
	}
	if warnings := wantEndPrinted(); strings.Contains(warnings, "signed") {
		t.Errorf("a whole year draws the warning %s", warnings)
	}

	relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/certificatesigningrequests") {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(bytes.Replace(body, []byte("31536000"), []byte(" 2592000"), 1)))
		}
		apiserver.ServeHTTP(w, r)
	})
	wantTexts(t, wantEndPrinted(), "warning: the cluster signed the certificate for only 30 days", "503")
}

func TestInitAsksOnlyForScopesThatTheIssuerListsAndCheckWarnsOfOthers(t *testing.T) {
	t.Parallel()
	// Like Entra ID, it lists no scope named groups.
	issuer := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "%s/keys", "scopes_supported": ["openid", "profile", "email", "offline_access"]}`, r.Host, "https://"+r.Host)
	}))
	t.Cleanup(issuer.Close)
	n := newNewcomer(t)
	testbed.Check(t, os.WriteFile(filepath.Join(n.dir, "issuer.crt"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	n.init("--oidc-ca-file issuer.crt --oidc-issuer " + issuer.URL).OK(t)
	wantTexts(t, n.read(t, "gatehouse.yaml"), "scopes: [openid, email, offline_access]")

	const warning = "does not list the scopes groups"
	if output := n.run("gatehouse check --live").Stdout; strings.Contains(output, "scopes") {
		t.Errorf("check warns of init's own scopes:\n%s", output)
	}
	wantTexts(t, n.run("sed -i 's/email, offline/email, groups, offline/' gatehouse.yaml; gatehouse check --live").Stdout, warning)
}

func TestTheManualsChangeFromACertificateToAServiceAccount(t *testing.T) {
	t.Parallel()
	n := newNewcomer(t)
	n.init("").OK(t)
	account := n.name + "-system/proxy"
	n.run(`sed -i 's|^    user: .*|    serviceAccount: ` + account + `|' gatehouse.yaml
		gatehouse apply --kubeconfig "$ADMIN" --service-account ` + account + `
		gatehouse init --kubeconfig "$ADMIN"`).OK(t)
	n.wantOwnCredential(t, "serviceaccount")
	testbed.Check(t, bed.Cluster.SyncRBAC())
	n.run("gatehouse check --live").OK(t)
}
