package dist

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// A runningPod does a kubelet's part for a Pod that the apiserver has admitted.
// The container sees a read-only root with the binary and its volumes, and has
// a network of its own, so it can listen where the chart says. HAProxy carries
// its ports, the apiserver and the issuer across, over Unix sockets.
type runningPod struct {
	*testbed.Gatehouse
	t    *testing.T
	pod  *corev1.Pod
	dir  string
	root string
	// ports holds the loopback address for each of the container's port names.
	ports map[string]string
}

// runPod also carries the addresses of any workload clusters across.
func runPod(t *testing.T, pod *corev1.Pod, clusters ...string) *runningPod {
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{})
	p := &runningPod{Gatehouse: g, t: t, pod: pod, dir: t.TempDir(), ports: map[string]string{"https": g.Addr, "admin": g.AdminAddr}}
	p.root = filepath.Join(p.dir, "root")
	run(t, "install", "-D", binary(t), filepath.Join(p.root, "usr/bin/gatehouse"))
	p.syncVolumes()

	const defaults = "global\n maxconn 100\ndefaults\n timeout connect 1m\n timeout client 5m\n timeout server 5m\n"
	const relay = "listen %s\n bind %s\n server s %s\n"
	inside, outside := defaults, defaults
	for _, port := range pod.Spec.Containers[0].Ports {
		outside += fmt.Sprintf(relay, port.Name, p.ports[port.Name], "unix@"+port.Name)
		inside += fmt.Sprintf(relay, port.Name, "unix@"+port.Name, fmt.Sprint("127.0.0.1:", port.ContainerPort))
	}
	for i, addr := range append(clusters, bed.Cluster.APIServer.Addr, strings.TrimPrefix(bed.Provider.Issuer, "https://")) {
		name := fmt.Sprint("out", i)
		inside += fmt.Sprintf(relay, name, addr, "unix@"+name)
		outside += fmt.Sprintf(relay, name, "unix@"+name, addr)
	}
	testbed.Check(t, testbed.WriteFile(filepath.Join(p.dir, "inside.cfg"), []byte(inside)))
	haproxy := exec.Command(testbed.Need(t, "haproxy", "haproxy"), "-db", "-f", temporary(t, "outside.cfg", outside))
	haproxy.Dir = p.dir
	testbed.Background(t, haproxy)
	p.start()
	return p
}

// start runs the container's command. After Stop it is a container's restart.
func (p *runningPod) start() {
	const sandbox = `"$1" link set lo up && { setpriv --pdeathsig KILL "$2" -db -f inside.cfg & } && shift 2 &&
		mount -n --bind root root && mount -n -o remount,bind,ro root && exec "$@"`
	container := p.pod.Spec.Containers[0]
	cmd := exec.Command(testbed.Need(p.t, "unshare", "util-linux"), slices.Concat(
		[]string{"--user", "--map-root-user", "--mount", "--net", "sh", "-c", sandbox, "sh"},
		[]string{testbed.Need(p.t, "ip", "iproute2"), testbed.Need(p.t, "haproxy", "haproxy")},
		p.inContainer(slices.Concat(container.Command, container.Args)))...)
	cmd.Dir = p.dir
	p.Process = testbed.Background(p.t, cmd)
}

func (p *runningPod) inContainer(command []string) []string {
	host, port, _ := net.SplitHostPort(bed.Cluster.APIServer.Addr)
	return append([]string{
		"env", "-i", "PATH=/usr/bin", "KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port,
		"unshare", fmt.Sprint("--map-user=", *p.pod.Spec.SecurityContext.RunAsUser), "--root", p.root, "--wd", p.pod.Spec.Containers[0].WorkingDir,
	}, command...)
}

// exec is kubectl exec.
func (p *runningPod) exec(command ...string) string {
	p.t.Helper()
	args := p.inContainer(command)
	return testbed.Run(exec.Command(args[0], args[1:]...)).OK(p.t)
}

// probe asks as the kubelet does, which verifies no certificate.
func (p *runningPod) probe(probe *corev1.Probe) error {
	get := probe.HTTPGet
	client := http.Client{Timeout: testbed.Patience, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true,
	}}
	resp, err := client.Get(strings.ToLower(string(get.Scheme)) + "://" + p.ports[get.Port.StrVal] + get.Path)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", resp.Status, body)
	}
	return nil
}

func (p *runningPod) live() error  { return p.probe(p.pod.Spec.Containers[0].LivenessProbe) }
func (p *runningPod) ready() error { return p.probe(p.pod.Spec.Containers[0].ReadinessProbe) }

// syncVolumes writes each volume anew, and swaps it in through ..data.
func (p *runningPod) syncVolumes() {
	for _, mount := range p.pod.Spec.Containers[0].VolumeMounts {
		volume := p.pod.Spec.Volumes[slices.IndexFunc(p.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name })]
		dir, generation := filepath.Join(p.root, mount.MountPath), testbed.Name("..generation")
		for name, content := range p.filesOf(volume) {
			testbed.Check(p.t, testbed.WriteFile(filepath.Join(dir, generation, name), []byte(content)))
			if err := os.Symlink(filepath.Join("..data", name), filepath.Join(dir, name)); !os.IsExist(err) {
				testbed.Check(p.t, err)
			}
		}
		testbed.Check(p.t, os.Symlink(generation, filepath.Join(dir, "..data_tmp")))
		testbed.Check(p.t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
}

func (p *runningPod) filesOf(volume corev1.Volume) map[string]string {
	var sources []corev1.VolumeProjection
	switch {
	case volume.ConfigMap != nil:
		sources = []corev1.VolumeProjection{{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: volume.ConfigMap.LocalObjectReference}}}
	case volume.Secret != nil:
		sources = []corev1.VolumeProjection{{Secret: &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: volume.Secret.SecretName}}}}
	default:
		sources = volume.Projected.Sources
	}
	core, namespace, files := bed.Cluster.Client.CoreV1(), p.pod.Namespace, map[string]string{}
	for _, source := range sources {
		switch {
		case source.ConfigMap != nil:
			configMap, err := core.ConfigMaps(namespace).Get(p.t.Context(), source.ConfigMap.Name, metav1.GetOptions{})
			testbed.Check(p.t, err)
			for _, item := range source.ConfigMap.Items {
				files[item.Path] = configMap.Data[item.Key]
			}
			if len(source.ConfigMap.Items) == 0 {
				files = configMap.Data
			}
		case source.Secret != nil:
			secret, err := core.Secrets(namespace).Get(p.t.Context(), source.Secret.Name, metav1.GetOptions{})
			testbed.Check(p.t, err)
			for key, value := range secret.Data {
				files[key] = string(value)
			}
		case source.ServiceAccountToken != nil:
			files[source.ServiceAccountToken.Path] = strings.TrimSpace(bed.Cluster.Kubectl.Run("-n", namespace, "create", "token",
				p.pod.Spec.ServiceAccountName, "--bound-object-kind=Pod", "--bound-object-name="+p.pod.Name).OK(p.t))
		case source.DownwardAPI != nil:
			files["namespace"] = namespace
		}
	}
	return files
}
