package proxy

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/authz"
)

// guardPods adds a guard in warn mode, before an apiserver that never answers a dry run.
func (r *rig) guardPods() {
	guard := authz.Guard{Metadata: authz.Metadata{Name: "house"}, Spec: authz.GuardSpec{Mode: "warn", Rules: []authz.GuardRule{
		{APIGroups: []string{""}, Resources: []string{"pods"}, Checks: []authz.Check{{Expression: "true"}}},
	}}}
	var err error
	r.settings.Policy, err = authz.Compile(authz.Documents{Tenants: []authz.Tenant{tenant("a", "alice")}, Guards: []authz.Guard{guard}})
	if err != nil {
		r.Fatal(err)
	}
	r.proxy.Configure(r.settings)
	r.locked(func() {
		r.answer = func(req *http.Request) (*http.Response, error) {
			if req.URL.Query().Has("dryRun") {
				<-req.Context().Done()
				return nil, req.Context().Err()
			}
			return respond(http.StatusOK, `{"metadata": {"name": "x", "uid": "u", "resourceVersion": "2"}}`), nil
		}
	})
	synctest.Wait()
}

func TestASlowTrialHoldsUpItsRequestOnlyBriefly(t *testing.T) {
	for query, limit := range map[string]time.Duration{"": maxRehearsal, "?timeout=3s": time.Second} {
		withRig(t, func(r *rig) {
			r.guardPods()
			req := r.request("alice", http.MethodPatch, "/api/v1/namespaces/a/pods/x"+query, "{}")
			req.Header.Set("Content-Type", "application/merge-patch+json")
			c := r.start(req)
			select {
			case <-c.done:
			case <-time.After(limit + time.Millisecond):
				r.Fatalf("%q: no answer after %s", query, limit)
			}
			if warning := c.Header().Get("Warning"); c.Code != http.StatusOK || !strings.Contains(warning, "could not be checked in time") {
				r.Errorf("%q: got %d with the warning %q", query, c.Code, warning)
			}
		})
	}
}
