package merge

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/events"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

var alice = &authn.Identity{Source: "corp", User: "alice"}

// policyFor lets alice view the namespaces.
func policyFor(shared bool, namespaces ...string) *authz.Policy {
	documents := authz.Documents{Tenants: []authz.Tenant{{
		Metadata: authz.Metadata{Name: "team"},
		Spec:     authz.TenantSpec{Namespaces: namespaces, Members: []authz.Member{{Source: "corp", User: "alice", Profile: "view"}}},
	}}}
	if shared {
		documents.WatcherRole = "view"
	}
	policy, err := authz.Compile(documents)
	if err != nil {
		panic(err)
	}
	reads := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list", "watch"}}
	return policy.WithRoles(map[string][]rbacv1.PolicyRule{"view": {reads}})
}

var alicesGrant = sync.OnceValue(func() *authz.Grant { return policyFor(false, "a").Memberships(alice, time.Now())[0].Grant })

// newRead returns alice's read of ConfigMaps, with a slice for each namespace.
func newRead(verb, query string, namespaces ...string) *Read {
	values, _ := url.ParseQuery(query)
	r := &Read{
		In: &http.Request{Header: http.Header{}}, Query: values, Caller: "corp:alice", Key: []byte("key"),
		Request:  &authz.Request{Verb: verb, APIVersion: "v1", Resource: "configmaps", Scope: authz.Namespaced},
		Identity: func(grant *authz.Grant) authz.Upstream { return grant.Upstream(alice) },
		Hold:     func(page io.Reader) io.Reader { return page }, Release: func() {}, LeftOut: func([]authz.Slice) {},
		ChargeFeed:   func([]authz.Slice, bool) (func(), error) { return func() {}, nil },
		StillGranted: func() bool { return true },
		Lasting: func(context.Context, wire.Call) (*http.Response, error) {
			return respond(http.StatusCreated, `{"status":{"allowed":true}}`), nil
		},
	}
	for _, namespace := range namespaces {
		slice := authz.Slice{Namespace: namespace}
		slice.Grant = alicesGrant()
		r.Slices = append(r.Slices, slice)
	}
	return r
}

func respond(code int, body string) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {wire.JSON}}, Body: io.NopCloser(strings.NewReader(body))}
}

func wantRefusal(t *testing.T, err error, code int) {
	t.Helper()
	if gone, ok := errors.AsType[*events.Gone](err); ok {
		err = gone.Refusal()
	}
	if refusal, ok := errors.AsType[*wire.Refusal](err); !ok || refusal.Code != code {
		t.Fatalf("got %v, want a refusal with %d", err, code)
	}
}
