package e2e

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

func (s *liveSite) testControllerDown(t *testing.T) {
	const members = `members: [{source: corp, group: TEAM, profile: edit}%s]`
	token := s.team(t, "down", selfServing+fmt.Sprintf(members, ", {source: corp, user: leaver, profile: edit}"))
	postNamespace(t, s.g, token, `"name": "down-pr-1"`).Want(t, http.StatusCreated)
	leaver, scaler := s.bed.Provider.Token("leaver"), s.bed.Provider.Token("set-a/prod")
	watch := s.g.Open(t, s.g.Request(t, leaver, http.MethodGet, configMapsOf("down-pr-1")+"?watch=1", ""))
	s.g.Get(t, scaler, "/api/v1/namespaces").Want(t, http.StatusOK)

	s.controller.Kill()
	postNamespace(t, s.g, token, `"name": "down-pr-2"`).Want(t, http.StatusServiceUnavailable, "controller", "nothing was created")
	s.admin.Run("get", "namespace", "down-pr-2").Fails(t, "NotFound")
	helm, chart := helmOf(t, s.g.Kubectl(t, token))
	helm("install", "app", chart, "-n", "down-pr-1", "--create-namespace").OK(t)

	s.admin.Input(resourceText("Tenant", "down", selfServing+fmt.Sprintf(members, "")), "apply", "-f", "-").OK(t)
	s.awaitCode(t, leaver, configMapsOf("down-pr-1"), http.StatusForbidden)
	if _, err := io.Copy(io.Discard, watch.Body); watch.StatusCode != http.StatusOK || err != nil {
		t.Errorf("the removed member's watch had the status %d, and ended with %v", watch.StatusCode, err)
	}
	s.admin.Run("patch", "tenantset", "autoscalers", "--type=json", `-p=[{"op":"replace","path":"/spec/templates/0/spec/members","value":[]}]`).OK(t)
	s.awaitCode(t, scaler, "/api/v1/namespaces", http.StatusForbidden)

	// apply leaves alone what the controller made.
	wantText(t, s.g.Run("apply", "--kubeconfig", s.bed.Cluster.AdminKubeconfig, "--user", "live", "--instance", "live").OK(t), "0 created, 0 updated, 0 deleted")
	s.g.Get(t, token, configMapsOf("down-pr-1")).Want(t, http.StatusOK)
}

func (s *liveSite) testKills(t *testing.T) {
	seed := uint64(time.Now().UnixNano())
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	const teams = 6
	var members sync.WaitGroup
	for n := range teams {
		team := fmt.Sprint("kill", n)
		s.admin.Input(resourceText("Tenant", team, selfServing+liveEditors), "apply", "-f", "-").OK(t)
		namespaces := s.g.Client(t, s.bed.Provider.Token("dev", team)).CoreV1().Namespaces()
		members.Go(func() {
			err := testbed.Await(func() error {
				_, err := namespaces.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team + "-pr-1"}}, metav1.CreateOptions{})
				if apierrors.IsAlreadyExists(err) {
					return nil
				}
				return err
			})
			if err != nil {
				t.Error(err)
			}
		})
		// It dies somewhere among its writes: those that its forerunners left, this team's, and a new namespace's.
		c, writes := s.g.Controller(t, "--lease-duration", "1s"), 1+random.IntN(5)
		testbed.Check(t, c.AwaitOutput("leading"))
		// Once there is nothing left to write, it dies at rest.
		_ = wait.PollUntilContextTimeout(t.Context(), time.Millisecond, 5*time.Second, true, func(context.Context) (bool, error) {
			changed, err := s.bed.Cluster.APIServer.AuditEvents(team)
			return len(slices.DeleteFunc(changed, func(e auditv1.Event) bool { return e.UserAgent != "gatehouse" || e.Verb == "get" })) >= writes, err
		})
		c.Kill()
	}

	pair := []*testbed.Controller{s.g.Controller(t), s.g.Controller(t)}
	members.Wait()
	for n := range teams {
		team := fmt.Sprint("kill", n)
		s.awaitReason(t, "Tenant", team, "Ready")
		for _, namespace := range []string{team, team + "-pr-1"} {
			s.awaitCode(t, s.bed.Provider.Token("dev", team), "/api/v1/namespaces/"+namespace+"/resourcequotas/gatehouse-"+team, http.StatusOK)
			s.admin.Run("-n", namespace, "get", "networkpolicy", "closed").OK(t)
		}
	}

	var leaders []*testbed.Controller
	for i, c := range pair {
		leads, err := c.Metric("gatehouse_controller_leader")
		testbed.Check(t, err)
		if leads == 1 {
			leaders = append(leaders, c, pair[1-i])
		}
	}
	if len(leaders) != 2 {
		t.Fatalf("%d of two controllers lead", len(leaders)/2)
	}
	leader, standby := leaders[0], leaders[1]
	testbed.Check(t, leader.AwaitPasses(1))
	leader.Kill()
	// The successor finds nothing to do.
	testbed.Check(t, standby.AwaitPasses(2))
	if writes, err := standby.Metric("gatehouse_controller_writes_total"); writes != 0 || err != nil {
		t.Errorf("the second leader made %v writes (%v)", writes, err)
	}

	testbed.Check(t, standby.Stop())
	s.g.Run("apply", "--kubeconfig", s.bed.Cluster.AdminKubeconfig, "--user", "live", "--instance", "live", "--release-holds").OK(t)
	if held := s.admin.Run("get", "rolebindings,roles", "-A", "-o", "jsonpath={.items[*].metadata.finalizers}").OK(t); held != "" {
		t.Errorf("these finalizers are left: %s", held)
	}
}

// releasedEnv can name the binary of an earlier release, for the installation to start on.
const releasedEnv = "GATEHOUSE_RELEASED_BINARY"

// testMove follows the manual, under steady requests.
func (s *liveSite) testMove(t *testing.T) {
	tenant := resourceText("Tenant", "team-a", "namespaces: [TEAM], members: [{source: corp, group: TEAM, profile: lister}]")
	profile := resourceText("Profile", "lister", `rules: [{apiGroups: [""], resources: [configmaps], verbs: [get, list, watch]}]`)
	options := testbed.GatehouseOptions{Instance: "mover", Documents: tenant + profile, Binary: os.Getenv(releasedEnv)}
	old := s.bed.Gatehouse(t, options)
	testbed.Check(t, old.Stop())
	options.Binary = ""
	g := s.bed.UnstartedGatehouse(t, options)
	testbed.Check(t, os.Rename(old.Path("state"), g.Path("state")))
	testbed.Check(t, g.Start())

	token := s.bed.Provider.Token("alice", "team-a")
	client, requests := g.Client(t, token), 0
	watch := g.Open(t, g.Request(t, token, http.MethodGet, configMapsOf("team-a")+"?watch=1", ""))
	stop := testbed.Repeat(t, 2*time.Millisecond, func() error {
		requests++
		return client.RESTClient().Get().AbsPath(configMapsOf("team-a")).MaxRetries(0).Do(t.Context()).Error()
	})
	g.Options.Spec = testbed.FromCluster
	testbed.Check(t, g.Reload(tenant+profile))
	c := g.Controller(t)

	testbed.Check(t, testbed.WriteFile(g.Path("tenants.yaml"), []byte(tenant+profile)))
	runAsAdministrator(t, s.bed, "cd "+g.Dir+"\n"+manualBlock(t, "live-tenants.md", "kubectl apply -f tenants.yaml"))
	testbed.Check(t, g.Reload(""))
	s.awaitReason(t, "Tenant", "team-a", "Ready")
	testbed.Check(t, errors.Join(c.AwaitPasses(1), s.bed.Cluster.SyncRBAC()))
	if bindings := s.admin.Run("-n", "team-a", "get", "rolebindings", "-o", "name").OK(t); strings.Count(bindings, "\n") != 1 || !strings.Contains(bindings, "mover.live:") {
		t.Errorf("the bindings are\n%s", bindings)
	}
	s.admin.Run("-n", "team-a", "create", "configmap", "after").OK(t)
	event, err := bufio.NewReader(watch.Body).ReadString('\n')
	testbed.Check(t, err)
	wantText(t, event, `"after"`)
	stop()
	t.Logf("%d requests were served meanwhile", requests)

	testResourcesAreRecorded(t, g, s.admin)

	// A created kubeconfig finds its default namespace in a resource too.
	s.admin.Run("patch", "tenant/team-a", "--type=json", `-p=[{"op":"add","path":"/spec/members/-","value":{"source":"gatehouse","user":"ci","profile":"lister"}}]`).OK(t)
	wantText(t, g.Run("token", "create", "--user", "ci", "--ttl", "1h", "--kubeconfig", "-").OK(t), "namespace: team-a")

	s.admin.Run("delete", "tenant/team-a", "profile/lister").OK(t)
	s.admin.Run("-n", "team-a", "wait", "--for=delete", "rolebinding/mover.live:tenant:team-a:lister", "--timeout=80s").OK(t)
	awaitChange(t, "delete tenants team-a", g)
}

// testResourcesAreRecorded takes one Tenant through its life, with an edit while no server runs.
func testResourcesAreRecorded(t *testing.T, g *testbed.Gatehouse, admin testbed.Kubectl) {
	apply := func(user string) {
		admin.Input(resourceText("Tenant", "passing", "namespaces: [team-a], members: [{source: corp, user: "+user+", profile: lister}]"), "apply", "-f", "-").OK(t)
	}
	// The log is in order, so it has the earlier changes once it has this request.
	g.AwaitAudit(t, auditv1.StageResponseComplete, g.Get(t, "", "/api").Header.Get("Audit-ID"))
	earlier, err := g.AuditEvents(`"gatehouse.dev/change"`)
	testbed.Check(t, err)
	var want []string
	await := func(record string) {
		t.Helper()
		want = append(want, record)
		testbed.Eventually(t, func() error {
			events, err := g.AuditEvents(`"gatehouse.dev/change"`)
			testbed.Check(t, err)
			var got []string
			for _, event := range events[len(earlier):] {
				if !strings.HasPrefix(event.User.Username, "host/") || event.ResponseStatus.Code != http.StatusOK {
					t.Fatalf("the record is %+v", event)
				}
				got = append(got, fmt.Sprintf("%s %q from %s", event.Annotations["gatehouse.dev/change"], event.ObjectRef.Name, event.Annotations["gatehouse.dev/origin"]))
			}
			if !slices.Equal(got, want) {
				return fmt.Errorf("the records are %q, want %q", got, want)
			}
			return nil
		})
	}
	apply("bob")
	await(`create tenants "passing" from cluster`)
	apply("carol")
	await(`update tenants "passing" from cluster`)

	testbed.Check(t, g.Stop())
	apply("mallory")
	testbed.Check(t, g.Start())
	await(`reload configuration "" from start`)

	admin.Run("delete", "tenant/passing").OK(t)
	await(`delete tenants "passing" from cluster`)
}

func TestControllerRenewsTheUpstreamCertificate(t *testing.T) {
	t.Parallel()
	team := testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(team, "view", team)})
	refused := testbed.Run(g.ControllerCommand("127.0.0.1:0", "--renew-certificate"))
	refused.Fails(t, "was not written by init")

	// This is init's file, with a certificate that has expired.
	ending := bed.Cluster.CA.Issue(testbed.Cert{User: g.Options.Instance, Lifetime: -time.Minute})
	path := g.Path("upstream.kubeconfig")
	testbed.Check(t, testbed.WriteKubeconfig(path, bed.Cluster.Config(ending)))
	text, err := os.ReadFile(path)
	testbed.Check(t, errors.Join(err, testbed.WriteFile(path, bytes.ReplaceAll(text, []byte(": testbed"), []byte(": gatehouse-upstream")))))
	testbed.Check(t, g.Launch())
	c := g.Controller(t, "--renew-certificate")
	testbed.Eventually(t, func() error { return errorOf(g.AdminGet("/readyz")) })
	testbed.Check(t, errors.Join(c.AwaitPasses(1), bed.Cluster.SyncRBAC()))
	g.Get(t, bed.Provider.Token("alice", team), configMapsOf(team)).Want(t, http.StatusOK)
	if renewals, err := c.Metric("gatehouse_controller_renewals_total"); renewals != 1 || err != nil {
		t.Errorf("there were %v renewals (%v)", renewals, err)
	}
}
