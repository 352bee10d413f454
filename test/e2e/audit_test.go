package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestAuditNamesTheCallerUnderTheAPIServersID(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	id := team.createConfigMap(t, "settings", "value").Want(t, 201).Header.Get("Audit-ID")
	ours := team.AwaitAudit(t, auditv1.StageResponseComplete, id)
	if ours.APIVersion != "audit.k8s.io/v1" || ours.Kind != "Event" || string(ours.AuditID) != id || ours.User.Username != "corp:alice" {
		t.Errorf("the record is %+v", ours)
	}
	var theirs []auditv1.Event
	testbed.Eventually(t, func() (err error) {
		theirs, err = bed.Cluster.APIServer.AuditEvents(id)
		if err == nil && len(theirs) != 1 {
			err = fmt.Errorf("the apiserver has %d records with the id %s", len(theirs), id)
		}
		return err
	})
	for who, event := range map[string]auditv1.Event{"Gatehouse": ours, "the apiserver": theirs[0]} {
		if as := event.ImpersonatedUser; as == nil || as.Username != "gatehouse:tenant:"+team.name || event.Verb != "create" || event.ResponseStatus.Code != 201 {
			t.Errorf("%s recorded %+v", who, event)
		}
	}
	if got := theirs[0].ImpersonatedUser.Extra["gatehouse.dev/user"]; !slices.Equal(got, []string{"corp:alice"}) {
		t.Errorf("the apiserver knows the caller as %q", got)
	}
}

func TestAuditRecordsEveryOutcomeWithItsVerbAndObject(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	type record struct {
		User, Verb string
		Code       int32
		Object     *auditv1.ObjectReference
	}
	core := func(namespace, resource, name, subresource string) *auditv1.ObjectReference {
		return &auditv1.ObjectReference{APIVersion: "v1", Namespace: namespace, Resource: resource, Name: name, Subresource: subresource}
	}
	ns := team.name
	for _, c := range []struct {
		token, method, path string
		want                record
	}{
		{team.token, "GET", team.path("pods"), record{"corp:alice", "list", 200, core(ns, "pods", "", "")}},
		{team.token, "GET", team.path("pods/web/log"), record{"corp:alice", "get", 404, core(ns, "pods", "web", "log")}},
		{team.token, "DELETE", team.path("configmaps"), record{"corp:alice", "deletecollection", 200, core(ns, "configmaps", "", "")}},
		{team.token, "GET", "/api/v1/namespaces/" + ns, record{"corp:alice", "get", 200, core(ns, "namespaces", ns, "")}},
		{team.token, "GET", "/api/v1", record{"corp:alice", "get", 200, nil}},
		{team.token, "GET", "/apis/apps/v1/namespaces/" + ns + "/deployments", record{"corp:alice", "list", 200,
			&auditv1.ObjectReference{APIGroup: "apps", APIVersion: "v1", Namespace: ns, Resource: "deployments"}}},
		{team.token, "DELETE", "/api/v1/nodes/one", record{"corp:alice", "delete", 403, core("", "nodes", "one", "")}},
		{"", "GET", team.path("secrets/key"), record{"system:anonymous", "get", 401, core(ns, "secrets", "key", "")}},
	} {
		resp := team.Do(t, team.Request(t, c.token, c.method, c.path, "")).Want(t, int(c.want.Code))
		event := team.AwaitAudit(t, auditv1.StageResponseComplete, `"`+resp.Header.Get("Audit-ID")+`"`)
		got := record{event.User.Username, event.Verb, event.ResponseStatus.Code, event.ObjectRef}
		if diff := cmp.Diff(c.want, got); diff != "" || event.RequestURI != c.path {
			t.Errorf("%s %s was recorded as %s (-want +got):\n%s", c.method, c.path, event.RequestURI, diff)
		}
	}
}

func TestWritesAndExecsAreRecordedBeforeTheyAreForwarded(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	pod := bed.Pod(t, team.name)
	team.Relay.Intercept(func(w http.ResponseWriter, r *http.Request, apiserver http.Handler) {
		if strings.Contains(r.URL.Path, team.name) && (r.Method != "GET" || r.Header.Get("Upgrade") != "") {
			events, err := team.AuditEvents(`"` + r.Header.Get("Audit-ID") + `"`)
			if err != nil || len(events) != 1 || events[0].User.Username != "corp:alice" {
				t.Errorf("%s %s arrived while the audit log held %+v: %v", r.Method, r.URL, events, err)
			}
		}
		apiserver.ServeHTTP(w, r)
	})
	team.createConfigMap(t, "settings", "value").Want(t, 201)
	team.Do(t, team.Request(t, team.token, "DELETE", team.path("configmaps/settings"), "")).Want(t, 200)
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		open := team.Open(t, team.upgradeRequest(t, team.token, protocol, team.path("pods/"+pod.Name+"/exec?stdin=true&stdout=true&command=cat")))
		id := `"` + open.Header.Get("Audit-ID") + `"`
		if started := team.AwaitAudit(t, auditv1.StageResponseStarted, id); started.ResponseStatus.Code != 101 || started.ObjectRef.Subresource != "exec" {
			t.Errorf("the open exec was recorded as %+v", started)
		}
		testbed.Check(t, open.Body.Close())
		team.AwaitAudit(t, auditv1.StageResponseComplete, id)
	}
}

func TestWritesAndExecsThatCannotBeRecordedGet503(t *testing.T) {
	t.Parallel()
	const full = "/dev/full"
	if _, err := os.Stat(full); err != nil {
		t.Skip("this system has no", full, "to stand for a full disk")
	}
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{Spec: "audit: {path: " + full + "}"})
	wantKubernetesStatus(t, team.createConfigMap(t, "settings", "value"), 503, "audit")
	wantUnavailableWithoutLeaks(t, team.Gatehouse, team.token, "POST", team.path("configmaps"))
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		wantKubernetesStatus(t, team.Do(t, team.upgradeRequest(t, team.token, protocol, team.path("pods/web/exec?command=true"))), 503, "audit")
	}
	team.wantNothingUpstream(t, team.name)
}

func TestHangupReopensARotatedAuditLog(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	before := team.createConfigMap(t, "before", "value").Want(t, 201).Header.Get("Audit-ID")
	testbed.Check(t, os.Rename(team.Path("audit.log"), team.Path("audit.log.1")))
	testbed.Check(t, team.AwaitReload("success", func() error { return team.Signal(syscall.SIGHUP) }))
	after := team.createConfigMap(t, "after", "value").Want(t, 201).Header.Get("Audit-ID")
	team.AwaitAudit(t, auditv1.StageRequestReceived, after)

	rotated, err := os.ReadFile(team.Path("audit.log.1"))
	if err != nil || !strings.Contains(string(rotated), before) || strings.Contains(string(rotated), after) {
		t.Errorf("the rotated file holds %s: %v", rotated, err)
	}
}

func TestForwardedAddressesAreRecordedFromTrustedPeersOnly(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "view", testbed.GatehouseOptions{})
	wantAddresses := func(want ...string) {
		t.Helper()
		req := team.Request(t, team.token, "GET", team.path("pods"), "")
		req.Header.Set("X-Forwarded-For", "192.0.2.1, 192.0.2.2")
		req.Header.Set("X-Real-Ip", "192.0.2.3")
		id := team.Do(t, req).Want(t, 200).Header.Get("Audit-ID")
		if got := team.AwaitAudit(t, auditv1.StageResponseComplete, id).SourceIPs; !slices.Equal(got, want) {
			t.Errorf("recorded the addresses %v, want %v", got, want)
		}
	}
	wantAddresses("127.0.0.1")
	team.Options.Spec = "trustedProxies: [127.0.0.1]"
	testbed.Check(t, team.AwaitReload("success", team.WriteConfig))
	// The trusted peer vouches for its own client, not for what that client claimed.
	wantAddresses("192.0.2.2", "127.0.0.1")
}

func TestNoCredentialReachesAnyLogOrAnswer(t *testing.T) {
	t.Parallel()
	name, static := testbed.Name("team"), testbed.Name("a-static-token")
	team := oneTeam{name: name, token: bed.Provider.Token("alice", name), Gatehouse: bed.UnstartedGatehouse(t, testbed.GatehouseOptions{
		Documents: testbed.Tenant(name, "edit", name),
		Sources:   "[{name: static, tokenFile: {path: tokens.csv}}]",
		Files:     map[string]string{"tokens.csv": static + ",ci,1\n"},
	})}
	testbed.Check(t, team.Apply())
	testbed.Check(t, team.StartCommand(team.Serve("--log-level=debug")))

	password, unknown, stored := testbed.Name("password"), testbed.Name("unknown-token"), testbed.Name("stored-value")
	basic := base64.StdEncoding.EncodeToString([]byte("alice:" + password))
	expired := bed.Provider.Mint(testbed.Claims{"sub": "alice", "exp": 1})
	var answers strings.Builder
	for _, authorization := range []string{"Bearer " + team.token, "Bearer " + static, "Bearer " + expired, "Bearer " + unknown, unknown, "Basic " + basic} {
		req := team.Request(t, "", "GET", team.path("secrets"), "")
		req.Header.Set("Authorization", authorization)
		fmt.Fprint(&answers, team.Do(t, req))
	}
	secret := fmt.Sprintf(`{"metadata": {"name": "key"}, "stringData": {"key": %q}}`, stored)
	team.Do(t, team.Request(t, team.token, "POST", team.path("secrets"), secret)).Want(t, 201)
	testbed.Check(t, team.AwaitReload("failure", func() error { return testbed.WriteFile(team.Path("tokens.csv"), []byte(static+"\n")) }))
	metrics, err := team.AdminGet("/metrics")
	testbed.Check(t, err)
	testbed.Check(t, team.Stop())

	audit, err := os.ReadFile(team.Path("audit.log"))
	testbed.Check(t, err)
	if n := strings.Count(string(audit), `"ResponseComplete"`); n != 7 {
		t.Errorf("the audit log has %d of the 7 requests", n)
	}
	signature := func(jwt string) string { return jwt[strings.LastIndex(jwt, ".")+1:] }
	for place, text := range map[string]string{"log": team.Logs(), "audit log": string(audit), "metrics": metrics, "answers": answers.String()} {
		for _, credential := range []string{signature(team.token), signature(expired), static, unknown, password, basic, stored, "PRIVATE KEY"} {
			if strings.Contains(text, credential) {
				t.Errorf("%s is in the %s", credential, place)
			}
		}
	}
}

func TestACreateIsRecordedWithTheNameThatTheAPIServerLogs(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{})
	alice := newAPICaller(t, team.Config(team.token))
	// A Secret's create is checked, and a ConfigMap's is forwarded as it is.
	for resource, kind := range map[string]string{"configmaps": "ConfigMap", "secrets": "Secret"} {
		for _, encoding := range []string{asJSON, asYAML, asProtobuf} {
			name := testbed.Name("object")
			object := objectFrom(t, "{apiVersion: v1, kind: %s, metadata: {name: %s}}", kind, name)
			for _, code := range []int{http.StatusCreated, http.StatusConflict} {
				answer := alice.do(apiCall{method: "POST", path: team.path(resource), contentType: encoding, body: encodeAs(t, encoding, object)})
				id := answer.Want(t, code).Header.Get("Audit-ID")
				for _, stage := range []auditv1.Stage{auditv1.StageRequestReceived, auditv1.StageResponseComplete} {
					if got := team.AwaitAudit(t, stage, id).ObjectRef.Name; got != name {
						t.Errorf("%s as %s, answered with %d: %s has the name %q, want %s", kind, encoding, code, stage, got, name)
					}
				}
			}
		}
	}

	for _, metadata := range []string{`{"name": "stated"}`, `{"generateName": "made-"}`} {
		id := alice.post(team.path("configmaps"), `{"metadata": `+metadata+`}`).Want(t, 201).Header.Get("Audit-ID")
		ours := team.AwaitAudit(t, auditv1.StageResponseComplete, id)
		testbed.Eventually(t, func() error {
			theirs, err := bed.Cluster.APIServer.AuditEvents(id)
			if err != nil || len(theirs) != 1 {
				return fmt.Errorf("the apiserver has %d records: %w", len(theirs), err)
			}
			if diff := cmp.Diff(theirs[0].ObjectRef, ours.ObjectRef); diff != "" {
				t.Errorf("%s (-apiserver +Gatehouse):\n%s", metadata, diff)
			}
			return nil
		})
	}
}

func TestARequestForANeighboursObjectIsRecordedAsForbidden(t *testing.T) {
	t.Parallel()
	s := startSharedSite(t)
	s.T = t
	_, neighbours := s.seed("configmaps", "b")
	for path, want := range map[string]string{neighbours: "forbid", s.path("configmaps", "absent"): "allow"} {
		for verb, answer := range map[string]testbed.Response{
			"get": s.a.get(path), "patch": s.a.patch(path, asMergePatch, "{}"), "delete": s.a.delete(path),
		} {
			id := answer.Want(t, http.StatusNotFound).Header.Get("Audit-ID")
			if got := s.g.AwaitAudit(t, auditv1.StageResponseComplete, id).Annotations["authorization.k8s.io/decision"]; got != want {
				t.Errorf("%s %s is recorded as %s, want %s", verb, path, got, want)
			}
		}
	}
}
