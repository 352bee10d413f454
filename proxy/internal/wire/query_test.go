package wire

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/google/go-cmp/cmp"

	"gatehouse.dev/gatehouse/authz"
)

func TestPaths(t *testing.T) {
	for want, req := range map[string]authz.Request{
		"/api/v1/namespaces/a/pods/x/status":              {APIVersion: "v1", Resource: "pods", Namespace: "a"},
		"/api/v1/nodes/x/status":                          {APIVersion: "v1", Resource: "nodes"},
		"/api/v1/namespaces/x/status":                     {APIVersion: "v1", Resource: "namespaces", Namespace: "x"},
		"/apis/g.io/v2/namespaces/a/namespaces/x/status":  {APIGroup: "g.io", APIVersion: "v2", Resource: "namespaces", Namespace: "a"},
		"/apis/apps/v1/namespaces/a/deployments/x/status": {APIGroup: "apps", APIVersion: "v1", Resource: "deployments", Namespace: "a"},
	} {
		if got := Path(&req, req.Namespace, "x", "status"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func parseQuery(t *testing.T, text string) url.Values {
	query, err := url.ParseQuery(text)
	if err != nil {
		t.Fatal(err)
	}
	return query
}

func TestACanonicalQuerySaysWhatWasDecided(t *testing.T) {
	for _, c := range []struct{ verb, name, sent, want string }{
		{"list", "", "limit=1&limit=2&watch=0&labelSelector=&fieldSelector=", "limit=1"},
		{"list", "", "labelSelector=b+,+a+in+(x)&labelSelector=c", "labelSelector=a+in+(x),b"},
		{"watch", "", "watch", "watch=true"},
		{"watch", "x", "", "watch=true&fieldSelector=metadata.name=x"},
		{"watch", "x", "fieldSelector=metadata.name=y", "watch=true&fieldSelector=metadata.name=x,metadata.name=y"},
		{"list", "x", "fieldSelector=metadata.name=x", "fieldSelector=metadata.name=x"},
	} {
		got, err := Canonical(&authz.Request{Verb: c.verb, Name: c.name}, parseQuery(t, c.sent))
		if diff := cmp.Diff(parseQuery(t, c.want), got); err != nil || diff != "" {
			t.Errorf("%+v: %v %s", c, err, diff)
		}
	}
}

// Joined to a slice's own, such a selector could change what that one means.
func TestASelectorThatDoesNotParseIsRefused(t *testing.T) {
	for _, query := range []url.Values{{"labelSelector": {"a in (b"}}, {"labelSelector": {"),a"}}, {"fieldSelector": {`a=b\`}}} {
		if _, err := Canonical(&authz.Request{Verb: "list"}, query); codeOf(err) != http.StatusBadRequest {
			t.Errorf("%v: got %v", query, err)
		}
	}
}

func TestTheCallersSelectorsOnlyNarrowASlice(t *testing.T) {
	req := &authz.Request{Verb: "list", APIVersion: "v1", Resource: "pods"}
	slice := &authz.Slice{Namespace: "a", Name: "x", Labels: "team=a", Fields: "metadata.name=x"}
	for sent, want := range map[string]string{
		"limit=5":                       "limit=5&labelSelector=team=a&fieldSelector=metadata.name=x",
		"labelSelector=team=b":          "labelSelector=team=a,team=b&fieldSelector=metadata.name=x",
		"fieldSelector=metadata.name=a": "labelSelector=team=a&fieldSelector=metadata.name=x,metadata.name!=x",
	} {
		query := parseQuery(t, sent)
		call := SliceCall(req, slice, query, JSON)
		if diff := cmp.Diff(parseQuery(t, want), call.Query); diff != "" || call.Path != "/api/v1/namespaces/a/pods" {
			t.Errorf("%s: %s %s", sent, call.Path, diff)
		}
		if diff := cmp.Diff(parseQuery(t, sent), query); diff != "" {
			t.Errorf("%s: the next slice would get another query: %s", sent, diff)
		}
	}
}
