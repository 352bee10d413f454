package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// onRequestTenant lets the group oncall ask for a profile, which the group leads approves.
func onRequestTenant(name, profile string, namespaces ...string) string {
	terms := "group: oncall, onRequest: {maxDuration: 4h, approvers: [{source: corp, group: leads}, {source: gatehouse, group: leads}]}"
	return strings.Replace(testbed.Tenant(name, profile, namespaces...), "group: "+name, terms, 1)
}

// accessSite is replicas with one tenant on request, whose name is also its namespace.
type accessSite struct {
	replicas []*testbed.Gatehouse
	tenant   string
}

func startAccessSite(t *testing.T, replicas int, options testbed.GatehouseOptions) accessSite {
	t.Helper()
	s := accessSite{tenant: testbed.Name("prod")}
	options.Instance = testbed.Name("access")
	options.Documents += onRequestTenant(s.tenant, "admin", s.tenant)
	if replicas > 1 {
		options.Spec += "\nstate: {dir: null, namespace: " + options.Instance + "}"
	}
	for range replicas {
		s.replicas = append(s.replicas, bed.Gatehouse(t, options))
	}
	return s
}

func (s accessSite) secrets() string { return "/api/v1/namespaces/" + s.tenant + "/secrets" }

// changes returns what the replicas' logs hold of a request, as "VERB by USER".
func (s accessSite) changes(t *testing.T, id string) (made []string) {
	t.Helper()
	for _, g := range s.replicas {
		events, err := g.AuditEvents(id)
		testbed.Check(t, err)
		for _, e := range events {
			isChange := e.Annotations["gatehouse.dev/change"] != "" && e.Stage == auditv1.StageResponseComplete
			if isChange && e.ResponseStatus.Code == http.StatusOK {
				author, _, _ := strings.Cut(e.User.Username, "/")
				made = append(made, e.Verb+" by "+author)
			}
		}
	}
	slices.Sort(made)
	return slices.Compact(made)
}

func (s accessSite) awaitChanges(t *testing.T, id string, want ...string) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if got := s.changes(t, id); !slices.Equal(got, want) {
			return fmt.Errorf("the changes of %s are %q, want %q", id, got, want)
		}
		return nil
	})
}

// accessUser is somebody with a kubeconfig for one replica.
type accessUser struct {
	at      *testbed.Gatehouse
	token   string
	kubectl testbed.Kubectl
}

func userAt(t *testing.T, g *testbed.Gatehouse, token string) accessUser {
	t.Helper()
	return accessUser{at: g, token: token, kubectl: g.Kubectl(t, token)}
}

func (u accessUser) gatehouse(args ...string) testbed.Result {
	return testbed.Run(u.at.Command(append(args, "--kubeconfig", u.kubectl.Kubeconfig)...))
}

// ask returns the ID of a new request.
func (u accessUser) ask(t *testing.T, tenant, profile, duration string) string {
	t.Helper()
	return strings.TrimSuffix(u.gatehouse("access", "request", "--tenant", tenant, "--profile", profile, "--for", duration, "--reason", "INC-1").OK(t), "\n")
}

type listedRequest struct {
	ID, Status, AnsweredBy, Note string
	Until                        time.Time
}

func (u accessUser) requests(t *testing.T) map[string]listedRequest {
	t.Helper()
	var listed []listedRequest
	testbed.Check(t, json.Unmarshal([]byte(u.gatehouse("access", "list", "-o", "json").OK(t)), &listed))
	byID := map[string]listedRequest{}
	for _, r := range listed {
		byID[r.ID] = r
	}
	return byID
}

func (u accessUser) awaitStatus(t *testing.T, id, want string) listedRequest {
	t.Helper()
	var found listedRequest
	testbed.Eventually(t, func() error {
		found = u.requests(t)[id]
		if found.Status != want {
			return fmt.Errorf("the request is %+v, want %s", found, want)
		}
		return nil
	})
	return found
}

func awaitCode(t *testing.T, g *testbed.Gatehouse, token, path string, want int) {
	t.Helper()
	testbed.Eventually(t, func() error {
		if got := g.Get(t, token, path); got.Code != want {
			return fmt.Errorf("got %d, want %d: %s", got.Code, want, got.Body)
		}
		return nil
	})
}
