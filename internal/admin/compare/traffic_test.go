package compare

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/admin/auditlog"
)

func recordOf(verb, namespace string, code int) auditlog.Record {
	return auditlog.Record{
		User: "corp:alice", Tenant: "a", Verb: verb, Code: code,
		Object: auditlog.Object{APIVersion: "v1", Resource: "configmaps", Namespace: namespace, Name: "x"},
	}
}

func TestRecordsAreJudgedAsWhatTheyDid(t *testing.T) {
	t.Parallel()
	writer := func(verbs string) string {
		return tenantOf("a", "", alice) + profileOf("p", configMaps+"verbs: "+verbs)
	}
	passthrough := tenantOf("a", `passthrough: {usernamePrefix: "oidc:"}`, "user: alice")
	selfService := tenantOf("a", "selfService: {prefix: pr-, max: 1, profiles: [edit]}", "user: alice, profile: edit")
	ranAs := func(user string) auditlog.Record {
		record := recordOf("get", "dev", http.StatusOK)
		record.ImpersonatedUser = user
		return record
	}
	for name, c := range map[string]struct {
		before, after string
		record        auditlog.Record
		want          authz.Fate
	}{
		"an apply that created":    {writer("[patch, create]"), writer("[patch]"), recordOf("patch", "dev", http.StatusCreated), authz.NowRefused},
		"an update that created":   {writer("[update, create]"), writer("[update]"), recordOf("update", "dev", http.StatusCreated), authz.NowRefused},
		"an update that did not":   {writer("[update, create]"), writer("[update]"), recordOf("update", "dev", http.StatusOK), authz.StillServed},
		"a passthrough member":     {passthrough, writer("[get]"), ranAs("oidc:alice"), authz.StillServed},
		"the same with --as":       {passthrough, writer("[get]"), ranAs("bob"), authz.NowRefused},
		"a namespace that it made": {selfService, tenantOf("a", "", "user: alice, profile: edit"), recordOf("get", "pr-1", http.StatusOK), authz.Unsettled},
	} {
		replayer := NewReplayer(sideOf(t, c.before), sideOf(t, c.after), scopeOf, time.Now())
		replayer.Add(c.record)
		if got := replayer.Traffic().Counts; got[c.want] != 1 {
			t.Errorf("%s: got %v, want %s", name, got, c.want)
		}
	}
}

func TestNoLongFieldOfARecordIsKept(t *testing.T) {
	t.Parallel()
	replayer := NewReplayer(sideOf(t, tenantOf("a", "", "user: alice, profile: edit")), sideOf(t, ""), scopeOf, time.Now())
	for i := range 7 {
		record := recordOf("get", "dev", http.StatusOK)
		o := &record.Object
		field := []*string{&record.Verb, &o.APIGroup, &o.APIVersion, &o.Resource, &o.Subresource, &o.Namespace, &o.Name}[i]
		*field = strings.Repeat(strconv.Itoa(i), 2*maxTextBytes)
		replayer.Add(record)
	}
	if len(replayer.judged) > 0 {
		t.Errorf("%d long records are kept", len(replayer.judged))
	}
}
