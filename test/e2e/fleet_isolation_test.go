package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

// A misconduct answers for a stand-in cluster. It reports false to leave a request to an honest answer.
type misconduct func(w http.ResponseWriter, r *http.Request) bool

func forCallers(answer func(http.ResponseWriter, *http.Request)) misconduct {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Impersonate-User") == "" || strings.HasSuffix(r.URL.Path, "reviews") {
			return false
		}
		answer(w, r)
		return true
	}
}

func forPath(end string, answer func(http.ResponseWriter, *http.Request)) misconduct {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, end) {
			return false
		}
		answer(w, r)
		return true
	}
}

// endless sends start, and then the part until the reader leaves.
func endless(code int, start, part string) func(http.ResponseWriter, *http.Request) {
	parts := strings.Repeat(part, (32<<10)/len(part)+1)
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		_, err := io.WriteString(w, start)
		for err == nil {
			_, err = io.WriteString(w, parts)
		}
	}
}

// stalling sends that much of an answer, and then no more.
func stalling(start string, bytes int) func(http.ResponseWriter, *http.Request) {
	text := start + strings.Repeat("x", bytes)
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}
}

func misconducts(elsewhere string) map[string]misconduct {
	hang := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	redirect := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", elsewhere)
		w.WriteHeader(http.StatusTemporaryRedirect)
	}
	words := strings.Repeat(`"word",`, 20_000) + `"word"`
	return map[string]misconduct{
		"hangs":             forPath("", hang),
		"hangs-later":       forCallers(hang),
		"redirects":         forCallers(redirect),
		"redirects-own":     forPath("", redirect),
		"endless-roles":     forPath("/clusterroles", endless(200, `{"items":[{"rules":[`, `{},`)),
		"endless-discovery": forPath("/api/v1", endless(200, `{"resources":[`, `{},`)),
		"endless-reviews":   forPath("reviews", endless(201, `{"status":{"resourceRules":[`, `{},`)),
		"endless-item":      forCallers(endless(200, `{"items":[{"data":"`, "x")),
		"endless-members":   forCallers(endless(200, `{`, `"key":"value",`)),
		"endless-error":     forCallers(endless(500, `{"message":"`, "x")),
		"stalls-in-an-item": forCallers(stalling(`{"type":"ADDED","object":{"data":"`, 7<<20)),
		"long-header":       forCallers(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Long", strings.Repeat("x", 4<<20)) }),
		"vast-role": forPath("/clusterroles", func(w http.ResponseWriter, r *http.Request) {
			name := strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
			fmt.Fprintf(w, `{"items":[{"metadata":{"name":%q},"rules":[{"verbs":["*"],"apiGroups":[%[2]s],"resources":[%[2]s]}]}]}`, name, words)
		}),
	}
}

func answerHonestly(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	switch {
	case r.URL.Query().Has("watch"):
		stalling("", 0)(w, r)
	case strings.HasSuffix(r.URL.Path, "/clusterroles"):
		fmt.Fprintf(w, `{"metadata":{"resourceVersion":"5"},"items":[{"metadata":{"name":%q},"rules":[{"verbs":["*"],"apiGroups":["*"],"resources":["*"]}]}]}`, name)
	case strings.HasSuffix(r.URL.Path, "/api/v1"):
		_, _ = io.WriteString(w, `{"resources":[{"name":"secrets","namespaced":true}]}`)
	case strings.HasSuffix(r.URL.Path, "reviews"):
		_, _ = io.WriteString(w, `{"status":{"allowed":true}}`)
	default:
		_, _ = io.WriteString(w, `{"metadata":{"resourceVersion":"5"},"items":[]}`)
	}
}

// startStandIns serves each misconduct under a path of its name, and fails the test for any credential but theirs.
func startStandIns(t *testing.T, all map[string]misconduct) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _, _ := strings.Cut(r.URL.Path[1:], "/")
		if got := r.Header["Authorization"]; len(got) != 1 || got[0] != "Bearer for-"+name {
			t.Errorf("%s was sent the credential %q", r.URL, got)
		}
		w.Header().Set("Content-Type", "application/json")
		if !all[name](w, r) {
			answerHonestly(w, r)
		}
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{bed.CA.Server().TLS}, MinVersion: tls.VersionTLS12}
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server
}

func clusterWithTenant(name, kubeconfig, tenant, group string, namespaces ...string) string {
	return fmt.Sprintf(`
---
{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: %s}, spec: {kubeconfig: %q}}
---
{apiVersion: gatehouse.dev/v1, kind: Tenant, metadata: {name: %s}, spec: {cluster: %[1]s, namespaces: [%[5]s], members: [{source: corp, group: %[4]s, profile: edit}]}}
`, name, kubeconfig, tenant, group, strings.Join(namespaces, ", "))
}

func TestHostileClustersCostOnlyTheirOwnCallers(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("a process's peak memory is read from /proc")
	}
	// The calm cluster is the real apiserver under another instance's credential.
	calm, managed := testbed.Name("calm"), testbed.Name("managed")
	installed := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(calm, "edit", calm)})
	testbed.Check(t, installed.Apply())
	documents := testbed.Tenant(managed, "edit", managed) + clusterWithTenant("calm", installed.Path("upstream.kubeconfig"), calm, calm, calm)
	all := misconducts("/../calm/api/v1/namespaces/" + calm + "/secrets")
	standIns := startStandIns(t, all)
	for name := range all {
		path := installed.Path(name + ".kubeconfig")
		own := &rest.Config{Host: standIns.URL + "/" + name, BearerToken: "for-" + name, TLSClientConfig: rest.TLSClientConfig{CAData: bed.CA.CertPEM}}
		testbed.Check(t, testbed.WriteKubeconfig(path, own))
		documents += clusterWithTenant(name, path, name, "victims", "a", "b")
	}
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: documents, Env: []string{"GOMEMLIMIT=" + strconv.Itoa(memoryCap/10*9)}, WithoutRace: true})
	inCalm := *g
	inCalm.URL += "/clusters/calm"
	management, workload := &overloadSite{T: t, bed: bed, g: g, calm: managed}, &overloadSite{T: t, bed: bed, g: &inCalm, calm: calm}
	defer management.keepWorking()()
	defer workload.keepWorking()()

	codes := callEachStandIn(t, g, all)
	for name, want := range map[string]int{
		"hangs": 503, "redirects-own": 503, "endless-roles": 503, "vast-role": 503, "endless-discovery": 503,
		"redirects": 502, "endless-error": 502, "endless-item": 502, "endless-members": 502, "long-header": 503,
	} {
		if codes[name][want] == 0 {
			t.Errorf("the cluster that %s gave %v, and never %d", name, codes[name], want)
		}
	}
	if followed, err := g.AuditEvents(`"corp:user-of-redirects"`); err != nil || len(followed) == 0 {
		t.Errorf("%d records, %v", len(followed), err)
	} else if slices.ContainsFunc(followed, func(e auditv1.Event) bool { return e.Annotations["gatehouse.dev/cluster"] != "redirects" }) {
		t.Error("a client followed a redirect to another cluster")
	}
	if _, err := g.AdminGet("/readyz"); err != nil {
		t.Error(err)
	}
	for name, want := range map[string]float64{"calm": 1, "hangs": 0, "endless-roles": 0} {
		if up, err := g.Metric("gatehouse_cluster_up", "cluster", name); up != want || err != nil {
			t.Errorf("%s is up: %v, %v", name, up, err)
		}
	}
	management.wantWithinCap(t)
}

// callEachStandIn makes every kind of call that Gatehouse reads the answer to,
// many at once, and gives each as long as a cluster has to start. It counts the answers.
func callEachStandIn(t *testing.T, g *testbed.Gatehouse, all map[string]misconduct) map[string]map[int]int {
	const eachAtOnce, patience = 12, 8 * time.Second
	calls := []apiCall{
		{method: "GET", path: "/api/v1/secrets"},
		{method: "GET", path: "/api/v1/secrets?watch=true&resourceVersion=9"},
		{method: "GET", path: "/api/v1/secrets?watch=true"},
		{method: "POST", path: "/api/v1/namespaces/a/secrets", body: `{"metadata": {"name": "x"}}`},
		{method: "POST", path: "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", body: `{"spec": {"namespace": "a"}}`},
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var mu sync.Mutex
	var callers sync.WaitGroup
	codes := map[string]map[int]int{}
	for name := range all {
		own, caller := map[int]int{}, newAPICaller(t, g.Config(bed.Provider.Token("user-of-"+name, "victims")))
		codes[name] = own
		for i := range eachAtOnce * len(calls) {
			callers.Go(func() {
				call := calls[i%len(calls)]
				request, _ := http.NewRequestWithContext(ctx, call.method, g.URL+"/clusters/"+name+call.path, strings.NewReader(call.body)) // it is well formed
				request.Header.Set("Content-Type", asJSON)
				response, err := caller.client.Do(request)
				if err != nil {
					return
				}
				defer response.Body.Close()
				_, _ = io.CopyN(io.Discard, response.Body, 1<<20)
				mu.Lock()
				defer mu.Unlock()
				own[response.StatusCode]++
			})
		}
	}
	callers.Wait()
	t.Log(codes)
	return codes
}
