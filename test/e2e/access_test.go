package e2e

import (
	"bytes"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestAnApprovalOnOneReplicaOpensAShellOnTheOtherUntilItEnds(t *testing.T) {
	t.Parallel()
	s := startAccessSite(t, 2, testbed.GatehouseOptions{})
	a, b := s.replicas[0], s.replicas[1]
	pod := bed.Pod(t, s.tenant)
	alice, lead := userAt(t, a, bed.Provider.Token("alice", "oncall")), userAt(t, b, bed.Provider.Token("lena", "leads"))
	shell := []string{"-n", s.tenant, "exec", pod.Name, "--", "sh", "-c", "echo open; sleep 600"}

	// The command that the denial gives is the one that is run.
	refused := alice.kubectl.Run(shell...)
	refused.Fails(t, "needs an approved request")
	hint := regexp.MustCompile("`gatehouse (access request [^`]+)`").FindStringSubmatch(refused.Stderr)
	if hint == nil {
		t.Fatalf("the denial has no command: %s", refused.Stderr)
	}
	waiting := testbed.Background(t, a.Command(append(strings.Fields(hint[1]), "--wait", "--kubeconfig", alice.kubectl.Kubeconfig)...))
	testbed.Check(t, waiting.AwaitOutput("gatehouse access approve"))
	id := regexp.MustCompile(`approve (\w+)`).FindStringSubmatch(waiting.Output())[1]
	a.Get(t, alice.token, s.secrets()).Want(t, http.StatusForbidden)

	lead.gatehouse("access", "approve", id).OK(t)
	testbed.Check(t, waiting.Wait())
	open := testbed.Background(t, alice.kubectl.Command(shell...))
	testbed.Check(t, open.AwaitOutput("open"))
	if who := alice.gatehouse("whoami").OK(t); !strings.Contains(who, "approval "+id) || !strings.Contains(who, "on request, up to 4h") || !strings.Contains(who, "oncall") {
		t.Errorf("whoami says:\n%s", who)
	}
	a.Get(t, bed.Provider.Token("bob", "oncall"), s.secrets()).Want(t, http.StatusForbidden)
	a.Get(t, bed.Provider.Token("alice"), s.secrets()).Want(t, http.StatusForbidden)

	lead.gatehouse("access", "end", id, "--note", "resolved").OK(t)
	ended := time.Now()
	testbed.Receive(t, open.Done())
	cut := a.AwaitAudit(t, auditv1.StageResponseComplete, "sleep")
	if late := cut.StageTimestamp.Sub(ended); cut.Annotations["gatehouse.dev/approval"] != id || late > 5*time.Second {
		t.Errorf("the shell was cut %s after the end, with %v", late, cut.Annotations)
	}
	t.Logf("cut %s after `access end` on the other replica returned", cut.StageTimestamp.Sub(ended))
	s.awaitChanges(t, id, "approve by corp:lena", "end by corp:lena", "request by corp:alice")

	id = alice.ask(t, s.tenant, "admin", "8s")
	lead.gatehouse("access", "approve", id).OK(t)
	awaitCode(t, a, alice.token, s.secrets(), http.StatusOK)
	open = testbed.Background(t, alice.kubectl.SPDY().Command("-n", s.tenant, "exec", pod.Name, "--", "sh", "-c", "echo again; sleep 600"))
	testbed.Check(t, open.AwaitOutput("again"))
	testbed.Receive(t, open.Done())
	late := a.AwaitAudit(t, auditv1.StageResponseComplete, "again").StageTimestamp.Sub(alice.requests(t)[id].Until)
	if late < 0 || late > 5*time.Second {
		t.Errorf("the shell was cut %s after the approval expired", late)
	}
	t.Logf("cut %s after the approval expired", late)
	for _, g := range s.replicas {
		g.Get(t, alice.token, s.secrets()).Want(t, http.StatusForbidden, "gatehouse access request")
	}
	s.awaitChanges(t, id, "approve by corp:lena", "end by host", "request by corp:alice")
}

// raceAnswers sends each answer to both replicas at once, and returns the
// request as those that succeeded saw it.
func raceAnswers(t *testing.T, s accessSite, id string, verbs []string) (won []listedRequest) {
	var mu sync.Mutex
	var racers sync.WaitGroup
	for i, verb := range verbs {
		for _, g := range s.replicas {
			req := g.Request(t, bed.Provider.Token(fmt.Sprint("lead-", i), "leads"), http.MethodPost, "/gatehouse/v1/access/"+verb, `{"id": "`+id+`"}`)
			racers.Go(func() {
				transport := bed.CA.Transport()
				defer transport.CloseIdleConnections()
				resp, err := transport.RoundTrip(req)
				if err != nil {
					t.Error(err)
					return
				}
				defer resp.Body.Close()
				var seen listedRequest
				if json.NewDecoder(resp.Body).Decode(&seen) == nil && resp.StatusCode == http.StatusOK {
					mu.Lock()
					defer mu.Unlock()
					won = append(won, seen)
				}
			})
		}
	}
	racers.Wait()
	return won
}

func TestRacesAndCrashesNeverGiveALongerOrSecondGrant(t *testing.T) {
	t.Parallel()
	s := startAccessSite(t, 2, testbed.GatehouseOptions{Relay: true})
	a, b := s.replicas[0], s.replicas[1]
	alice, lead := userAt(t, b, bed.Provider.Token("alice", "oncall")), userAt(t, b, bed.Provider.Token("lena", "leads"))
	wantAccess := func(code int) {
		t.Helper()
		for _, g := range s.replicas {
			awaitCode(t, g, alice.token, s.secrets(), code)
		}
	}
	// settled requires that the stored answer is the only one, and leaves no access.
	settled := func(id string, won []listedRequest) {
		t.Helper()
		stored := alice.requests(t)[id]
		if len(won) > 1 || (len(won) == 1 && won[0] != stored) {
			t.Fatalf("the answers that succeeded are %+v, and the stored one %+v", won, stored)
		}
		if again := raceAnswers(t, s, id, []string{"approve"}); len(again) > 0 || alice.requests(t)[id] != stored {
			t.Fatalf("%+v was approved again: %+v", stored, again)
		}
		if stored.Status == "approved" {
			wantAccess(http.StatusOK)
			lead.gatehouse("access", "end", id).OK(t)
		}
		wantAccess(http.StatusForbidden)
	}

	for _, verbs := range [][]string{{"approve", "approve", "approve"}, {"approve", "deny", "approve"}, {"deny", "approve"}, {"approve", "deny"}} {
		id := alice.ask(t, s.tenant, "admin", "1h")
		won := raceAnswers(t, s, id, verbs)
		if len(won) != 1 {
			t.Fatalf("%d of the answers %q succeeded", len(won), verbs)
		}
		settled(id, won)
	}
	for range 3 {
		id := alice.ask(t, s.tenant, "admin", "1h")
		raceAnswers(t, s, id, []string{"approve", "end"})
		if got := alice.requests(t)[id]; got.Status != "withdrawn" && got.Status != "ended" {
			t.Fatalf("after a race with its end, the request is %+v", got)
		}
		wantAccess(http.StatusForbidden)
	}

	// The replica dies just before its answer is stored, and then just after.
	for _, stores := range []bool{false, true} {
		id := alice.ask(t, s.tenant, "admin", "1h")
		a.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
			body, _ := io.ReadAll(r.Body) // the relay has it in memory
			r.Body = io.NopCloser(bytes.NewReader(body))
			if !bytes.Contains(body, []byte(`"gatehouse.dev/state":"access"`)) {
				apiserver.ServeHTTP(w, r)
				return
			}
			if stores {
				apiserver.ServeHTTP(httptest.NewRecorder(), r)
			}
			a.Kill()
		})
		userAt(t, a, lead.token).gatehouse("access", "approve", id).Fails(t, "reach Gatehouse")
		a.Relay.Intercept(nil)
		testbed.Check(t, a.Start())
		if stores {
			a.Get(t, alice.token, s.secrets()).Want(t, http.StatusOK) // from its first answer on
			settled(id, nil)
		} else {
			a.Get(t, alice.token, s.secrets()).Want(t, http.StatusForbidden)
			settled(id, raceAnswers(t, s, id, []string{"approve", "deny"}))
		}
	}
	a.Kill()
	testbed.Check(t, a.Start())
	a.Get(t, alice.token, s.secrets()).Want(t, http.StatusForbidden)
}

func TestNobodyApprovesTheirOwnRequestOrSeesAnothers(t *testing.T) {
	t.Parallel()
	glass := testbed.Name("glass")
	s := startAccessSite(t, 1, testbed.GatehouseOptions{
		Documents: strings.Replace(onRequestTenant(glass, "view", glass), "maxDuration: 4h", "maxDuration: 4h, selfApprove: true", 1),
	})
	g := s.replicas[0]
	alice := userAt(t, g, bed.Provider.Token("alice", "oncall", "leads"))
	id := alice.ask(t, s.tenant, "admin", "1h")

	issued := func(user string) string {
		token := strings.TrimSpace(g.Run("token", "create", "--user", user, "--group", "leads", "--ttl", "1h").OK(t))
		awaitCode(t, g, token, "/gatehouse/v1/whoami", http.StatusOK)
		return token
	}
	for name, token := range map[string]string{
		"the same token":                 alice.token,
		"the name in another source":     issued("ALICE"),
		"the address as a name":          issued("alice@example.com"),
		"another name, the same address": bed.Provider.Mint(testbed.Claims{"sub": "a2", "email": "Alice@example.com", "email_verified": true, "groups": "leads"}),
	} {
		t.Run(name, func(t *testing.T) { userAt(t, g, token).gatehouse("access", "approve", id).Fails(t, "its own") })
	}

	peer := userAt(t, g, bed.Provider.Token("bob", "oncall"))
	for _, verb := range []string{"approve", "deny", "end"} {
		peer.gatehouse("access", verb, id).Fails(t, "has no request "+id)
	}
	if seen := peer.requests(t); len(seen) > 0 {
		t.Errorf("another requester sees %v", seen)
	}
	form := g.Request(t, bed.Provider.Token("lena", "leads"), http.MethodPost, "/gatehouse/v1/access/approve", `{"id": "`+id+`"}`)
	form.Header.Set("Content-Type", "text/plain")
	g.Do(t, form).Want(t, http.StatusBadRequest, "application/json")
	longer := g.Request(t, bed.Provider.Token("lena", "leads"), http.MethodPost, "/gatehouse/v1/access/approve", `{"id": "`+id+`", "seconds": 9999}`)
	g.Do(t, longer).Want(t, http.StatusBadRequest)
	g.Get(t, "", "/gatehouse/v1/access").Want(t, http.StatusUnauthorized)
	g.Get(t, alice.token, s.secrets()).Want(t, http.StatusForbidden)

	request := []string{"access", "request", "--tenant", s.tenant, "--profile", "admin", "--for", "1h", "--reason", "why"}
	peer.gatehouse(append(request, "--for", "5h")...).Fails(t, "at most 4h")
	peer.gatehouse(append(request, "--profile", "cluster-admin")...).Fails(t, "it can ask for", "admin in tenant "+s.tenant)
	peer.gatehouse(append(request, "--reason", "one\n\x1b[2Jtwo")...).Fails(t, "control character")
	userAt(t, g, bed.Provider.Token("eve")).gatehouse(request...).Fails(t, "cannot ask for any access")

	own := peer.ask(t, glass, "view", "1h")
	peer.gatehouse("access", "approve", own).OK(t)
	// The second is answered by Gatehouse itself, and is under the approval all the same.
	for _, answer := range []testbed.Response{
		g.Get(t, peer.token, "/api/v1/namespaces/"+glass+"/pods").Want(t, http.StatusOK),
		g.Do(t, g.Request(t, peer.token, http.MethodPost, "/api/v1/namespaces", `{"metadata": {"name": "`+glass+`"}}`)).Want(t, http.StatusConflict),
	} {
		if noted := g.AwaitAudit(t, auditv1.StageResponseComplete, answer.Header.Get("Audit-Id")).Annotations; noted["gatehouse.dev/approval"] != own {
			t.Errorf("the audit record has %v", noted)
		}
	}
	g.Get(t, peer.token, s.secrets()).Want(t, http.StatusForbidden)

	waiting := testbed.Background(t, g.Command(append(request, "--wait", "--kubeconfig", peer.kubectl.Kubeconfig)...))
	testbed.Check(t, waiting.AwaitOutput("gatehouse access approve"))
	denied := regexp.MustCompile(`approve (\w+)`).FindStringSubmatch(waiting.Output())[1]
	alice.gatehouse("access", "deny", denied, "--note", "not now").OK(t)
	if err := waiting.Wait(); err == nil || !strings.Contains(waiting.Output(), "denied by corp:alice") || !strings.Contains(waiting.Output(), "not now") {
		t.Errorf("--wait ended with %v: %s", err, waiting.Output())
	}
	s.awaitChanges(t, denied, "deny by corp:alice", "request by corp:bob")

	explained := g.Run("explain", "--live", "--source", "corp", "--user", "bob", "--group", "oncall", "-n", s.tenant, "get", "secrets")
	explained.Fails(t, "needs an approved request", "for up to 4h", "source corp, group leads")
}

func TestKubectlShowsOneDenialToACallerWhoCanOnlyAsk(t *testing.T) {
	t.Parallel()
	own := testbed.Name("own")
	s := startAccessSite(t, 1, testbed.GatehouseOptions{Documents: `---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: ` + own + `}
spec:
  namespaces: [` + own + `]
  passthrough: {usernamePrefix: "` + own + `:"}
  members: [{source: corp, group: own-names, onRequest: {maxDuration: 1h, selfApprove: true}}]
`})
	const manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: any}}"
	for group, tenant := range map[string]string{"oncall": s.tenant, "own-names": own} {
		kubectl := s.replicas[0].Kubectl(t, bed.Provider.Token("alice", group))
		for _, command := range []string{"get pods", "get pods -A", "get namespaces", "exec web -- true", "logs web", "create -f -", "auth can-i get pods"} {
			refused := kubectl.Input(manifest, strings.Fields("-n "+tenant+" "+command)...)
			refused.Fails(t, "Error from server (Forbidden)", "gatehouse access request --tenant "+tenant)
			if strings.Count(refused.Stderr, "\n") != 1 || refused.Stdout != "" {
				t.Errorf("%s: kubectl %s gave %+v", group, command, refused)
			}
		}
	}
}

func TestACheckThatARequestWouldLiftSaysSo(t *testing.T) {
	t.Parallel()
	name := testbed.Name("checked")
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: onRequestTenant(name, "edit", name) + `    - {source: corp, everyone: true, profile: drafts}
---
apiVersion: gatehouse.dev/v1
kind: Profile
metadata: {name: drafts}
spec:
  rules:
    - {apiGroups: [""], resources: [configmaps], verbs: [create], checks: [{expression: "object.metadata.name == 'draft'", message: only drafts}]}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: ` + name + `-own-names}
spec:
  namespaces: [` + name + `]
  passthrough: {usernamePrefix: "` + name + `:"}
  members: [{source: corp, group: own-names}]
`})
	create := func(token string) testbed.Response {
		return g.Do(t, g.Request(t, token, http.MethodPost, "/api/v1/namespaces/"+name+"/configmaps", `{"metadata": {"name": "final"}}`))
	}
	wantKubernetesStatus(t, create(bed.Provider.Token("alice", "oncall")), http.StatusForbidden, "only drafts", "gatehouse access request --tenant "+name+" --profile edit")
	// The apiserver words a passthrough member's refusal, so the command comes beside it.
	paul := bed.Provider.Token("paul", "oncall", "own-names")
	denied := g.Get(t, paul, "/api/v1/namespaces/"+name+"/secrets/any").Want(t, http.StatusForbidden, `User \"`+name+":paul")
	if warning := denied.Header.Get("Warning"); !strings.Contains(warning, "gatehouse access request --tenant "+name) {
		t.Errorf("the warning is %q", warning)
	}
	if other := create(bed.Provider.Token("eve")).Want(t, http.StatusForbidden); strings.Contains(other.Body, "access request") {
		t.Errorf("somebody who cannot ask is told to: %s", other.Body)
	}
}

func TestAnApprovalEndsForGoodWithItsHoldersEligibility(t *testing.T) {
	t.Parallel()
	s := startAccessSite(t, 1, testbed.GatehouseOptions{})
	g := s.replicas[0]
	documents := g.Options.Documents
	alice, lead := userAt(t, g, bed.Provider.Token("alice", "oncall")), userAt(t, g, bed.Provider.Token("lena", "leads"))
	reload := func(from, to string) { testbed.Check(t, g.Reload(strings.Replace(documents, from, to, 1))) }
	for _, c := range []struct {
		name, note    string
		lose, restore func()
	}{
		{"revoked", "revoked",
			func() { g.Run("revoke", "--source", "corp", "--user", "alice@example.com").OK(t) },
			func() { g.Run("unrevoke", "--source", "corp", "--user", "alice@example.com").OK(t) }},
		{"removed", "no longer offers", func() { reload("group: oncall", "group: others") }, func() { reload("", "") }},
		{"shortened", "no longer offers", func() { reload("4h", "1h") }, func() { reload("", "") }},
	} {
		id, pending := alice.ask(t, s.tenant, "admin", "2h"), alice.ask(t, s.tenant, "admin", "2h")
		lead.gatehouse("access", "approve", id).OK(t)
		watch := g.Open(t, g.Request(t, alice.token, http.MethodGet, s.secrets()+"?watch=1", ""))
		c.lose()
		if _, err := io.ReadAll(watch.Body); err != nil || watch.StatusCode != http.StatusOK {
			t.Fatalf("%s: the watch got %s, and ended with %v", c.name, watch.Status, err)
		}
		s.awaitChanges(t, id, "approve by corp:lena", "end by host", "request by corp:alice")
		s.awaitChanges(t, pending, "request by corp:alice", "withdraw by host")
		c.restore()
		awaitCode(t, g, alice.token, s.secrets(), http.StatusForbidden)
		if got := alice.requests(t)[id]; got.Status != "ended" || !strings.Contains(got.Note, c.note) {
			t.Errorf("%s: the request is %+v", c.name, got)
		}
		lead.gatehouse("access", "approve", pending).Fails(t, "already withdrawn")
	}
}

func TestTheWebhookGetsAReasonAsText(t *testing.T) {
	t.Parallel()
	var failed atomic.Bool
	messages := make(chan string, 10)
	slack := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body struct {
			Text   string
			Mrkdwn *bool
		}
		err := json.NewDecoder(r.Body).Decode(&body)
		switch {
		case failed.CompareAndSwap(false, true):
			w.WriteHeader(http.StatusServiceUnavailable)
		case err != nil || body.Mrkdwn == nil || *body.Mrkdwn || r.URL.Path != "/services/the-secret" || r.Header.Get("Content-Type") != "application/json":
			t.Errorf("%s got %+v: %v", r.URL, body, err)
		default:
			messages <- body.Text
		}
	}))
	slack.TLS = &tls.Config{Certificates: []tls.Certificate{bed.CA.Server().TLS}}
	slack.StartTLS()
	t.Cleanup(slack.Close)
	s := startAccessSite(t, 1, testbed.GatehouseOptions{
		Spec:  "accessRequests: {expireAfter: 2s, webhook: {urlFile: slack-url, caFile: ca.crt}}",
		Files: map[string]string{"slack-url": slack.URL + "/services/the-secret\n"},
	})
	g := s.replicas[0]
	alice, lead := userAt(t, g, bed.Provider.Token("alice", "oncall")), userAt(t, g, bed.Provider.Token("lena", "leads"))

	const reason = `<!channel> <https://example.com|"approve"> & \n`
	id := strings.TrimSpace(alice.gatehouse("access", "request", "--tenant", s.tenant, "--profile", "admin", "--for", "90m", "--reason", reason).OK(t))
	want := fmt.Sprintf("corp:alice asks for admin in tenant %s for 1h30m at %s.\nTo approve: gatehouse access approve %s\nTo deny: gatehouse access deny %[3]s\n", s.tenant, g.URL, id) +
		`Reason: &lt;!channel&gt; &lt;https://example.com|"approve"&gt; &amp; \n`
	if got := testbed.Receive(t, messages); got != want {
		t.Errorf("the message is\n%s\nwant\n%s", got, want)
	}
	if listed := lead.gatehouse("access", "list").OK(t); !strings.Contains(listed, reason) {
		t.Errorf("the list is:\n%s", listed)
	}
	if event := g.AwaitAudit(t, auditv1.StageResponseComplete, "request accessrequests"); event.Annotations["gatehouse.dev/request-reason"] != reason {
		t.Errorf("the audit record has %v", event.Annotations)
	}
	alice.awaitStatus(t, id, "expired")
	lead.gatehouse("access", "approve", id).Fails(t, "has expired")

	testbed.Check(t, g.AwaitReload("failure", func() error {
		g.Options.Spec = "accessRequests: {webhook: {urlFile: absent}}"
		return g.WriteConfig()
	}))
	if logs := g.Logs(); strings.Contains(logs, "the-secret") || !strings.Contains(logs, "read urlFile") {
		t.Errorf("the log is:\n%s", logs)
	}
}

func TestAnApprovalIsABarrierForMergedWatches(t *testing.T) {
	forEachSource(t, func(t *testing.T, source feedSource) {
		replicas := source.startReplicas(t, 2, 2, false)
		a, b := replicas[0], replicas[1]
		extra := testbed.Name("extra")
		for _, replica := range replicas {
			testbed.Check(t, replica.Reload(a.documents(a.namespaces...)+onRequestTenant(extra, "view", extra)))
			replica.token = bed.Provider.Token("alice", a.team, "oncall")
			replica.alice = newRawReader(t, replica.Config(replica.token))
		}
		alice, lead := userAt(t, a.Gatehouse, a.token), userAt(t, b.Gatehouse, bed.Provider.Token("lena", "leads"))
		putInEach(t, "never-listed", extra)
		id := alice.ask(t, extra, "view", "1h")
		extraPath := "/api/v1/namespaces/" + extra + "/limitranges"
		peer := newRawReader(t, a.Config(bed.Provider.Token("bob", a.team, "oncall")))
		informers := a.startInformers(t, a.Addr, 1)
		awaitInformers(t, informers, truth(t, a.namespaces...))

		for _, step := range []struct {
			verb       string
			code       int
			namespaces []string
		}{{"approve", http.StatusOK, append([]string{extra}, a.namespaces...)}, {"end", http.StatusForbidden, a.namespaces}} {
			version := a.quietVersion(t, a.alice)
			open, unaffected := a.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)), peer.watch(t, runtime.ContentTypeJSON, watchFrom(version))

			lead.gatehouse("access", step.verb, id).OK(t)
			open.want(t, "ERROR 410")
			for _, replica := range replicas {
				awaitCode(t, replica.Gatehouse, a.token, extraPath, step.code)
				replica.wantGone(t, replica.alice.watch(t, runtime.ContentTypeJSON, watchFrom(version)))
			}
			unaffected.want(t, addedEvents(putInEach(t, step.verb, a.namespaces[0]))...)
			awaitInformers(t, informers, truth(t, step.namespaces...))
		}
		a.AwaitAudit(t, auditv1.StageResponseComplete, `"gatehouse.dev/approval":"`+id)
	})
}
