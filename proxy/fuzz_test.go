package proxy

import (
	"bufio"
	"bytes"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"

	"gatehouse.dev/gatehouse/authn"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// overTheWire returns a request as the next server reads it, or nil if net/http
// would not carry it.
func overTheWire(r *http.Request) *http.Request {
	var sent bytes.Buffer
	r.Host = "apiserver"
	if r.Write(&sent) != nil {
		return nil
	}
	received, _ := http.ReadRequest(bufio.NewReader(&sent))
	return received
}

func parsed(text string) (*request, error) {
	in, err := http.ReadRequest(bufio.NewReader(strings.NewReader(text)))
	if err != nil {
		return nil, err
	}
	req := &request{in: in}
	return req, req.parse("/k8s", true)
}

func FuzzWhatIsAuthorizedIsWhatTheApiserverSees(f *testing.F) {
	for _, target := range []string{
		"/api/v1/namespaces/a/pods?watch", "/k8s/api/v1/namespaces/a/pods/x/exec?command=a&command=b", "/k8%73/api/v1/namespaces/%61/pods",
		"/apis/apps/v1/watch/namespaces/a/deployments/x", "/api/v1/namespaces/a/services/s/proxy/../../x%2F", "/api/v1/namespaces/a/status",
		"/api/v1/pods?fieldSelector=metadata.name%3Dx&fieldSelector=metadata.name%3Dy&watch=0&watch=1", "/api/v1/pods?labelSelector=a+in+(b),!c&limit=x",
		"https://other/api/v1/secrets", "/version/", "/api/v1/namespaces/a/pods/x/proxy/", "*", "/api/v1/pods?labelSelector=a%3D",
	} {
		f.Add("GET", target)
		f.Add("DELETE", target)
	}
	f.Fuzz(func(t *testing.T, method, target string) {
		req, err := parsed(method + " " + target + " HTTP/1.1\r\nHost: gatehouse\r\n\r\n")
		if err != nil {
			return
		}
		seen := seenUpstream(t, req.in.Method, &req.url)
		if want := req.Request; want.Resource != "" {
			want.MayCreate = false
			if diff := cmp.Diff(want, seen); diff != "" {
				t.Fatalf("%s %s: %s", method, target, diff)
			}
		} else if seen.Resource != "" || seen.Path != want.Path {
			t.Fatalf("%s %s was judged as a path, and is %+v", method, target, seen)
		}
		if req.Verb == "list" || req.Verb == "watch" {
			checkNarrowing(t, req)
		}
	})
}

func seenUpstream(t *testing.T, method string, u *url.URL) authz.Request {
	received := overTheWire(&http.Request{Method: method, URL: u, Header: http.Header{}})
	if received == nil {
		t.Fatalf("%s %s was accepted, but cannot be sent", method, u)
	}
	info, err := requestInfo.NewRequestInfo(received)
	if err != nil {
		t.Fatal(err)
	}
	if !info.IsResourceRequest {
		return authz.Request{Verb: info.Verb, Path: info.Path}
	}
	return authz.Request{
		Verb: info.Verb, APIGroup: info.APIGroup, APIVersion: info.APIVersion,
		Resource: info.Resource, Subresource: info.Subresource, Namespace: info.Namespace, Name: info.Name,
	}
}

// checkNarrowing shows that no query gets a read out of its slice.
func checkNarrowing(t *testing.T, req *request) {
	query, err := wire.Canonical(&req.Request, req.url.Query())
	if err != nil || req.Resource == "namespaces" {
		return
	}
	call := wire.SliceCall(&req.Request, &authz.Slice{Namespace: "mine", Labels: "owner=me"}, query, "")
	u := &url.URL{Path: call.Path, RawQuery: call.Query.Encode()}
	if seen := seenUpstream(t, http.MethodGet, u); seen.Verb != req.Verb || seen.Namespace != "mine" || seen.Resource != req.Resource {
		t.Fatalf("%s became %+v", &req.url, seen)
	}
	sent := u.Query()["labelSelector"]
	selector, err := labels.Parse(sent[0])
	if len(sent) != 1 || err != nil {
		t.Fatalf("%s sends the selectors %q: %v", &req.url, sent, err)
	}
	terms, _ := selector.Requirements()
	for _, term := range terms {
		if term.String() == "owner=me" {
			return
		}
	}
	t.Fatalf("%s lost the slice's label: %q", &req.url, sent)
}

func FuzzNoHeaderChangesTheIdentity(f *testing.F) {
	for _, headers := range []string{
		"Impersonate-User: root", "impersonate-group: system:masters\r\nImpersonate_Uid: 1", "Impersonate-Extra-gatehouse.dev%2Fuser: corp:bob",
		"Connection: Impersonate-User, Impersonate-Group, Audit-Id", "X-Remote-User: root\r\nX-Real-Ip: 127.0.0.9\r\nAudit-ID: mine",
		"Authorization: Bearer secret\r\nProxy-Authorization: secret\r\nX-Forwarded-For: 127.0.0.9",
		"Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: v5.channel.k8s.io, " + wire.BearerSubprotocol + "c2VjcmV0",
	} {
		f.Add(headers, true)
		f.Add(headers, false)
	}
	policy, err := authz.Compile(authz.Documents{Tenants: []authz.Tenant{tenant("a", "alice")}})
	if err != nil {
		f.Fatal(err)
	}
	alice := &authn.Identity{Source: "corp", User: "alice"}
	f.Fuzz(func(t *testing.T, headers string, toPod bool) {
		path := map[bool]string{false: pods + "/x/exec", true: pods + "/x/proxy/"}[toPod]
		req, err := parsed("GET " + path + " HTTP/1.1\r\nHost: gatehouse\r\n" + headers + "\r\n\r\n")
		if err != nil {
			return
		}
		s := &sender{request: req, caller: alice, auditID: "id"}
		grant := policy.Memberships(alice, time.Now())[0].Grant
		received := overTheWire(&http.Request{Method: http.MethodGet, URL: &req.url, Header: s.forwardedHeader(grant)})
		if received == nil {
			return
		}
		got := http.Header{}
		for key, values := range received.Header {
			for _, prefix := range []string{"impersonate-", "x-remote-", "x-real-ip", "x-forwarded-", "audit-id", "authorization", "proxy-authorization"} {
				name := strings.ToLower(key)
				if name == prefix || (strings.HasSuffix(prefix, "-") && strings.HasPrefix(name, prefix)) {
					got[key] = values
				}
			}
		}
		want := http.Header{
			"Impersonate-User": {"gatehouse:tenant:a"}, "Impersonate-Group": {"gatehouse:tenant:a:cluster-admin", "gatehouse:profile:cluster-admin"},
			http.CanonicalHeaderKey("Impersonate-Extra-" + url.PathEscape(authz.UserExtra)): {"corp:alice"}, "Audit-Id": {"id"}, "X-Forwarded-For": {""},
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatal(diff)
		}
		if _, tokens := splitSubprotocols(received.Header[subprotocolHeader]); len(tokens) > 0 {
			t.Fatal("a token went upstream as a subprotocol")
		}
		if connection := received.Header.Get("Connection"); connection != "" && connection != "Upgrade" {
			t.Fatalf("Connection: %s went upstream", connection)
		}
	})
}
