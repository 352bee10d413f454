package main

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	clientauth "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// Nothing that is kept here is ever changed: a new format gets a new directory.
const fixtures = "testdata/compatibility"

func TestWhatReleasesStoredStillWorks(t *testing.T) {
	kept := authtest.Must(filepath.Glob(fixtures + "/stored/*"))
	if len(kept) == 0 {
		t.Fatal("no fixture is kept")
	}
	for _, dir := range kept {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			useFixture(t, dir)
		})
	}
}

// GATEHOUSE_KEEP_FIXTURE=NAME keeps what this test writes, for the one above.
func TestWhatThisVersionStoresWorks(t *testing.T) {
	t.Parallel()
	dir := writeFixture(t)
	useFixture(t, dir)
	if name := os.Getenv("GATEHOUSE_KEEP_FIXTURE"); name != "" && !t.Failed() {
		check(t, os.CopyFS(filepath.Join(fixtures, "stored", name), os.DirFS(dir))) // it overwrites nothing
	}
}

// useFixture serves from a copy of dir while the issuer is unreachable.
func useFixture(t *testing.T, dir string) {
	in := newInstallation(t)
	check(t, os.CopyFS(in.dir, os.DirFS(dir)))
	in.compareSecrets()
	// Clients trust the CA that their own files hold, so a new one would fail.
	check(t, os.Remove(in.path("state/ca.crt")))
	in.serve()

	person := &rest.Config{Host: fixtureServer}
	person.CAData, person.BearerToken = in.runPlugin("home/.kube/config")
	in.wantCaller(person, `"source":"legacy","user":"carol"`)

	var tokens map[string]string
	check(t, json.Unmarshal([]byte(in.read("tokens.json")), &tokens))
	for name, want := range map[string]string{
		"created": `"user":"ci","groups":["robots"]`, "issued": `"source":"corp","user":"alice"`,
		"revoked": "gatehouse:leaked has been revoked", "revokedUser": "corp:bob has been revoked",
	} {
		person.BearerToken = tokens[name]
		in.wantCaller(person, want)
	}
	person.BearerToken = tokens["spent"]
	authtest.Contains(t, in.call(person, http.MethodPost, protocol.EnrollPath), "already been used")
	person.BearerToken = tokens["join"]
	authtest.Contains(t, in.call(person, http.MethodPost, protocol.EnrollPath), `"user":"waiting"`)

	for _, agent := range []string{"agent", "bearer-agent"} {
		want := `"source":"gatehouse","user":"` + agent + `"`
		in.wantCaller(authtest.Must(kubeconfig.RESTConfig(in.path(agent+"/kubeconfig"))), want)
		in.run("enroll " + fixtureServer + " --dir " + agent)
		in.wantCaller(authtest.Must(kubeconfig.RESTConfig(in.path(agent+"/kubeconfig"))), want)
	}
	authtest.Contains(t, in.run("token list"), "ci", "waiting", "bearer-agent")
	authtest.Contains(t, in.run("revoke --list"), "bob", "left", "leaked")
}

// compareSecrets requires that the Secrets read as the directory does.
func (in *installation) compareSecrets() {
	var secrets corev1.SecretList
	check(in, json.Unmarshal([]byte(in.read("secrets.json")), &secrets))
	server := servertest.NewAPIServer(in, "state")
	server.AddSecrets(secrets.Items...)
	namespace := namespaceStore(server)
	records := authtest.Must(authtest.Must(state.OpenDir(in.path("state"))).List(in.Context(), ""))
	if len(records) == 0 || len(records) != len(secrets.Items) {
		in.Errorf("%d records were read from the directory, of %d", len(records), len(secrets.Items))
	}
	for key, want := range records {
		prefix, _, _ := strings.Cut(key, "/")
		listed := authtest.Must(namespace.List(in.Context(), prefix+"/"))
		if got, err := namespace.Get(in.Context(), key); err != nil || !bytes.Equal(got, want) || !bytes.Equal(listed[key], want) {
			in.Errorf("the Secret of %s does not read as its file does: %v", key, err)
		}
	}
}

// runPlugin runs a kubeconfig's exec plugin as kubectl does, without a terminal.
func (in *installation) runPlugin(name string) (roots []byte, token string) {
	file := authtest.Must(kubeconfig.Load(in.path(name)))
	context := file.Contexts[file.CurrentContext]
	cluster, plugin := file.Clusters[context.Cluster], file.AuthInfos[context.AuthInfo].Exec
	var credential clientauth.ExecCredential
	credential.APIVersion, credential.Kind = plugin.APIVersion, "ExecCredential"
	credential.Spec.Cluster = &clientauth.Cluster{Server: cluster.Server, CertificateAuthorityData: cluster.CertificateAuthorityData}
	cmd := in.command(plugin.Args...)
	cmd.Env = append(cmd.Env, "KUBERNETES_EXEC_INFO="+string(authtest.Must(json.Marshal(credential))))
	check(in, json.Unmarshal([]byte(in.output(cmd)), &credential))
	return cluster.CertificateAuthorityData, credential.Status.Token
}

func (in *installation) wantCaller(as *rest.Config, want string) {
	in.Helper()
	authtest.Contains(in, in.call(as, http.MethodGet, protocol.WhoAmIPath), want)
}

func (in *installation) call(as *rest.Config, method, path string) string {
	as = rest.CopyConfig(as)
	as.Proxy = http.ProxyURL(authtest.Must(url.Parse(in.proxy.URL)))
	request := authtest.Must(http.NewRequest(method, as.Host+path, strings.NewReader("{}")))
	request.Close = true
	response, err := authtest.Must(rest.HTTPClientFor(as)).Do(request)
	check(in, err)
	defer response.Body.Close()
	return string(authtest.Must(io.ReadAll(response.Body)))
}

func TestKeptConfigurationsLoadAndUseEveryKey(t *testing.T) {
	used := map[string]bool{}
	for _, path := range authtest.Must(filepath.Glob(fixtures + "/config/*/gatehouse.yaml")) {
		if _, err := config.Load(path); err != nil {
			t.Error(err)
		}
		for text := range strings.SplitSeq(string(authtest.Must(os.ReadFile(path))), "\n---\n") {
			var document map[string]any
			check(t, yaml.Unmarshal([]byte(text), &document))
			kind, _ := document["kind"].(string)
			noteKeys(used, kind, document)
		}
	}
	for _, key := range servertest.Keys() {
		if !used[key] {
			t.Errorf("no kept configuration uses %s; add one under %s/config", key, fixtures)
		}
	}
}

func noteKeys(used map[string]bool, path string, value any) {
	used[strings.Replace(path, ".spec.", ".", 1)] = true
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			noteKeys(used, path, item)
		}
	case map[string]any:
		for key, item := range value {
			if named, ok := item.(map[string]any); ok && key == "params" {
				item = slices.Collect(maps.Values(named)) // its keys are the writer's own names
			}
			noteKeys(used, path+"."+key, item)
		}
	}
}
