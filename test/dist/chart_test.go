package dist

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// helm runs a command on the chart, with an image and the given values.
func helm(t *testing.T, values string, args ...string) testbed.Result {
	t.Helper()
	return testbed.Run(helmCommand(t, values, args...))
}

func helmCommand(t *testing.T, values string, args ...string) *exec.Cmd {
	t.Helper()
	program, err := testbed.Tool("helm")
	testbed.Check(t, err)
	cmd := exec.Command(program, append(args, filepath.Join(checkout, "deploy/helm/gatehouse"),
		"--values", temporary(t, "image.yaml", "image: {repository: gatehouse, tag: v1.2.3}"),
		"--values", temporary(t, "values.yaml", values))...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + bed.Cluster.AdminKubeconfig}
	return cmd
}

// asAdministrator runs commands in a shell that has kubectl, helm, gatehouse
// and an administrator's ~/.kube/config.
func asAdministrator(t *testing.T, dir, script string) string {
	t.Helper()
	testbed.Check(t, testbed.WriteKubeconfig(filepath.Join(dir, ".kube/config"), bed.Cluster.Admin))
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	path := []string{filepath.Dir(binary(t)), filepath.Join(checkout, ".tools/bin"), os.Getenv("PATH")}
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "PATH=" + strings.Join(path, ":")}
	return testbed.Run(cmd).OK(t)
}

// documented returns the first code block of a page that holds text.
func documented(t *testing.T, page, text string) string {
	t.Helper()
	block, err := testbed.Documented(page, text)
	testbed.Check(t, err)
	return block
}

// A release is an installation of the chart, in a namespace of its own name.
type release struct {
	t    *testing.T
	name string
	// rbacStep is the command that Helm printed.
	rbacStep string
}

func newRelease(t *testing.T, name string) *release {
	kubectl := bed.Cluster.Kubectl
	kubectl.Run("create", "namespace", name).OK(t)
	kubectl.Run("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted").OK(t)
	publishRootCA(t, name)
	return &release{t: t, name: name}
}

// publishRootCA stands in for a controller that the testbed does not run.
func publishRootCA(t *testing.T, namespace string) {
	bed.Cluster.Kubectl.Run("-n", namespace, "create", "configmap", "kube-root-ca.crt", "--from-literal=ca.crt="+string(bed.Cluster.CA.CertPEM)).OK(t)
}

func (r *release) install(values string) *appsv1.Deployment {
	notes := helm(r.t, values, "upgrade", "--install", "--namespace", r.name, r.name).OK(r.t)
	r.rbacStep = regexp.MustCompile(`kubectl .*\|\n.*gatehouse apply .*`).FindString(notes)
	deployment, err := bed.Cluster.Client.AppsV1().Deployments(r.name).Get(r.t.Context(), r.name, metav1.GetOptions{})
	testbed.Check(r.t, err)
	return deployment
}

func (r *release) applyRBAC() {
	asAdministrator(r.t, r.t.TempDir(), r.rbacStep)
	testbed.Check(r.t, bed.Cluster.SyncRBAC())
}

// admit creates a Pod from the template, which is where Pod Security judges it.
func (r *release) admit(deployment *appsv1.Deployment) *corev1.Pod {
	pods, template := bed.Cluster.Client.CoreV1().Pods(r.name), deployment.Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name = testbed.Name("gatehouse")
	looser := pod.DeepCopy()
	looser.Spec.SecurityContext.SeccompProfile = nil
	if _, err := pods.Create(r.t.Context(), looser, metav1.CreateOptions{}); err == nil || !strings.Contains(err.Error(), `PodSecurity "restricted`) {
		r.t.Fatalf("the namespace does not enforce the restricted level: %v", err)
	}
	pod, err := pods.Create(r.t.Context(), pod, metav1.CreateOptions{})
	testbed.Check(r.t, err)
	return pod
}

func valuesWithTenants(teams ...string) string {
	values := fmt.Sprintf(`
files: {issuer-ca.crt: %q}
sources:
  - {name: corp, oidc: {issuer: %q, audiences: [%s], caFile: issuer-ca.crt}}
gateway: {limits: {bodyBytes: 31457280}}
shutdown: {delaySeconds: 0}
tenants:
`, bed.CA.CertPEM, bed.Provider.Issuer, testbed.ClientID)
	for _, team := range teams {
		values += fmt.Sprintf(`
  %[1]s:
    namespaces: [%[1]s]
    members:
      - {source: corp, group: %[1]s, profile: edit, expires: 2999-01-31}
      - {source: gatehouse, group: %[1]s, profile: edit}
`, team)
	}
	return values
}

func TestChartServesWithItsServiceAccountAndTheDocumentedRBACStep(t *testing.T) {
	t.Parallel()
	r, team, later := newRelease(t, "gatehouse"), testbed.Name("team"), testbed.Name("later")
	first := r.install(valuesWithTenants(team))
	if step := documented(t, "deployment.md", "gatehouse apply --config /dev/stdin"); strings.Join(strings.Fields(step), " ") != strings.Join(strings.Fields(r.rbacStep), " ") {
		t.Errorf("the manual says\n%s\nand Helm says\n%s", step, r.rbacStep)
	}
	p := runPod(t, r.admit(first))
	// Without RBAC there is no CA either. The kubelet must not restart the pod for that.
	testbed.Check(t, p.Await(p.live))
	if err := p.ready(); err == nil || !strings.Contains(err.Error(), "503") {
		t.Errorf("readiness before the RBAC step: %v", err)
	}
	r.applyRBAC()
	testbed.Check(t, p.Await(p.ready))
	p.CAPEM = []byte(p.exec("gatehouse", "ca"))
	wantProxying(t, p.Gatehouse, bed.Provider.Token("alice", team), team)
	token := strings.TrimSpace(p.exec("gatehouse", "token", "create", "--user", "ci", "--group", later, "--ttl", "1h"))

	values := valuesWithTenants(team, later)
	if !equality.Semantic.DeepEqual(r.install(values).Spec.Template, first.Spec.Template) {
		t.Error("a new tenant replaces the pods")
	}
	r.applyRBAC()
	p.syncVolumes()
	testbed.Check(t, p.AwaitOutput("configuration reloaded"))
	wantProxying(t, p.Gatehouse, token, later)
	if equality.Semantic.DeepEqual(r.install(values+"publicURL: https://k8s.example.com\n").Spec.Template, first.Spec.Template) {
		t.Error("a key that needs a restart leaves the pods as they are")
	}

	// The same CA and token must come back from the documented backup.
	dir := t.TempDir()
	asAdministrator(t, dir, documented(t, "operations.md", "> gatehouse-state.yaml"))
	testbed.Check(t, p.Stop())
	asAdministrator(t, dir, documented(t, "operations.md", "-f gatehouse-state.yaml"))
	p.start()
	testbed.Check(t, p.Await(p.ready))
	wantProxying(t, p.Gatehouse, token, later)
}

func TestChartTurnsOnSharedWatchesWithoutReplacingPods(t *testing.T) {
	t.Parallel()
	r, team := newRelease(t, testbed.Name("gatehouse")), testbed.Name("team")
	binding := []string{"get", "clusterrolebinding", r.name + ":watcher:clusterrole:view"}
	off := r.install(valuesWithTenants(team))
	r.applyRBAC()
	bed.Cluster.Kubectl.Run(binding...).Fails(t, "NotFound")
	p := runPod(t, r.admit(off))
	testbed.Check(t, p.Await(p.ready))

	on := r.install(valuesWithTenants(team) + documented(t, "deployment.md", "sharedWatches:"))
	if !equality.Semantic.DeepEqual(on.Spec.Template, off.Spec.Template) {
		t.Error("shared watches replace the pods")
	}
	r.applyRBAC()
	bed.Cluster.Kubectl.Run(binding...).OK(t)
	p.syncVolumes()
	testbed.Check(t, p.AwaitOutput("configuration reloaded"))
	if output := p.exec("gatehouse", "check", "--live"); !strings.Contains(output, "ok    watches") {
		t.Errorf("check does not confirm shared watches:\n%s", output)
	}
}

func TestChartServesWithCertificatesFromSecrets(t *testing.T) {
	t.Parallel()
	r, team := newRelease(t, testbed.Name("gatehouse")), testbed.Name("team")
	for name, pair := range map[string]testbed.KeyPair{"serving": bed.CA.Server(), "client": bed.Cluster.CA.Client(r.name)} {
		bed.Cluster.Kubectl.Run("-n", r.name, "create", "secret", "tls", name,
			"--cert", temporary(t, "tls.crt", string(pair.CertPEM)), "--key", temporary(t, "tls.key", string(pair.KeyPEM))).OK(t)
	}
	const token = "a-static-token-that-is-long-enough-to-pass"
	bed.Cluster.Kubectl.Run("-n", r.name, "create", "secret", "generic", "static", "--from-literal=tokens.csv="+token+",ci,1\n").OK(t)
	pod := r.admit(r.install(fmt.Sprintf(`
tls: {secretName: serving}
upstream: {clientCertificate: {enabled: true, user: %[1]s, secretName: client, server: %[2]q}}
state: {namespace: %[1]s-state}
service: {type: LoadBalancer, loadBalancerSourceRanges: [192.0.2.0/24]}
secrets: [static]
sources: [{name: static, tokenFile: {path: /run/gatehouse/secrets/static/tokens.csv}}]
tenants: {%[3]s: {namespaces: [%[3]s], members: [{source: static, user: ci, profile: edit}]}}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: control-plane, operator: Exists}]
`, r.name, bed.Cluster.APIServer.URL, team)))
	r.applyRBAC()
	p := runPod(t, pod)
	testbed.Check(t, p.Await(p.ready))
	wantProxying(t, p.Gatehouse, token, team)
	if _, err := os.Stat(filepath.Join(p.root, "var/run/secrets")); err == nil {
		t.Error("the pod also holds a ServiceAccount token")
	}
	bed.Cluster.Kubectl.Run("-n", r.name+"-state", "get", "role", r.name+":state").OK(t)

	// Prometheus verifies the admin listener.
	metrics := p.Request(t, "", http.MethodGet, "/metrics", "")
	metrics.URL.Host = p.AdminAddr
	p.Do(t, metrics).Want(t, 200, `certificate="upstream"`)
}
