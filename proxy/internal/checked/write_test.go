package checked

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Patches of a Secret are not checked, so they wait in no queue, and can change
// its version between any two calls of an apply.
func TestAWriteThatIsCheckedOnlyAsACreateIsPinnedOnlyToTheObject(t *testing.T) {
	for name, c := range map[string]struct {
		labels map[string]string
		answer int
		code   int
		text   string
	}{
		"it lands":                     {nil, 200, 200, `"uid": "u"`},
		"its error is the apiserver's": {nil, 422, 422, `"uid": "u"`},
		"labels still pin the version": {map[string]string{"team": "a"}, 200, 409, "kept changing"},
	} {
		t.Run(name, func(t *testing.T) {
			version := 1
			send := func(_ context.Context, call wire.Call) (*http.Response, error) {
				version++
				code, body := c.answer, string(call.Body)
				switch {
				case call.Method == http.MethodGet:
					code = http.StatusOK
				case !strings.Contains(body, `"uid":"u"`):
					t.Errorf("%s could create the object", body)
				case strings.Contains(body, "resourceVersion"):
					code = http.StatusConflict
				}
				return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(labelled("a", fmt.Sprint(version))))}, nil
			}
			policy, err := authz.Compile(authz.Documents{
				Tenants: []authz.Tenant{{Metadata: authz.Metadata{Name: "a"}, Spec: authz.TenantSpec{
					Namespaces: []string{"shared"}, Members: []authz.Member{{Source: "corp", Everyone: true, Profile: "own"}},
				}}},
				Profiles: []authz.Profile{{Metadata: authz.Metadata{Name: "own"}, Spec: authz.ProfileSpec{Rules: []authz.Rule{
					{APIGroups: []string{""}, Resources: []string{"secrets"}, Verbs: []string{"*"}, Labels: c.labels},
				}}}},
			})
			if err != nil {
				t.Fatal(err)
			}
			r, _ := requestOf(t, &Shared{}, "a", "alice", "patch", send)
			r.Request.Resource, r.Request.MayCreate, r.Call.ContentType = "secrets", true, string(types.ApplyYAMLPatchType)
			reply, _, err := r.Serve(t.Context(), policy.Decide(r.Caller, r.Request, time.Now()).Options)
			if code, text := outcome(t, reply, err); code != c.code || !strings.Contains(text, c.text) {
				t.Errorf("got %d %s", code, text)
			}
		})
	}
}
