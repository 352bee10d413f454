package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

const warningGuard = `
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: house}
spec:
  mode: warn
  rules:
    - apiGroups: [""]
      resources: [configmaps]
      checks: [{expression: "object.data.key != 'ugly'", message: "an ugly\r\nX-Planted: value"}]
    - {apiGroups: [""], resources: [configmaps], verbs: [delete], checks: [{expression: "object.data.key != 'keep'", message: it stays}]}
    - {apiGroups: [""], resources: [serviceaccounts], verbs: [list], deny: no listing}
    - {apiGroups: [""], resources: [pods/exec], deny: no shells}
---
apiVersion: gatehouse.dev/v1
kind: Guard
metadata: {name: strict}
spec:
  rules:
    - {apiGroups: [""], resources: [configmaps], checks: [{expression: "object.metadata.name != 'banned'", message: a banned name}]}
`

func TestAGuardInWarnModeRefusesNothingAndSaysWhatItWould(t *testing.T) {
	t.Parallel()
	team := startOneTeam(t, "edit", testbed.GatehouseOptions{Documents: warningGuard, Spec: "warnGuards: [escapes]"})
	caller, maps := newAPICaller(t, team.Config(team.token)), team.path("configmaps")
	holding := func(name, value string) string {
		return fmt.Sprintf(`{"metadata": {"name": %q}, "data": {"key": %q}}`, name, value)
	}
	warned := 0
	for _, c := range []struct {
		call    apiCall
		code    int
		warning string
	}{
		{apiCall{method: "POST", path: maps, body: holding("a", "fine")}, 201, ""},
		{apiCall{method: "POST", path: maps, body: holding("b", "ugly")}, 201, "an ugly  X-Planted: value"},
		{apiCall{method: "POST", path: maps, body: holding("b", "ugly")}, 409, ""},
		{apiCall{method: "POST", path: maps, body: `{"metadata": {"generateName": "c-"}}`}, 201, "no such key: data"},
		{apiCall{method: "POST", path: maps, body: holding("banned", "fine")}, 403, ""},
		{apiCall{method: "POST", path: maps, body: `{"metadata": {"name": "in valid"}}`}, 422, ""},
		{apiCall{method: "PUT", path: maps + "/a", body: holding("a", "ugly")}, 200, "an ugly"},
		{apiCall{method: "PATCH", path: maps + "/a", contentType: asMergePatch, body: `{"data": {"key": "keep"}}`}, 200, ""},
		{apiCall{method: "PATCH", path: maps + "/absent", contentType: asMergePatch, body: `{}`}, 404, ""},
		{apiCall{method: "DELETE", path: maps + "/b"}, 200, ""},
		{apiCall{method: "DELETE", path: maps + "/a"}, 200, "it stays"},
		{apiCall{method: "POST", path: maps, body: holding("d", "keep")}, 201, ""},
		{apiCall{method: "DELETE", path: maps + "?fieldSelector=metadata.name%3Dd"}, 200, "it stays"},
		{apiCall{method: "GET", path: maps + "/d"}, 404, ""},
		{apiCall{method: "GET", path: team.path("serviceaccounts")}, 200, "no listing"},
		{apiCall{method: "GET", path: "/api/v1/serviceaccounts"}, 200, "no listing"},
	} {
		answer := caller.do(c.call).Want(t, c.code)
		warnings := strings.Join(answer.Header["Warning"], "\n")
		record := team.AwaitAudit(t, auditv1.StageResponseComplete, answer.Header.Get("Audit-Id"))
		for _, got := range []string{warnings, record.Annotations["gatehouse.dev/guard-warnings"]} {
			if !strings.Contains(got, c.warning) || strings.Contains(got, "guard house would refuse this") != (c.warning != "") {
				t.Errorf("%v: got %q, want %q", c.call, got, c.warning)
			}
		}
		if c.warning != "" {
			warned++
		}
	}
	counted, err := team.Metric("gatehouse_guard_warnings_total", "guard", "house", "tenant", team.name)
	if err != nil || int(counted) != warned {
		t.Errorf("the metric is %v, %v, want %d", counted, err, warned)
	}
	if made := strings.Count(caller.get(maps).Body, `"generateName":"c-"`); made != 1 {
		t.Errorf("one create made %d objects", made)
	}

	t.Run("a shell", func(t *testing.T) {
		pod := bed.Pod(t, team.name)
		if out := team.Kubectl(t, team.token).Run("-n", team.name, "exec", pod.Name, "--", "echo", "hello").OK(t); !strings.Contains(out, "hello") {
			t.Errorf("got %q", out)
		}
		team.AwaitAudit(t, auditv1.StageResponseComplete, "no shells")
	})
	t.Run("a built-in guard", func(t *testing.T) {
		caller.post(team.path("serviceaccounts"), `{"metadata": {"name": "robot"}}`).Want(t, http.StatusCreated)
		answer := caller.post(team.path("serviceaccounts/robot/token"), "{}").Want(t, http.StatusCreated)
		wantTexts(t, answer.Header.Get("Warning"), "guard escapes would refuse this")
		wantTexts(t, team.Run("check").Stderr, "the built-in guard escapes only warns")
	})
}
