package dist

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"gatehouse.dev/gatehouse/test/testbed"
)

// A member is the testbed's cluster, joined to itself by the manual's commands.
type member struct {
	*testing.T
	gate *testbed.Gatehouse
	// root stands for the root of both containers' file systems.
	root string
}

const memberNamespace = "karmada-system"

func TestKarmadaMemberJoinsByTheManual(t *testing.T) {
	_, err := testbed.Tool("helm")
	testbed.Check(t, err)
	m := &member{T: t, root: t.TempDir()}
	m.gate = bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: documented(t, "karmada.md", "profile: karmada-agent")})
	m.gate.Options.Spec = fmt.Sprintf("{tls: null, rbac: {instance: %[1]s, user: %[1]s}}", m.gate.Options.Instance)
	testbed.Check(t, m.gate.WriteConfig())
	testbed.Check(t, testbed.WriteKubeconfig(m.gate.Path("karmada-admin.kubeconfig"), bed.Cluster.Admin))
	testbed.Check(t, os.Symlink(filepath.Join(checkout, "deploy"), m.gate.Path("deploy")))

	m.join()
	testbed.Check(t, m.gate.Start())
	if missing := m.mount(m.pod("agent")); missing == "" {
		t.Error("the agent's pod would start before the cluster has enrolled")
	}
	first := m.enroll()
	m.wantAgentsAccess()

	// An upgrade leaves the credential alone, and the spent token does no harm.
	m.run(documented(t, "karmada.md", "helm upgrade"))
	m.wantAgentsAccess()
	testbed.Check(t, first.Stop())
	testbed.Check(t, m.enroll().Stop())

	m.rotateServingCA()

	before := m.pod("enroll").Annotations["gatehouse.dev/invitation"]
	m.join()
	if m.pod("enroll").Annotations["gatehouse.dev/invitation"] == before {
		t.Error("a new invitation would not restart enroll")
	}
	m.enroll()
	m.wantAgentsAccess()

	m.run(documented(t, "karmada.md", "helm uninstall"))
	bed.Cluster.Kubectl.Run("-n", memberNamespace, "get", "secret", "karmada-kubeconfig").Fails(t, "NotFound")
	testbed.Eventually(t, func() error {
		if err := m.readOwnNamespace(); err == nil || !strings.Contains(err.Error(), "revoked") {
			return fmt.Errorf("the removed member's request gave: %w", err)
		}
		return nil
	})
}

// rotateServingCA wants the agent, which reads its CA once, restarted before it counts as having followed.
func (m *member) rotateServingCA() {
	trusted := func() string { return m.pod("agent").Annotations["gatehouse.dev/server-ca"] }
	pin := func() string { return strings.TrimSpace(m.gate.Run("ca", "--pin").OK(m)) }
	isBehind := func() bool {
		return strings.Contains(m.gate.Run("rotate", "serving-ca", "--status").OK(m), "gatehouse:member-1")
	}
	allowPatchOf := func(name string) {
		patch := `-p=[{"op": "replace", "path": "/rules/1/resourceNames/0", "value": "` + name + `"}]`
		bed.Cluster.Kubectl.Run("-n", memberNamespace, "patch", "role", "karmada-enroll", "--type=json", patch).OK(m)
		testbed.Check(m, bed.Cluster.SyncRBAC())
	}
	enrollUntil := func(output string) {
		process := m.enroll()
		testbed.Check(m, process.AwaitOutput(output))
		testbed.Check(m, process.Stop())
	}
	if trusted() != "" {
		m.Error("the agent was restarted without a rotation")
	}
	oldPin := pin()
	m.gate.Run("rotate", "serving-ca").OK(m)

	allowPatchOf("another")
	enrollUntil("grant patch on that Deployment")
	enrollUntil("grant patch on that Deployment") // now with both CAs from its start
	if !isBehind() {
		m.Error("the member counts as having followed, though its agent was not restarted")
	}
	allowPatchOf("karmada-agent")
	process := m.enroll()
	testbed.Eventually(m, func() error {
		if isBehind() {
			return errors.New("the member has not followed")
		}
		return nil
	})
	testbed.Check(m, process.Stop())
	if got := trusted(); got != pin()+","+oldPin {
		m.Errorf("the agent was restarted for %q", got)
	}
	m.mount(m.pod("agent"))
	m.gate.Run("rotate", "serving-ca", "--finish").OK(m)
	testbed.Check(m, m.readOwnNamespace())

	enrollUntil("followed a rotation")
	if got := trusted(); got != pin() {
		m.Errorf("after the overlap the agent was restarted for %q", got)
	}
}

func (m *member) run(script string) {
	asAdministrator(m.T, m.gate.Dir, "IMAGE=gatehouse:test\n"+script)
}

func (m *member) join() {
	m.run(documented(m.T, "karmada.md", "gatehouse invite") + documented(m.T, "karmada.md", "helm upgrade"))
	bed.Cluster.Kubectl.Run("label", "namespace", memberNamespace, "pod-security.kubernetes.io/enforce=restricted", "--overwrite").OK(m)
	testbed.Check(m, bed.Cluster.SyncRBAC())
}

// pod returns a component's Pod, once Pod Security has admitted it.
func (m *member) pod(component string) *corev1.Pod {
	deployment, err := bed.Cluster.Client.AppsV1().Deployments(memberNamespace).Get(m.Context(), "karmada-"+component, metav1.GetOptions{})
	testbed.Check(m, err)
	pod := &corev1.Pod{ObjectMeta: deployment.Spec.Template.ObjectMeta, Spec: deployment.Spec.Template.Spec}
	pod.Name = component
	_, err = bed.Cluster.Client.CoreV1().Pods(memberNamespace).Create(m.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	testbed.Check(m, err)
	return pod
}

// mount writes the pod's one volume, or returns the key that the kubelet would wait for.
func (m *member) mount(pod *corev1.Pod) (missing string) {
	volume, dir := pod.Spec.Volumes[0].Secret, filepath.Join(m.root, pod.Spec.Containers[0].VolumeMounts[0].MountPath)
	secret, err := bed.Cluster.Client.CoreV1().Secrets(memberNamespace).Get(m.Context(), volume.SecretName, metav1.GetOptions{})
	testbed.Check(m, err)
	items := volume.Items
	if items == nil {
		for key := range secret.Data {
			items = append(items, corev1.KeyToPath{Key: key, Path: key})
		}
	}
	for _, item := range items {
		if secret.Data[item.Key] == nil {
			return item.Key
		}
		testbed.Check(m, testbed.WriteFile(filepath.Join(dir, item.Path), secret.Data[item.Key]))
	}
	return ""
}

// enroll runs the chart's command as its ServiceAccount, with its paths below root.
func (m *member) enroll() *testbed.Process {
	pod := m.pod("enroll")
	m.mount(pod)
	var args []string
	for _, arg := range pod.Spec.Containers[0].Command[1:] {
		args = append(args, strings.Replace(arg, "=/", "="+m.root+"/", 1))
	}
	process := testbed.Background(m, bed.InPod(m, exec.Command(binary(m.T), args...), memberNamespace, pod.Spec.ServiceAccountName))
	testbed.Check(m, process.AwaitOutput("msg=enrolled"))
	return process
}

func (m *member) wantAgentsAccess() {
	m.Helper()
	pod := m.pod("agent")
	if missing := m.mount(pod); missing != "" {
		m.Fatalf("the agent's Secret lacks %s", missing)
	}
	want := []string{"/bin/karmada-agent", "--karmada-kubeconfig=/etc/gatehouse/kubeconfig", "--cluster-name=member-1", "--cluster-api-endpoint=https://member-1.example.com:6443"}
	if got := pod.Spec.Containers[0].Command; !slices.Equal(got, want) {
		m.Errorf("the agent runs as %q", got)
	}
	testbed.Check(m, m.readOwnNamespace())
}

// readOwnNamespace is one of the agent's first calls.
func (m *member) readOwnNamespace() error {
	config, err := testbed.LoadAsKarmada(filepath.Join(m.root, "etc/gatehouse/kubeconfig"))
	testbed.Check(m, err)
	client, err := kubernetes.NewForConfig(config)
	testbed.Check(m, err)
	_, err = client.CoreV1().Namespaces().Get(m.Context(), "karmada-cluster", metav1.GetOptions{})
	return err
}

func TestKarmadaMemberChartNamesWhatIsMissing(t *testing.T) {
	program, err := testbed.Tool("helm")
	testbed.Check(t, err)
	render := func(more ...string) testbed.Result {
		const complete = "cluster.name=one,gatehouse.url=https://gate.example,gatehouse.joinToken=x,enroll.image=gatehouse:test"
		cmd := exec.Command(program, "template", filepath.Join(checkout, "deploy/helm/karmada-member"), "--set", strings.Join(append([]string{complete}, more...), ","))
		cmd.Env = []string{"HOME=" + t.TempDir()}
		return testbed.Run(cmd)
	}
	for value, want := range map[string]string{
		"cluster.name=": "cluster.name", "gatehouse.url=": "gatehouse.url", "gatehouse.joinToken=": "gatehouse invite", "enroll.image=": "enroll.image",
		"cluster.name=One": "does not match pattern", "gatehouse.caPim=x": "caPim",
		"gatehouse.caCertificate=x,gatehouse.caPin=sha256:" + strings.Repeat("0", 64): "not both",
	} {
		render(value).Fails(t, want)
	}
	behindGateway := render("gatehouse.bearer=true", "gatehouse.caCertificate=x").OK(t)
	for _, want := range []string{"- --bearer", "- --ca-file=/run/gatehouse/ca.crt", "ca.crt: eA==", "{key: token, path: token}"} {
		if !strings.Contains(behindGateway, want) {
			t.Errorf("the chart lacks %q:\n%s", want, behindGateway)
		}
	}
}
