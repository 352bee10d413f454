package checked

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// step is a call that the apiserver expects, and its answer. These tests are
// for faults that a real apiserver does not produce on demand.
type step struct {
	call string
	code int
	body string
}

func scripted(t *testing.T, steps ...step) wire.Sender {
	t.Cleanup(func() {
		if len(steps) > 0 {
			t.Errorf("these calls never came: %v", steps)
		}
	})
	return func(_ context.Context, call wire.Call) (*http.Response, error) {
		got := call.Method
		if call.Query.Has("dryRun") {
			got += "?dryRun"
		}
		if len(steps) == 0 || steps[0].call != got {
			t.Fatalf("got %s %s, want %v", got, call.Path, steps)
		}
		next := steps[0]
		steps = steps[1:]
		return &http.Response{StatusCode: next.code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(next.body))}, nil
	}
}

func labelled(team, version string) string {
	return fmt.Sprintf(`{"metadata": {"name": "x", "uid": "u", "resourceVersion": %q, "labels": {"team": %q}}}`, version, team)
}

// requestOf returns a request for a ConfigMap by a member of a team, and its options.
func requestOf(t *testing.T, shared *Shared, team, user, verb string, send wire.Sender) (*Request, []authz.Option) {
	policy, err := authz.Compile(authz.Documents{
		Tenants: []authz.Tenant{{Metadata: authz.Metadata{Name: team}, Spec: authz.TenantSpec{
			Namespaces: []string{"shared"}, Members: []authz.Member{{Source: "corp", Everyone: true, Profile: "own"}},
		}}},
		Profiles: []authz.Profile{{Metadata: authz.Metadata{Name: "own"}, Spec: authz.ProfileSpec{Rules: []authz.Rule{
			{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"*"}, Labels: map[string]string{"team": team}},
		}}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	r := &Request{
		Send: send, Shared: shared, Caller: &authn.Identity{Source: "corp", User: user},
		Request:  authz.Request{Verb: verb, APIVersion: "v1", Resource: "configmaps", Namespace: "shared", Name: "x"},
		Call:     wire.Call{Method: strings.ToUpper(verb)},
		Discover: func(context.Context) (metav1.APIResource, error) { return metav1.APIResource{}, nil },
	}
	if verb == "patch" {
		r.Call.ContentType, r.Call.Body = string(types.MergePatchType), []byte("{}")
	}
	return r, policy.Decide(r.Caller, r.Request, time.Now()).Options
}

func serve(t *testing.T, verb string, steps ...step) (code int, text string) {
	r, options := requestOf(t, &Shared{}, "a", "alice", verb, scripted(t, steps...))
	reply, _, err := r.Serve(t.Context(), options)
	return outcome(t, reply, err)
}

func outcome(t *testing.T, reply *Reply, err error) (code int, text string) {
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return refusal.Code, refusal.Message
	}
	if answer, ok := errors.AsType[*wire.Answer](err); ok {
		return answer.Code, string(answer.Body)
	}
	if err != nil {
		t.Error(err)
		return 0, ""
	}
	body, _ := io.ReadAll(reply.Body)
	return reply.Code, string(body)
}

func TestFaultsUpstreamStoreAndRevealNothing(t *testing.T) {
	read, tried := step{"GET", 200, labelled("a", "5")}, step{"PATCH?dryRun", 200, labelled("a", "5")}
	for name, c := range map[string]struct {
		verb  string
		steps []step
		code  int
		text  string
	}{
		"a write that may have landed is not sent again": {"patch", []step{read, tried, {"PATCH", 504, "quoted"}, {"GET", 200, labelled("a", "6")}}, 504, "may or may not"},
		"a failure that changed nothing is passed on":    {"patch", []step{read, tried, {"PATCH", 500, "cause"}, read}, 500, "cause"},
		"an error is withheld if the re-read fails":      {"patch", []step{read, {"PATCH?dryRun", 422, "quoted"}, {"GET", 503, "busy"}}, 503, "busy"},
		"a dry run that returns no object stops":         {"patch", []step{read, {"PATCH?dryRun", 200, `{"apiVersion": "v1", "kind": "Status"}`}}, 403, "no object to check"},
		"an object without versions cannot be pinned":    {"patch", []step{{"GET", 200, labelled("a", "")}}, 403, "no resourceVersions"},
		"missing RBAC names its remedy":                  {"patch", []step{{"GET", 403, ""}}, 403, "gatehouse apply"},
		"a get takes one read":                           {"get", []step{read}, 200, `"team": "a"`},
		"a failed get says nothing of a neighbour's":     {"get", []step{{"GET", 500, "quoted"}, {"GET", 200, labelled("b", "5")}}, 404, "not found"},
	} {
		t.Run(name, func(t *testing.T) {
			if code, text := serve(t, c.verb, c.steps...); code != c.code || !strings.Contains(text, c.text) || strings.Contains(text, "quoted") {
				t.Errorf("got %d %s", code, text)
			}
		})
	}
}

func TestAnAPIThatBecomesAggregatedLosesItsTrust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := scripted(t, step{"GET", 404, ""}, step{"GET", 200, `{"spec": {}}`}, step{"GET", 200, `{"spec": {"service": {"name": "x"}}}`})
		var apis LocalAPIs
		want := func(want bool) {
			t.Helper()
			if got, err := apis.aggregated(t.Context(), send, nil, &authz.Request{APIGroup: "example.com", APIVersion: "v1"}); got != want || err != nil {
				t.Errorf("got %t, %v", got, err)
			}
		}
		want(false) // absent, which is not remembered
		want(false)
		want(false) // remembered
		advance(apiLifetime)
		want(true)
	})
}

func TestARehearsalTakesNoPlaceAmongAnObjectsWrites(t *testing.T) {
	shared, send := &Shared{}, scripted(t, step{"GET", 200, labelled("a", "5")}, step{"PATCH?dryRun", 200, labelled("a", "5")})
	r, options := requestOf(t, shared, "a", "alice", "patch", func(ctx context.Context, call wire.Call) (*http.Response, error) {
		if len(shared.writes.byKey) > 0 {
			t.Error("a real write would have to wait")
		}
		return send(ctx, call)
	})
	r.Rehearse = func(authz.GuardWarning) {}
	reply, _, err := r.Serve(t.Context(), options)
	if code, text := outcome(t, reply, err); code != http.StatusOK {
		t.Errorf("got %d %s", code, text)
	}
}

func TestAVerbThatCannotBeCheckedSendsNothing(t *testing.T) {
	for _, verb := range []string{"", "list", "watch", "deletecollection", "connect"} {
		r, options := requestOf(t, &Shared{}, "a", "alice", "get", scripted(t))
		r.Request.Verb = verb
		reply, _, err := r.Serve(t.Context(), options)
		if code, text := outcome(t, reply, err); code != http.StatusMethodNotAllowed {
			t.Errorf("%q: got %d %s", verb, code, text)
		}
	}
}

// An aggregated API can list anything.
func TestAListedNameThatIsNoPathSegmentIsNotDeleted(t *testing.T) {
	for _, name := range []string{"", ".", "..", "x/status", "../secrets"} {
		page := fmt.Sprintf(`{"items": [{"metadata": {"name": %q, "labels": {"team": "a"}}}]}`, name)
		r, options := requestOf(t, &Shared{}, "a", "alice", "delete", scripted(t, step{"GET", 200, page}))
		r.Request.Verb, r.Request.Name = "deletecollection", ""
		r.Discover = func(context.Context) (metav1.APIResource, error) {
			return metav1.APIResource{Namespaced: true, Verbs: []string{"deletecollection"}}, nil
		}
		parts := []authz.Slice{{Option: options[0], Namespace: "shared", Owners: options}}
		err := r.DeleteCollection(t.Context(), httptest.NewRecorder(), parts, url.Values{})
		if code, text := outcome(t, nil, err); code != http.StatusBadGateway {
			t.Errorf("%q: got %d %s", name, code, text)
		}
	}
}

// advance moves the clock of a synctest bubble on. It takes no real time.
func advance(by time.Duration) { time.Sleep(by) }
