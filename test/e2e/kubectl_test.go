package e2e

import (
	"compress/gzip"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestKubectlWorksInItsNamespaceAndIsRefusedInAnother(t *testing.T) {
	t.Parallel()
	other := testbed.Name("other")
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{Documents: testbed.Tenant(other, "edit", other)})
	kubectl := team.Kubectl(t, team.token)
	prints := func(result testbed.Result, text string) {
		t.Helper()
		if out := result.OK(t) + result.Stderr; !strings.Contains(out, text) {
			t.Errorf("%s did not print %q:\n%s", result.Command, text, out)
		}
	}
	settings := func(value string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: %s}, data: {key: %s}}", team.name, value)
	}

	prints(kubectl.Run("version"), "Server Version")
	prints(kubectl.Run("api-versions"), "apps/v1")
	prints(kubectl.Run("explain", "configmap.data"), "configuration data")
	prints(kubectl.Run("auth", "whoami"), "corp:alice")

	watch := testbed.Background(t, kubectl.Command("-n", team.name, "get", "configmaps", "--watch", "-o=custom-columns=VALUE:data.key"))
	prints(kubectl.Input("---\n"+settings("first"), "apply", "-f", "-"), "created")
	testbed.Check(t, watch.AwaitOutput("first"))
	prints(kubectl.Input("---\n"+settings("second"), "apply", "-f", "-"), "configured")
	testbed.Check(t, watch.AwaitOutput("second"))
	prints(kubectl.Input("---\n"+settings("third"), "apply", "--server-side", "-f", "-"), "serverside-applied")
	testbed.Check(t, watch.AwaitOutput("third"))
	prints(kubectl.Input("---\n"+settings("fourth}, surplus: {a: b"), "replace", "--validate=warn", "-f", "-"), `Warning: unknown field "surplus"`)
	prints(kubectl.Run("-n", team.name, "delete", "configmap", "settings"), "deleted")

	kubectl.Run("-n", other, "get", "secrets").Fails(t, "Forbidden", "corp", "alice", "list", "secrets", other)
	kubectl.Run("-n", other, "create", "configmap", "x").Fails(t, "alice", "create", "configmaps", other)
	team.wantNothingUpstream(t, other)
}

func TestKubectlStreamsOverBothProtocols(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
			pod, kubectl := bed.Pod(t, team.name), team.Kubectl(t, team.token)
			if protocol != "websocket" {
				kubectl = kubectl.SPDY()
			}
			t.Run("exec", func(t *testing.T) { checkKubectlExec(t, kubectl, pod) })
			t.Run("attach", func(t *testing.T) { checkKubectlAttach(t, kubectl, pod) })
			t.Run("cp", func(t *testing.T) { checkKubectlCopy(t, kubectl, pod) })
			t.Run("port-forward", func(t *testing.T) { checkKubectlPortForward(t, kubectl, pod) })

			// kubectl would hide a broken WebSocket by falling back.
			for _, r := range team.upstream(pod.Name + "/") {
				if r.Header.Get("Upgrade") != protocol || r.Proto != "HTTP/1.1" {
					t.Errorf("%s went upstream over %s as %q", r.URL, r.Proto, r.Header.Get("Upgrade"))
				}
			}
			if got := team.lastUpstream(t, "clusterroles").Proto; got != "HTTP/2.0" {
				t.Errorf("ordinary requests use %s, so the upstream offered no HTTP/2", got)
			}
		})
	}
}

func checkKubectlExec(t *testing.T, kubectl testbed.Kubectl, pod *testbed.Pod) {
	if got := kubectl.Input("both ways", "-n", pod.Namespace, "exec", "-i", pod.Name, "--", "tr", "a-z", "A-Z").OK(t); got != "BOTH WAYS" {
		t.Errorf("exec with input printed %q", got)
	}
	// Repeated arguments and the query's own separators must survive.
	got := kubectl.Run("-n", pod.Namespace, "exec", pod.Name, "--", "sh", "-c", `echo "$@"; echo oops >&2; exit 3`, "-", "a&b=c;%2F", "a&b=c;%2F")
	if got.Code != 3 || got.Stdout != "a&b=c;%2F a&b=c;%2F\n" || !strings.Contains(got.Stderr, "oops") {
		t.Errorf("exec without input gave %+v", got)
	}
}

func checkKubectlAttach(t *testing.T, kubectl testbed.Kubectl, pod *testbed.Pod) {
	if got := kubectl.Input("echoed\n", "-n", pod.Namespace, "attach", "-qi", pod.Name).OK(t); got != "echoed\n" {
		t.Errorf("attach printed %q", got)
	}
}

func checkKubectlCopy(t *testing.T, kubectl testbed.Kubectl, pod *testbed.Pod) {
	dir, content := t.TempDir(), strings.Repeat(rand.Text(), 10_000)
	testbed.Check(t, testbed.WriteFile(filepath.Join(dir, "sent"), []byte(content)))
	kubectl.Run("-n", pod.Namespace, "cp", filepath.Join(dir, "sent"), pod.Name+":copy").OK(t)
	kubectl.Run("-n", pod.Namespace, "cp", pod.Name+":copy", filepath.Join(dir, "returned")).OK(t)
	if got, err := os.ReadFile(filepath.Join(dir, "returned")); string(got) != content {
		t.Errorf("%d of %d bytes came back: %v", len(got), len(content), err)
	}
}

func checkKubectlPortForward(t *testing.T, kubectl testbed.Kubectl, pod *testbed.Pod) {
	forward := testbed.Background(t, kubectl.Command("-n", pod.Namespace, "port-forward", "--address=127.0.0.1", pod.Name, fmt.Sprint(":", testbed.EchoPort)))
	testbed.Check(t, forward.AwaitOutput("->"))
	conn, err := net.Dial("tcp", regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(forward.Output()))
	testbed.Check(t, err)
	defer conn.Close()
	testbed.Check(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	for _, message := range []string{"ping", "pong"} {
		fmt.Fprint(conn, message)
		echo := make([]byte, len(message))
		_, err := io.ReadFull(conn, echo)
		if string(echo) != message {
			t.Fatalf("sent %q and read %q: %v", message, echo, err)
		}
	}
}

func TestKubectlFollowsLogsLineByLine(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "view", testbed.GatehouseOptions{})
	pod := bed.Pod(t, team.name)
	logs := testbed.Background(t, team.Kubectl(t, team.token).Command("-n", team.name, "logs", "-f", pod.Name))
	for _, line := range []string{"line one", "line two", "line three"} {
		pod.Print(line)
		testbed.Check(t, logs.AwaitOutput(line))
	}
	logs.Kill()
	testbed.Eventually(t, func() error {
		if n := pod.Streams(); n > 0 {
			return fmt.Errorf("%d streams outlive their caller", n)
		}
		return nil
	})
}

func TestProtobufAndGzipPassThrough(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	config := team.Config(team.token)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	client := kubernetes.NewForConfigOrDie(config).CoreV1()

	// The apiserver compresses answers above 128 KiB.
	value := strings.Repeat("x", 200<<10)
	created, err := client.ConfigMaps(team.name).Create(t.Context(),
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "large"}, Data: map[string]string{"key": value}}, metav1.CreateOptions{})
	testbed.Check(t, err)
	if sent := team.lastUpstream(t, "configmaps"); created.Data["key"] != value || !strings.HasPrefix(string(sent.Body), "k8s\x00") {
		t.Errorf("sent %.20q as %s, and got %d bytes back", sent.Body, sent.Header.Get("Content-Type"), len(created.Data["key"]))
	}
	if _, err := client.ConfigMaps("kube-system").List(t.Context(), metav1.ListOptions{}); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "alice") {
		t.Errorf("a protobuf client reads a refusal as %v", err)
	}

	if plain := team.Get(t, team.token, team.path("configmaps")).Want(t, 200, value); plain.Header.Get("Content-Encoding") != "" {
		t.Error("a client that did not ask for gzip got it")
	}
	req := team.Request(t, team.token, "GET", team.path("configmaps"), "")
	req.Header.Set("Accept-Encoding", "gzip")
	compressed := team.Do(t, req).Want(t, 200)
	inflater, err := gzip.NewReader(strings.NewReader(compressed.Body))
	testbed.Check(t, err)
	if body, err := io.ReadAll(inflater); err != nil || !strings.Contains(string(body), value) || compressed.Header.Get("Content-Encoding") != "gzip" {
		t.Errorf("inflated %d bytes under the headers %v: %v", len(body), compressed.Header, err)
	}
}
