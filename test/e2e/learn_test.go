package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

const learnedChart = `apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}-settings"}
data: {version: "{{ .Values.version }}"}
---
apiVersion: v1
kind: Service
metadata: {name: "{{ .Release.Name }}", labels: {version: "{{ .Values.version }}"}}
spec: {selector: {app: "{{ .Release.Name }}"}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ .Release.Name }}"}
spec:
  selector: {matchLabels: {app: "{{ .Release.Name }}"}}
  template:
    metadata: {labels: {app: "{{ .Release.Name }}"}}
    spec: {containers: [{name: app, image: "app:{{ .Values.version }}"}]}
`

// agentKeeper follows the manual's page on confining an agent. The cluster is
// shared, so its team-a has another name.
type agentKeeper struct {
	newcomer
	t     *testing.T
	serve *testbed.Process
}

func newAgentKeeper(t *testing.T) *agentKeeper {
	t.Helper()
	k := &agentKeeper{newcomer: newNewcomer(t), t: t}
	helm, err := testbed.Tool("helm")
	testbed.Check(t, err)
	home := strings.TrimPrefix(k.env[0], "HOME=")
	testbed.Check(t, os.Symlink(helm, filepath.Join(home, "helm")))
	testbed.Check(t, os.MkdirAll(filepath.Join(k.dir, "chart", "templates"), 0o700))
	k.write("chart/Chart.yaml", "{apiVersion: v2, name: app, version: 1.0.0}")
	k.write("chart/values.yaml", "{version: 1}")
	k.write("chart/templates/app.yaml", learnedChart)

	k.init("").OK(t)
	k.serve = testbed.Background(t, k.shell("exec gatehouse serve"))
	testbed.Check(t, k.serve.AwaitOutput(`"ready"`))
	return k
}

func (k *agentKeeper) write(name, content string) {
	k.t.Helper()
	testbed.Check(k.t, testbed.WriteFile(filepath.Join(k.dir, name), []byte(content)))
}

// block returns the page's first block of code that has the text.
func (k *agentKeeper) block(text string) string {
	k.t.Helper()
	block, err := testbed.Documented("confining-an-agent.md", text)
	testbed.Check(k.t, err)
	return strings.ReplaceAll(block, "team-a", k.name)
}

// await repeats a command until it succeeds, or until it fails with the text.
func (k *agentKeeper) await(command, failure string) {
	k.t.Helper()
	testbed.Check(k.t, bed.Cluster.SyncRBAC())
	testbed.Eventually(k.t, func() error {
		step := tutorialStep{text: command}
		if failure != "" {
			step.output = "Error ..." + failure + "...\n"
		}
		return step.compare(k.run(command))
	})
}

// learn repeats a command until the log has caught up and the rules are the page's.
func (k *agentKeeper) learn(command string) {
	k.t.Helper()
	step := tutorialStep{text: command, output: "...\n" + k.block("  rules:")}
	testbed.Eventually(k.t, func() error {
		result := k.run(command + "\ncat profile.yaml")
		result.Stderr = ""
		return step.compare(result)
	})
}

func TestHelmWorksUnderTheProfileLearnedFromIt(t *testing.T) {
	t.Parallel()
	k := newAgentKeeper(t)
	helmRun, learn := k.block("helm install"), k.block("profile learn")
	kubectl, helm := "kubectl --kubeconfig deployer.kubeconfig ", "helm --kubeconfig deployer.kubeconfig "
	asAdmin := ` --kubeconfig "$ADMIN" --namespace ` + k.name
	k.run("helm install billing ./chart" + asAdmin + "\nkubectl create secret generic database --from-literal password=x" + asAdmin).OK(t)

	t.Log("step 1")
	configuration := k.read(t, "gatehouse.yaml")
	k.write("gatehouse.yaml", configuration+k.block("cluster-admin"))
	k.run(k.block("token create")).OK(t)
	k.await(kubectl+"auth can-i get secrets", "")
	k.run(helmRun).OK(t)

	t.Log("the apiserver's own log of a direct run gives the same rules")
	direct := testbed.Name("helm")
	credential := bed.Cluster.Config(bed.Cluster.CA.Client(direct, "system:masters"))
	testbed.Check(t, testbed.WriteKubeconfig(filepath.Join(k.dir, "direct.kubeconfig"), credential))
	k.run("export HELM_NAMESPACE=" + k.name + "\n" + strings.ReplaceAll(helmRun, "deployer.kubeconfig", "direct.kubeconfig")).OK(t)
	k.learn(strings.NewReplacer("audit.log", bed.Cluster.APIServer.AuditLog(), "gatehouse:deployer", direct).Replace(learn))

	t.Log("steps 2 and 3")
	k.learn(learn)
	k.write("gatehouse.yaml", configuration+k.block("profile: helm-release"))
	k.run(k.block("cat profile.yaml")).OK(t)
	k.await(kubectl+"get nodes", "cannot list nodes")
	k.run(helmRun).OK(t)

	t.Log("later runs have higher revisions, and drop old ones")
	k.run(helm + "install checkout ./chart\n" + "for v in 2 3 4; do " + helm + "upgrade checkout ./chart --history-max 2 --set version=$v; done").OK(t)
	stored := k.run("kubectl get secrets -l name=checkout -o name" + asAdmin).OK(t)
	if want := "secret/sh.helm.release.v1.checkout.v3\nsecret/sh.helm.release.v1.checkout.v4"; strings.TrimSpace(stored) != want {
		t.Errorf("the release's records are:\n%s", stored)
	}

	t.Log("a neighbour's objects")
	if releases := k.run(helm + "list --short --all-namespaces").OK(t); strings.TrimSpace(releases) != "checkout" {
		t.Errorf("the agent sees the releases %q", releases)
	}
	k.run(helm+"uninstall billing").Fails(t, "not found")
	k.run(helm+"install another ./chart").Fails(t, "cannot get")
	k.run(kubectl+"get secret database").Fails(t, "not found")
	k.run(kubectl+"get secret sh.helm.release.v1.billing.v1").Fails(t, "not found")
	k.run(kubectl+"get configmap billing-settings").Fails(t, "cannot get configmaps")
	k.run(kubectl+"delete deployment billing").Fails(t, "cannot delete deployments.apps")
	k.run(kubectl+"get service checkout --namespace default").Fails(t, "cannot get services")
	k.run("helm status billing" + asAdmin + "\nkubectl get secret/database deployment/billing" + asAdmin).OK(t)

	t.Log("with other params, the profile is the neighbour's")
	neighbour := strings.ReplaceAll(k.block("profile: helm-release"), "checkout", "billing")
	k.write("gatehouse.yaml", configuration+neighbour+k.read(t, "profile.yaml"))
	k.run(`gatehouse apply --kubeconfig "$ADMIN"`).OK(t)
	k.await(kubectl+"get configmap billing-settings", "")
	k.run(helm + "upgrade billing ./chart --set version=2").OK(t)
	k.run(helm+"uninstall checkout").Fails(t, "not found")
}
