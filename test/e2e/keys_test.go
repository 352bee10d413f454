package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"gatehouse.dev/gatehouse/test/testbed"
)

// keySite is replicas with their own CA behind one address, and a machine for their callers.
type keySite struct {
	*workstation
	replicas []*testbed.Gatehouse
	balancer *testbed.TCPRelay
	team     string
	url, pin string
}

func startKeySite(t *testing.T, replicas int, state string) *keySite {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	testbed.Check(t, err)
	s := &keySite{team: testbed.Name("team")}
	options := testbed.GatehouseOptions{
		Instance: testbed.Name("keys"),
		Spec:     fmt.Sprintf("{tls: null, state: %s, credentials: {enrollmentLifetime: 100s}}", state),
		Sources:  "[{name: legacy, htpasswd: {path: htpasswd, until: 2999-01-01}}]",
		Files:    map[string]string{"htpasswd": "deploy:" + string(hash) + "\n"},
		Documents: tenantOf(s.team, "source: gatehouse, everyone: true") +
			strings.Replace(tenantOf(s.team+"-b", "source: legacy, user: deploy"), "["+s.team+"-b]", "["+s.team+"]", 1),
	}
	var addresses []string
	for range replicas {
		g := bed.Gatehouse(t, options)
		g.CAPEM = []byte(g.Run("ca").OK(t))
		s.replicas, addresses = append(s.replicas, g), append(addresses, g.Addr)
	}
	s.balancer, err = testbed.StartTCPRelay(addresses...)
	testbed.Check(t, err)
	t.Cleanup(s.balancer.Close)
	s.workstation = newWorkstation(t, s.replicas[0])
	s.url, s.pin = "https://"+s.balancer.Addr, strings.TrimSpace(s.g.Run("ca", "--pin").OK(t))
	return s
}

// agent returns the arguments that enroll a machine into the directory of its name.
func (s *keySite) agent(name string, flags ...string) []string {
	token := s.write(name+".token", createToken(s.t, s.g, name, "--join"))
	return slices.Concat([]string{"enroll", s.url, "--ca-pin", s.pin, "--join-token-file", token, "--dir", name}, flags)
}

func (s *keySite) rotate(flags ...string) testbed.Result {
	return s.g.Run(slices.Concat([]string{"rotate", "signing-key", "client-ca", "serving-ca"}, flags)...)
}

// behind returns "KEY CALLER" for each who has not followed.
func (s *keySite) behind() (names []string) {
	var rows []struct{ Key, Caller string }
	testbed.Check(s.t, json.Unmarshal([]byte(s.rotate("--status", "-o", "json").OK(s.t)), &rows))
	for _, row := range rows {
		names = append(names, row.Key+" "+row.Caller)
	}
	return names
}

// load reads a kubeconfig, and the files that it names, as they are now.
func (s *keySite) load(kubeconfig string) (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", s.path(kubeconfig))
	if err != nil {
		return nil, err
	}
	config.BearerTokenFile = ""
	return config, rest.LoadTLSFiles(config)
}

// frozen is a copy of a credential, such as a thief has.
func (s *keySite) frozen(kubeconfig string) *rest.Config {
	config, err := s.load(kubeconfig)
	testbed.Check(s.t, err)
	config.CertFile, config.KeyFile, config.CAFile = "", "", ""
	return config
}

// list uses a connection of its own, so that each call has a handshake.
func (s *keySite) list(config *rest.Config) error {
	config = rest.CopyConfig(config)
	ctx, hangUp := context.WithCancel(s.t.Context())
	defer hangUp()
	config.Dial = func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	config.CertFile, config.KeyFile, config.CAFile = "", "", ""
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	_, err = client.CoreV1().ConfigMaps(s.team).List(ctx, metav1.ListOptions{})
	return err
}

func (s *keySite) listAs(kubeconfig string) func() error {
	return func() error {
		config, err := s.load(kubeconfig)
		if err == nil {
			err = s.list(config)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", kubeconfig, err)
		}
		return nil
	}
}

// wantRefused asks each replica by itself, trusting the given CA.
func (s *keySite) wantRefused(config *rest.Config, ca []byte, text string) {
	s.t.Helper()
	for _, g := range s.replicas {
		config := rest.CopyConfig(config)
		config.Host, config.CAData = g.URL, ca
		if err := s.list(config); err == nil || !strings.Contains(err.Error(), text) {
			s.t.Errorf("got %v, want %q", err, text)
		}
	}
}

func TestAllThreeKeysRotateOnReplicasWithNoFailedRequest(t *testing.T) {
	t.Parallel()
	s := startKeySite(t, 2, "{dir: null, namespace: "+testbed.Name("state")+"}")
	oldCA := s.g.CAPEM
	certAgent := s.agent("cert-agent", "--renew")
	renewers := []*testbed.Process{testbed.Background(t, s.command(certAgent...)), testbed.Background(t, s.command(s.agent("token-agent", "--bearer", "--renew")...))}
	for _, renewer := range renewers {
		testbed.Check(t, renewer.AwaitOutput("enrolled"))
	}
	s.run(s.agent("asleep")...).OK(t)
	oldCertificate, oldToken := s.frozen("cert-agent/kubeconfig"), s.frozen("token-agent/kubeconfig")
	agentsKubeconfig := s.read("cert-agent/kubeconfig")
	revoked := s.g.Config(createToken(t, s.g, "mallory"))
	s.g.Run("revoke", "--source", "gatehouse", "--user", "mallory").OK(t)

	// kubectl does not tell its plugin about --kubeconfig.
	kubectlAs := func(name string, flags ...string) func() error {
		s.run(slices.Concat([]string{"login", s.url, "--ca-pin", s.pin, "--kubeconfig", name}, flags)...).OK(t)
		return func() error { return s.kubectl().Run("--kubeconfig", s.path(name), "get", "configmaps").Err() }
	}
	created := createToken(t, s.g, "ci")
	withPassword := kubectlAs("deploy.kubeconfig", "--user", "deploy", "--password-file", s.write("password", "secret"))
	withToken := kubectlAs("ci.kubeconfig", "--token-file", s.write("ci.token", created))
	seesChanges := startInformer(t, s.g.Client(t, created), s.team)
	seesChanges()
	traffic := startSteadyTraffic(t, 50*time.Millisecond, s.listAs("cert-agent/kubeconfig"), s.listAs("token-agent/kubeconfig"))
	people := startSteadyTraffic(t, 500*time.Millisecond, withPassword, withToken)
	survives := func(step string) {
		t.Helper()
		traffic.survives(step)
		people.survives(step)
		seesChanges()
	}
	survives("the start")

	t.Log(s.rotate().OK(t))
	want := []string{"client-ca gatehouse:asleep", "serving-ca gatehouse:asleep"}
	testbed.Eventually(t, func() error {
		if got := s.behind(); !t.Failed() && !slices.Equal(got, want) {
			return fmt.Errorf("these are behind: %q", got)
		}
		return nil
	})
	if s.read("cert-agent/kubeconfig") != agentsKubeconfig {
		t.Error("the agent's kubeconfig has changed, which programs read only once")
	}
	testbed.Check(t, s.listAs("asleep/kubeconfig")())
	newPin := strings.TrimSpace(s.g.Run("ca", "--pin").OK(t))
	s.run("login", s.url, "--ca-pin", newPin, "--kubeconfig", "late.kubeconfig", "--token-file", "ci.token").OK(t)
	s.balancer.Retarget(s.replicas[0].Addr)
	survives("the overlap")
	testbed.Check(t, errors.Join(s.replicas[1].Stop(), s.replicas[1].Start()))
	s.balancer.Retarget(s.replicas[0].Addr, s.replicas[1].Addr)
	survives("a replica's restart")

	finished := s.rotate("--finish").OK(t)
	t.Log(finished)
	wantPrinted(t, finished, `client-ca +gatehouse:asleep .* has not renewed`, `serving-ca +gatehouse:asleep`, s.replicas[0].Addr, s.replicas[1].Addr, newPin)
	if strings.Contains(finished, "-agent") || strings.Contains(finished, "mallory") {
		t.Error("somebody is listed who has followed, or is revoked")
	}
	newCA := []byte(s.g.Run("ca").OK(t))
	s.wantRefused(s.g.Config(created), oldCA, "unknown authority")
	s.wantRefused(oldCertificate, newCA, "has been replaced")
	s.wantRefused(oldToken, newCA, "has been replaced")
	s.wantRefused(revoked, newCA, "revoked")
	survives("the finish")
	s.kubectl().Run("--kubeconfig", s.path("late.kubeconfig"), "get", "configmaps").OK(t)

	// The clients drop the old CA too, and a Deployment's old pin does not bring it back.
	testbed.Eventually(t, func() error {
		for _, name := range []string{"cert-agent/kubeconfig", "token-agent/kubeconfig", "deploy.kubeconfig", "ci.kubeconfig"} {
			if !t.Failed() && string(s.frozen(name).CAData) != string(newCA) {
				return errors.New(name + " still trusts the old CA")
			}
		}
		return nil
	})
	testbed.Check(t, renewers[0].Stop())
	testbed.Check(t, testbed.Background(t, s.command(certAgent...)).AwaitOutput("enrolled"))
	survives("an agent's restart")
	for _, key := range []string{"signing-key", "client-ca", "serving-ca"} {
		awaitChange(t, "start rotations "+key, s.replicas...)
		awaitChange(t, "finish rotations "+key, s.replicas...)
	}
}

func TestALeakedKeyStopsWorkingAtOnce(t *testing.T) {
	t.Parallel()
	s := startKeySite(t, 1, "{dir: state}")
	s.run(s.agent("cert-agent")...).OK(t)
	s.run(s.agent("token-agent", "--bearer")...).OK(t)
	created, revoked := s.g.Config(createToken(t, s.g, "ci")), s.g.Config(createToken(t, s.g, "mallory"))
	s.g.Run("revoke", "--source", "gatehouse", "--user", "mallory").OK(t)
	s.rotate("--finish").Fails(t, "is not being rotated")

	// The thief has followed an overlap, and holds a watch open.
	s.rotate().OK(t)
	var stolen []*rest.Config
	var watches []*http.Response
	for _, agent := range []string{"cert-agent", "token-agent"} {
		stolen = append(stolen, s.frozen(agent+"/kubeconfig"))
		s.run("enroll", s.url, "--dir", agent).OK(t)
		config := s.frozen(agent + "/kubeconfig")
		client, err := rest.HTTPClientFor(config)
		testbed.Check(t, err)
		watch, err := client.Do(s.g.Request(t, "", "GET", "/api/v1/namespaces/"+s.team+"/configmaps?watch=true", ""))
		testbed.Check(t, err)
		if watch.StatusCode != http.StatusOK {
			t.Fatalf("the watch got %s", watch.Status)
		}
		stolen, watches = append(stolen, config), append(watches, watch)
	}
	bothCAs := []byte(s.g.Run("ca").OK(t))

	t.Log(s.rotate("--now").OK(t))
	newCA, err := os.ReadFile(s.g.Path("state/ca.crt"))
	testbed.Check(t, err)
	for _, config := range stolen {
		s.wantRefused(config, newCA, "has been replaced")
	}
	for _, watch := range watches {
		_, err := io.Copy(io.Discard, watch.Body)
		testbed.Check(t, errors.Join(err, watch.Body.Close()))
	}
	s.g.AwaitAudit(t, "ResponseComplete", `"gatehouse.dev/stream-ended":"revoked: the CA that issued`)
	s.g.AwaitAudit(t, "ResponseComplete", `"gatehouse.dev/stream-ended":"revoked: the key that signed`)
	s.wantRefused(created, bothCAs, "unknown authority")
	s.wantRefused(revoked, newCA, "revoked")
	created.CAData = newCA
	testbed.Check(t, s.list(created))

	// It also works while no server runs.
	testbed.Check(t, s.g.Stop())
	wantPrinted(t, s.rotate("--now").OK(t), "No running replica")
	testbed.Check(t, s.g.Start())
	s.wantRefused(revoked, []byte(s.g.Run("ca").OK(t)), "revoked")
	s.pin = strings.TrimSpace(s.g.Run("ca", "--pin").OK(t))
	s.run(s.agent("cert-agent")...).OK(t)
	testbed.Check(t, s.listAs("cert-agent/kubeconfig")())
	awaitChange(t, "replace rotations serving-ca", s.g)
}
