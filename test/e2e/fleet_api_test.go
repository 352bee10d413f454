package e2e

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

const fleetGuard = `
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: colors}
spec:
  rules:
    - apiGroups: [""]
      resources: [configmaps]
      checks:
        - {expression: "object.?data.?color.orValue('') != 'red'", message: nothing is red}
`

func listMetaOf(t *testing.T, answer testbed.Response) metav1.ListMeta {
	t.Helper()
	var list metav1.List
	testbed.Check(t, json.Unmarshal([]byte(answer.Want(t, http.StatusOK).Body), &list))
	return list.ListMeta
}

func startWebhook(t *testing.T) (address string, bodies <-chan string) {
	received := make(chan string, 10)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		received <- string(body)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{bed.CA.Server().TLS}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, received
}

func checkFleetAPI(t *testing.T, alpha *testbed.Bed) {
	home, shop, other, slow, prod := testbed.Name("home"), testbed.Name("shop"), testbed.Name("other"), testbed.Name("slow"), testbed.Name("prod")
	// The caller has namespaces of the same names in both clusters.
	namespaces := []string{shop, shop + "-ci"}
	webhook, messages := startWebhook(t)
	s := startFilesFleet(t, alpha, testbed.GatehouseOptions{
		Spec: "recordings: {dir: recordings}\naccessRequests: {webhook: {caFile: ca.crt, url: " + webhook + "}}",
		Documents: fleetGuard + testbed.Tenant(home, "edit", namespaces...) +
			movedTo("alpha", testbed.Tenant(shop, "edit", namespaces...)) +
			movedTo("alpha", recordedTenant(other)) +
			movedTo("alpha", testbed.Tenant(slow, "view", slow)+"  limits: {streams: 1}\n") +
			movedTo("alpha", onRequestTenant(prod, "admin", prod)),
	})
	token := bed.Provider.Token("alice", home, shop)
	kubectl := s.kubectlInAlpha(t, token)
	for _, namespace := range []string{shop, shop + "-ci", other} {
		alpha.Cluster.Kubectl.Run("-n", namespace, "create", "configmap", "alpha-"+namespace).OK(t)
	}

	t.Run("narrowed lists and watches", func(t *testing.T) {
		want := "configmap/alpha-" + shop + "-ci\nconfigmap/alpha-" + shop + "\n"
		if got := kubectl.Run("get", "configmaps", "-A", "-o", "name", "--chunk-size=1").OK(t); got != want {
			t.Errorf("the list is:\n%s", got)
		}
		bed.Cluster.Kubectl.Run("-n", shop, "create", "configmap", "at-home").OK(t)
		// The same query is open in both clusters, and must not share a feed.
		atHome := testbed.Background(t, s.Kubectl(t, token).Command("get", "configmaps", "-A", "-w"))
		testbed.Check(t, atHome.AwaitOutput("at-home"))
		watch := testbed.Background(t, kubectl.Command("get", "configmaps", "-A", "-w"))
		testbed.Check(t, watch.AwaitOutput("alpha-"+shop+"-ci"))
		bed.Cluster.Kubectl.Run("-n", shop, "create", "configmap", "hidden").OK(t)
		alpha.Cluster.Kubectl.Run("-n", other, "create", "configmap", "hidden").OK(t)
		alpha.Cluster.Kubectl.Run("-n", shop, "create", "configmap", "later").OK(t)
		testbed.Check(t, watch.AwaitOutput("later"))
		if strings.Contains(watch.Output(), "hidden") {
			t.Errorf("the watch showed:\n%s", watch.Output())
		}
		bed.Cluster.Kubectl.Run("-n", shop, "create", "configmap", "last").OK(t)
		testbed.Check(t, atHome.AwaitOutput("last"))
		if strings.Contains(atHome.Output(), "later") {
			t.Errorf("the management cluster's watch showed:\n%s", atHome.Output())
		}
	})
	t.Run("refusals", func(t *testing.T) {
		kubectl.Run("-n", other, "get", "configmaps").Fails(t, "Forbidden")
		s.Get(t, bed.Provider.Token("bob", home), "/clusters/alpha/api/v1/namespaces/"+shop+"/configmaps").Want(t, http.StatusForbidden)
		s.Get(t, bed.Provider.Token("bob", shop), "/api/v1/namespaces/"+shop+"/configmaps").Want(t, http.StatusForbidden)
	})
	t.Run("a continue token", func(t *testing.T) {
		const list = "/api/v1/configmaps?limit=1&continue="
		next := url.QueryEscape(listMetaOf(t, s.Get(t, token, "/clusters/alpha"+list)).Continue)
		s.Get(t, token, "/clusters/alpha"+list+next).Want(t, http.StatusOK)
		s.Get(t, token, list+next).Want(t, http.StatusGone, "was not issued for")
	})
	t.Run("apply, explain and a checked write", func(t *testing.T) {
		apply := func(data string, flags ...string) testbed.Result {
			manifest := "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: paint}\n" + data
			return kubectl.Input(manifest, append([]string{"-n", shop, "apply", "-f", "-"}, flags...)...)
		}
		apply("data: {color: green}").OK(t)
		apply("data: {color: blue}").OK(t)
		apply("data: {color: red}").Fails(t, "nothing is red")
		apply("data: {color: red}", "--server-side", "--force-conflicts").Fails(t, "nothing is red")
		apply("dta: {}").Fails(t, "dta")
		wantPrinted(t, alpha.Cluster.Kubectl.Run("-n", shop, "get", "configmap", "paint", "-o", "jsonpath={.data.color}").OK(t), "^blue$")
		wantPrinted(t, kubectl.Run("explain", "configmap.data").OK(t), "FIELD: data")
	})
	t.Run("the fields that checks read", func(t *testing.T) {
		wantPrinted(t, s.Run("check", "--live", "--cluster", "alpha").OK(t), "ok +checks")
		misspelt := strings.Replace(fleetGuard, "?data", "?dta", 1) + movedTo("alpha", testbed.Tenant(shop, "edit", shop))
		text := "{apiVersion: gatehouse.dev/v1, kind: Gateway, spec: {sources: [{name: corp, tokenFile: {path: none}}]}}" + misspelt + fileCluster("alpha")
		testbed.Check(t, testbed.WriteFile(s.Path("misspelt.yaml"), []byte(text)))
		wantPrinted(t, testbed.Run(s.Command("check", "--live", "--cluster", "alpha", "--config", s.Path("misspelt.yaml"))).Stdout, "warn +checks .*dta")
	})
	t.Run("streams", func(t *testing.T) {
		pod := alpha.Pod(t, shop)
		logs := testbed.Background(t, kubectl.Command("-n", shop, "logs", "-f", pod.Name))
		pod.Print("a line")
		testbed.Check(t, logs.AwaitOutput("a line"))
		for _, kubectl := range []testbed.Kubectl{kubectl, kubectl.SPDY()} {
			checkKubectlExec(t, kubectl, pod)
			checkKubectlPortForward(t, kubectl, pod)
		}
	})
	t.Run("a recorded shell", func(t *testing.T) {
		s.kubectlInAlpha(t, bed.Provider.Token("rita", other)).Run("-n", other, "exec", alpha.Pod(t, other).Name, "--", "echo", "seen").OK(t)
		id := awaitRecording(t, s.Gatehouse, "rita", "seen").ID
		wantPrinted(t, s.Run("recording", "list").OK(t), "USER +CLUSTER +TENANT", "corp:rita +alpha +"+other)
		wantPrinted(t, s.Run("recording", "play", id).OK(t), "seen")
	})
	t.Run("access on request", func(t *testing.T) {
		checkFleetAccess(t, s, prod)
		wantPrinted(t, testbed.Receive(t, messages), "asks for admin in tenant "+prod+" of cluster alpha")
	})
	t.Run("a limit", func(t *testing.T) {
		token, watch := bed.Provider.Token("sam", slow), "/clusters/alpha/api/v1/namespaces/"+slow+"/configmaps?watch=true"
		if first := s.Open(t, s.Request(t, token, http.MethodGet, watch, "")); first.StatusCode != http.StatusOK {
			t.Fatalf("the first watch got %s", first.Status)
		}
		s.Get(t, token, watch).Want(t, http.StatusTooManyRequests, "streams")
	})
	t.Run("audit records and metrics", func(t *testing.T) {
		event := s.AwaitAudit(t, auditv1.StageResponseComplete, "configmaps/paint")
		if event.Annotations["gatehouse.dev/cluster"] != "alpha" || event.User.Username != "corp:alice" || event.ObjectRef.Namespace != shop {
			t.Errorf("the record is %+v", event)
		}
		for _, name := range []string{"gatehouse_cluster_requests_total", "gatehouse_cluster_up"} {
			if value, err := s.Metric(name, "cluster", "alpha"); err != nil || value == 0 {
				t.Errorf("%s is %v: %v", name, value, err)
			}
		}
	})
}

func checkFleetAccess(t *testing.T, s filesFleet, tenant string) {
	token, secrets := bed.Provider.Token("olga", "oncall"), "/clusters/alpha/api/v1/namespaces/"+tenant+"/secrets"
	asker := accessUser{at: s.Gatehouse, token: token, kubectl: s.kubectlInAlpha(t, token)}
	lead := userAt(t, s.Gatehouse, bed.Provider.Token("lena", "leads"))
	s.Get(t, token, secrets).Want(t, http.StatusForbidden, "gatehouse access request --tenant "+tenant)
	id := asker.ask(t, tenant, "admin", "1h")
	wantPrinted(t, lead.gatehouse("access", "list").OK(t), "REQUESTER +CLUSTER +TENANT", "corp:olga +alpha +"+tenant)
	wantPrinted(t, lead.gatehouse("access", "approve", id).OK(t), "holds admin in tenant "+tenant+" of cluster alpha")
	s.Get(t, token, secrets).Want(t, http.StatusOK)
	if event := s.AwaitAudit(t, auditv1.StageResponseComplete, `"verb":"approve"`); event.Annotations["gatehouse.dev/cluster"] != "alpha" {
		t.Errorf("the approval's record is %+v", event)
	}
	watch := testbed.Background(t, asker.kubectl.Command("-n", tenant, "get", "serviceaccounts", "-w"))
	testbed.Check(t, watch.AwaitOutput("default"))
	lead.gatehouse("access", "end", id).OK(t)
	testbed.Receive(t, watch.Done())
	s.Get(t, token, secrets).Want(t, http.StatusForbidden)
}

func checkIdleCluster(t *testing.T, alpha *testbed.Bed) {
	team := testbed.Name("idle")
	tenant := func(namespaces ...string) string {
		return movedTo("alpha", testbed.Tenant(team, "edit", namespaces...))
	}
	s := startFilesFleet(t, alpha, testbed.GatehouseOptions{Spec: "workloadClusters: {idleTimeout: 1s}", Documents: tenant(team, team+"-b")})
	const list = "/clusters/alpha/api/v1/configmaps"
	token := bed.Provider.Token("alice", team)
	awaitIdle := func() {
		t.Helper()
		testbed.Eventually(t, func() error {
			metrics, err := s.AdminGet("/metrics")
			if strings.Contains(metrics, "gatehouse_cluster_up{") {
				return errors.New("the cluster is still in use")
			}
			return err
		})
	}
	firstEventSince := func(version string) string {
		t.Helper()
		watch := s.Open(t, s.Request(t, token, http.MethodGet, list+"?watch=true&resourceVersion="+version, ""))
		defer watch.Body.Close()
		line, _ := bufio.NewReader(watch.Body).ReadString('\n')
		return line
	}

	version := listMetaOf(t, s.Get(t, token, list)).ResourceVersion
	awaitIdle()
	alpha.Cluster.Kubectl.Run("-n", team, "create", "configmap", "meanwhile").OK(t)
	wantPrinted(t, firstEventSince(version), `"ADDED".*meanwhile`)

	// A new namespace has an object that is older than the version, and would never be sent.
	alpha.Cluster.Kubectl.Run("create", "namespace", team+"-c").OK(t)
	alpha.Cluster.Kubectl.Run("-n", team+"-c", "create", "configmap", "older").OK(t)
	version = listMetaOf(t, s.Get(t, token, list)).ResourceVersion
	awaitIdle()
	s.change(t, tenant(team, team+"-b", team+"-c"))
	alpha.Cluster.Kubectl.Run("-n", team, "create", "configmap", "newer").OK(t)
	wantPrinted(t, firstEventSince(version), `"code": ?410`)
	s.Get(t, token, list).Want(t, http.StatusOK, "older", "newer")
}
