package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strings"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// awaitChange returns the finished record of a change, such as "create tenants a", from any of the logs.
func awaitChange(t *testing.T, change string, replicas ...*testbed.Gatehouse) (found auditv1.Event) {
	t.Helper()
	testbed.Eventually(t, func() error {
		var seen []string
		for _, g := range replicas {
			events, err := g.AuditEvents(`"gatehouse.dev/change"`)
			testbed.Check(t, err)
			for _, event := range events {
				text := strings.TrimSpace(event.Annotations["gatehouse.dev/change"] + " " + event.ObjectRef.Name)
				if text == change && event.Stage == auditv1.StageResponseComplete {
					found = event
				}
				seen = append(seen, text)
			}
		}
		if found.AuditID == "" {
			return fmt.Errorf("no record of %q among %q", change, seen)
		}
		return nil
	})
	return found
}

func TestEveryChangeOfAccessIsRecordedWithItsAuthor(t *testing.T) {
	t.Parallel()
	account, err := user.Current()
	testbed.Check(t, err)
	host, err := os.Hostname()
	testbed.Check(t, err)
	for name, spec := range map[string]string{"directory": "", "namespace": "state: {dir: null, namespace: " + testbed.Name("state") + "}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b, c := testbed.Name("a"), testbed.Name("b"), testbed.Name("c")
			g := bed.Gatehouse(t, testbed.GatehouseOptions{Spec: spec, Documents: testbed.Tenant(a, "view", a), Env: []string{"GATEHOUSE_OPERATOR=carol"}})
			want := func(change string, annotations ...string) {
				t.Helper()
				event := awaitChange(t, change, g)
				if event.User.Username != "host/"+host+":"+account.Username {
					t.Errorf("%s was made by %s", change, event.User.Username)
				}
				for pair := range slices.Chunk(annotations, 2) {
					if got := event.Annotations["gatehouse.dev/"+pair[0]]; !strings.HasPrefix(got, pair[1]) {
						t.Errorf("%s has the %s %q, want %q", change, pair[0], got, pair[1])
					}
				}
			}
			token := strings.TrimSpace(g.Run("token", "create", "--user", "ci", "--group", "robots", "--ttl", "1h").OK(t))
			id := strings.Split(token, "_")[2]
			want("create tokens "+id, "operator", "carol", "subject", "gatehouse:ci", "groups", "robots", "kind", "bearer", "expires", "20")

			testbed.Check(t, g.Reload(testbed.Tenant(a, "edit", a)+testbed.Tenant(b, "view", b)))
			want("reload configuration", "origin", g.ConfigFile)
			want("update tenants "+a, "origin", g.ConfigFile)
			want("create tenants "+b, "origin", g.ConfigFile)
			testbed.Check(t, g.Reload(testbed.Tenant(a, "edit", a)))
			want("delete tenants " + b)

			// All of this happens while no server runs.
			g.Kill()
			g.Run("revoke", "--token", token, "--reason", "leaked").OK(t)
			g.Run("revoke", "--source", "corp", "--user", "bob").OK(t)
			g.Run("unrevoke", "--source", "corp", "--user", "bob").OK(t)
			g.Run("unrevoke", "--source", "corp", "--user", "dave").Fails(t, "not revoked")
			g.Options.Documents = testbed.Tenant(c, "view", c)
			testbed.Check(t, errors.Join(g.WriteConfig(), g.Start()))
			want("revoke tokens "+id, "operator", "carol", "subject", "gatehouse:ci", "reason", "leaked")
			want("revoke users corp:bob")
			want("unrevoke users corp:bob")
			want("unrevoke users corp:dave", "failure", "user corp:dave is not revoked")
			want("delete tenants "+a, "origin", "start")
			want("create tenants "+c, "origin", "start")
			want("reload configuration", "origin", "start")
			if events, err := g.AuditEvents(token); err != nil || len(events) > 0 {
				t.Errorf("the token is in %d records: %v", len(events), err)
			}
		})
	}
}
