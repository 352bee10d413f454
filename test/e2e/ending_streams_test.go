package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"

	"gatehouse.dev/gatehouse/test/testbed"
)

// endWithin is how soon a stream must end once its access has.
const endWithin = 2 * time.Second

// heldStream is an open stream that can be made to carry a line to its caller.
type heldStream struct {
	t *testing.T
	g *testbed.Gatehouse
	// user is the caller, and uri part of the request, in the audit log.
	user, uri string
	send      func(text string) error
	// lines is closed when the stream ends.
	lines chan string
}

func holdStream(t *testing.T, g *testbed.Gatehouse, user, uri string, from io.Reader, send func(string) error) *heldStream {
	t.Helper()
	s := &heldStream{t: t, g: g, user: user, uri: uri, send: send, lines: make(chan string, 1000)}
	go func() {
		defer close(s.lines)
		for lines := bufio.NewScanner(from); lines.Scan(); {
			s.lines <- lines.Text()
		}
	}()
	s.wantOpen()
	return s
}

func lineTo(w io.Writer) func(string) error {
	return func(text string) error { _, err := fmt.Fprintln(w, text); return err }
}

func holdWatch(t *testing.T, g *testbed.Gatehouse, user, token, namespace string) *heldStream {
	t.Helper()
	response := g.Open(t, g.Request(t, token, http.MethodGet, "/api/v1/namespaces/"+namespace+"/configmaps?watch=true", ""))
	return holdStream(t, g, user, "watch=true", response.Body, func(name string) error {
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}
		_, err := bed.Cluster.Client.CoreV1().ConfigMaps(namespace).Create(t.Context(), object, metav1.CreateOptions{})
		return err
	})
}

func podURL(g *testbed.Gatehouse, pod *testbed.Pod, subresource string) string {
	return fmt.Sprintf("%s/api/v1/namespaces/%s/pods/%s/%s", g.URL, pod.Namespace, pod.Name, subresource)
}

func holdExec(t *testing.T, g *testbed.Gatehouse, user, token string, pod *testbed.Pod) *heldStream {
	t.Helper()
	executor, err := remotecommand.NewWebSocketExecutor(g.Config(token), http.MethodGet, podURL(g, pod, "exec?command=cat&stdin=true&stdout=true"))
	testbed.Check(t, err)
	stdin, keyboard := io.Pipe()
	screen, stdout := io.Pipe()
	go func() {
		err := executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout})
		stdin.CloseWithError(fmt.Errorf("the exec has ended: %w", err))
		stdout.Close()
	}()
	return holdStream(t, g, user, "/exec", screen, lineTo(keyboard))
}

func holdPortForward(t *testing.T, g *testbed.Gatehouse, user, token string, pod *testbed.Pod) *heldStream {
	t.Helper()
	transport, upgrader, err := spdy.RoundTripperFor(g.Config(token))
	testbed.Check(t, err)
	address, err := url.Parse(podURL(g, pod, "portforward"))
	testbed.Check(t, err)
	dialer := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	ctx, stop := context.WithCancelCause(t.Context())
	ready := make(chan struct{})
	forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{fmt.Sprint("0:", testbed.EchoPort)}, ctx.Done(), ready, io.Discard, io.Discard)
	testbed.Check(t, err)
	go func() { stop(forwarder.ForwardPorts()) }()
	select {
	case <-ready:
	case <-ctx.Done():
		t.Fatal(context.Cause(ctx))
	}
	ports, err := forwarder.GetPorts()
	testbed.Check(t, err)
	conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", ports[0].Local))
	testbed.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return holdStream(t, g, user, "/portforward", conn, lineTo(conn))
}

func holdStreams(t *testing.T, g *testbed.Gatehouse, user, token string, pod *testbed.Pod) []*heldStream {
	t.Helper()
	return []*heldStream{holdWatch(t, g, user, token, pod.Namespace), holdExec(t, g, user, token, pod), holdPortForward(t, g, user, token, pod)}
}

func (s *heldStream) wantOpen() {
	s.t.Helper()
	text := testbed.Name("still-open")
	testbed.Check(s.t, s.send(text))
	for line := ""; !strings.Contains(line, text); {
		line = testbed.Receive(s.t, s.lines)
		if line == "" {
			s.t.Fatalf("%s of %s has ended", s.uri, s.user)
		}
	}
}

// wantEnded requires that the stream ends for its caller, between earliest and
// endWithin after latest by its audit record, which must say why.
func (s *heldStream) wantEnded(earliest, latest time.Time, why string) {
	s.t.Helper()
	for testbed.Receive(s.t, s.lines) != "" {
	}
	var record auditv1.Event
	testbed.Eventually(s.t, func() error {
		events, err := s.g.AuditEvents(`"` + s.user + `"`)
		for _, event := range events {
			if event.Stage == auditv1.StageResponseComplete && strings.Contains(event.RequestURI, s.uri) {
				record = event
				return nil
			}
		}
		return fmt.Errorf("%s of %s has no last record: %w", s.uri, s.user, err)
	})
	if ended := record.StageTimestamp.Time; ended.Before(earliest) || ended.After(latest.Add(endWithin)) {
		s.t.Errorf("%s of %s ended %s after its access did", s.uri, s.user, ended.Sub(latest))
	}
	if !strings.Contains(record.Annotations["gatehouse.dev/stream-ended"], why) {
		s.t.Errorf("the record of %s does not say %q: %v", s.uri, why, record.Annotations)
	}
}

// tenantWith returns a tenant of one namespace in which members, as flow
// mappings without their braces, may edit.
func tenantWith(name string, members ...string) string {
	return fmt.Sprintf("\n---\napiVersion: gatehouse.dev/v1\nkind: Tenant\nmetadata: {name: %[1]s}\nspec:\n  namespaces: [%[1]s]\n  members: [{%[2]s, profile: edit}]\n",
		name, strings.Join(members, ", profile: edit}, {"))
}

func TestEndingAccessEndsThatUsersStreamsAndNobodyElses(t *testing.T) {
	t.Parallel()
	const revoked, removed, expiring, bystander = "source: corp, user: revoked", "source: corp, user: removed", "source: corp, user: expiring", "source: corp, user: bystander"
	team := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: tenantWith(team, revoked, removed, expiring, bystander)})
	pod, held := bed.Pod(t, team), map[string][]*heldStream{}
	for _, user := range []string{"revoked", "removed", "expiring", "bystander"} {
		held[user] = holdStreams(t, g, "corp:"+user, bed.Provider.Token(user), pod)
	}
	wantOnlyEnded := func(user string, earliest, latest time.Time, why string, status int) {
		t.Helper()
		for _, stream := range held[user] {
			stream.wantEnded(earliest, latest, why)
		}
		g.Get(t, bed.Provider.Token(user), "/api/v1/namespaces/"+team+"/configmaps").Want(t, status)
		delete(held, user)
		for _, streams := range held {
			for _, stream := range streams {
				stream.wantOpen()
			}
		}
	}
	reload := func(members ...string) {
		t.Helper()
		g.Options.Documents = tenantWith(team, members...)
		testbed.Check(t, g.AwaitReload("success", g.WriteConfig))
	}

	start := time.Now()
	g.Run("revoke", "--source", "corp", "--user", "revoked").OK(t)
	wantOnlyEnded("revoked", start, time.Now(), "revoked", http.StatusUnauthorized)

	start = time.Now()
	reload(revoked, expiring, bystander)
	wantOnlyEnded("removed", start, time.Now(), "grant", http.StatusForbidden)

	expiry := time.Now().Add(6 * time.Second).Truncate(time.Second)
	reload(revoked, expiring+", expires: "+expiry.UTC().Format(time.RFC3339), bystander)
	inForce := time.Now()
	if inForce.Before(expiry) { // as it is, unless the reload was very slow
		inForce = expiry
	}
	wantOnlyEnded("expiring", expiry, inForce, "expired", http.StatusForbidden)

	g.Run("unrevoke", "--source", "corp", "--user", "revoked").OK(t)
	awaitStatus(t, g, bed.Provider.Token("revoked"), "/api", http.StatusOK)
}

func TestStreamsEndWithTheCallersCredential(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: tenantWith(team, "source: corp, everyone: true")})
	strict := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: g.Options.Documents, Instance: g.Options.Instance, Spec: "streamGrace: 0s"})
	pod := bed.Pod(t, team)
	// The token must last until its streams are open, however slow the machine is.
	start := time.Now()
	lasting := holdStreams(t, g, "corp:bob", bed.Provider.Token("bob"), pod)
	holdExec(t, strict, "corp:bob", bed.Provider.Token("bob"), pod)
	expiry := time.Now().Add(6*time.Second + 4*time.Since(start)).Truncate(time.Second)
	token := bed.Provider.Mint(testbed.Claims{"sub": "alice", "exp": expiry.Unix()})
	watch, exec := holdWatch(t, g, "corp:alice", token, team), holdExec(t, g, "corp:alice", token, pod)
	strictExec := holdExec(t, strict, "corp:alice", token, pod)

	watch.wantEnded(expiry, expiry, "expired")
	strictExec.wantEnded(expiry, expiry, "expired")
	g.Get(t, token, "/api").Want(t, http.StatusUnauthorized, "expired")

	// Judging every stream again must leave the exec its grace, and revocation must cut it short.
	start = time.Now()
	g.Run("revoke", "--source", "corp", "--user", "bob").OK(t)
	lasting[0].wantEnded(start, time.Now(), "revoked")
	exec.wantOpen()
	start = time.Now()
	g.Run("revoke", "--source", "corp", "--user", "alice").OK(t)
	exec.wantEnded(start, time.Now(), "revoked")
}

func awaitStatus(t *testing.T, g *testbed.Gatehouse, token, path string, status int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if response := g.Get(t, token, path); response.Code != status {
			return fmt.Errorf("got %d %s, want %d", response.Code, response.Body, status)
		}
		return nil
	})
}
