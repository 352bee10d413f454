package transport

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/testkit/certtest"
)

// openWatch opens a stream, and returns a check that it is still alive and closes it.
func openWatch(t *testing.T, transport *Transport) (finish func()) {
	reader, writer := io.Pipe()
	response, err := transport.RoundTrip(request(t, "POST", "/api?watch=1", reader))
	check(t, err)
	return func() {
		t.Helper()
		defer response.Body.Close()
		fmt.Fprint(writer, "!")
		for next := []byte{0}; next[0] != '!'; {
			_, err := response.Body.Read(next)
			check(t, err)
		}
	}
}

func TestANewCertificateTakesOverWithoutCuttingAnything(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.serve(whoami)
	transport := s.transport(certificateUser, server.URL)
	finish := openWatch(t, transport)

	second := s.ca.IssueBetween(t, "second", -time.Hour, 2*time.Hour)
	early := s.ca.IssueBetween(t, "early", time.Hour, 2*time.Hour)
	for _, unusable := range []*certtest.Pair{{Cert: second.Cert, Key: early.Key}, {Cert: second.Cert[:100], Key: second.Key}, early} {
		s.writeClient(unusable)
		if err := transport.reload(t.Context()); err == nil || get(t, transport) != "first" {
			t.Errorf("an unusable pair gave %v", err)
		}
	}
	s.writeClient(second)
	eventually(t, "the new certificate is used", func() bool { return get(t, transport) == "second" })
	upgrade := request(t, "GET", "/exec", nil)
	upgrade.Header.Set("Upgrade", "websocket")
	if got, err := answer(transport, upgrade); got != "second" || !transport.NotAfter().Equal(second.TLS.Leaf.NotAfter) {
		t.Errorf("an upgrade presents %q, %v; the expiry is %v", got, err, transport.NotAfter())
	}
	finish()
	eventually(t, "the old connections are closed", func() bool { return server.dialled.Load()-server.closed.Load() == 1 })
}

func TestANewTokenKeepsTheConnections(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.serve(whoami)
	s.write("token", []byte("one\n"))
	transport := s.transport("tokenFile: token", server.URL)
	if got := get(t, transport); got != "Bearer one" {
		t.Errorf("got %q", got)
	}
	s.write("token", []byte("two\n"))
	eventually(t, "the file's new token is used", func() bool { return get(t, transport) == "Bearer two" })
	s.kubeconfig(server.URL, "token: three")
	eventually(t, "the kubeconfig's new token is used", func() bool { return get(t, transport) == "Bearer three" })
	if dialled := server.dialled.Load(); dialled != 1 {
		t.Errorf("%d connections", dialled)
	}
}

func TestTheCAAndTheServerAreFollowed(t *testing.T) {
	t.Parallel()
	s, other := newSite(t), newSite(t)
	transport := s.transport("token: t", s.serve(whoami).URL)
	get(t, transport)
	s.write("ca.crt", other.ca.Cert)
	eventually(t, "the withdrawn CA is distrusted", func() bool {
		_, err := answer(transport, request(t, "GET", "/api", nil))
		return NotSent(err) && strings.Contains(err.Error(), "unknown authority")
	})
	s.kubeconfig(other.serve(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "moved") }).URL, "token: t")
	eventually(t, "the new server is used", func() bool {
		got, _ := answer(transport, request(t, "GET", "/api", nil))
		return got == "moved"
	})
}

// plugin installs an exec plugin that prints what setStatus was last given.
func (s *site) plugin() (user string, setStatus func(map[string]string)) {
	if runtime.GOOS == "windows" {
		s.t.Skip("the plugin is a shell script")
	}
	s.write("plugin.sh", []byte(`printf %s "$KUBERNETES_EXEC_INFO" > "$DIR/info"; cat "$DIR/answer"`))
	user = fmt.Sprintf(`exec: {apiVersion: client.authentication.k8s.io/v1, command: sh, args: [%q], env: [{name: DIR, value: %q}], interactiveMode: Never, provideClusterInfo: true}`,
		filepath.Join(s.dir, "plugin.sh"), s.dir)
	return user, func(status map[string]string) {
		encoded, err := json.Marshal(status)
		check(s.t, err)
		next := s.write("next", fmt.Appendf(nil, `{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": %s}`, encoded))
		check(s.t, os.Rename(next, filepath.Join(s.dir, "answer")))
	}
}

func TestAPluginsCertificateIsReplacedBeforeItExpires(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	server := s.serve(whoami)
	user, setStatus := s.plugin()
	supply := func(name string, lifetime time.Duration) {
		pair := s.ca.IssueBetween(t, name, -time.Hour, lifetime)
		setStatus(map[string]string{"clientCertificateData": string(pair.Cert), "clientKeyData": string(pair.Key)})
	}
	supply("brief", 16*time.Second)
	transport := s.transport(user, server.URL)
	finish := openWatch(t, transport)
	if got := get(t, transport); got != "brief" {
		t.Errorf("got %q", got)
	}
	supply("lasting", time.Hour)
	eventually(t, "the new certificate is used, with no 401 before", func() bool { return get(t, transport) == "lasting" })
	finish()
	if info, _ := os.ReadFile(filepath.Join(s.dir, "info")); !strings.Contains(string(info), server.URL) {
		t.Errorf("the plugin was told %s", info)
	}
}

func TestAPluginIsAskedAgainAfterAFailureOrA401(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	user, setStatus := s.plugin()
	setStatus(map[string]string{"password": "s3cret"})
	transport := s.transport(user, s.serve(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}).URL)
	attempt := func() error {
		_, err := answer(transport, request(t, "GET", "/api", nil))
		return err
	}
	if err := attempt(); !NotSent(err) || !strings.Contains(err.Error(), "printed no") || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v", err)
	}
	setStatus(map[string]string{"token": "stale"})
	eventually(t, "the first token is tried", func() bool { return fmt.Sprint(attempt()) == "status 401" })
	setStatus(map[string]string{"token": "good"})
	eventually(t, "the second token is used", func() bool { return attempt() == nil })
}
