package proxy

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/kube"
)

const proxyOfX = podsOfA + "/x/proxy/dir/"

// always makes a stand-in give every caller the same answer.
func (s *standIn) always(code int, header http.Header, body string) {
	s.locked(func() {
		s.answer = func(*http.Request) (*http.Response, error) {
			response := respond(code, body)
			maps.Copy(response.Header, header)
			response.ContentLength = int64(len(body))
			return response, nil
		}
	})
}

func TestARedirectMeansTheSameToEveryClient(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		for location, want := range map[string]string{
			// HTTP/2 brings these spaces in, and HTTP/1.1 drops them on the way out.
			" //elsewhere.example/": "",
			" /clusters/beta/api":   "",
			"/.. ":                  "",
			// Clients disagree on escaped dots, escaped slashes and empty segments.
			"/%2e%2e/../api":           "/clusters/alpha/api",
			"/a%2fb%2fc/%2e%2e/%2e%2e": "",
			"a///../../../b":           "/clusters/alpha" + proxyOfX + "b",
			"../up?a=b#c":              "/clusters/alpha" + podsOfA + "/x/proxy/up?a=b#c",
			"a..b/c d":                 "a..b/c d",
		} {
			clusters["alpha"].always(http.StatusFound, http.Header{"Location": {location}}, "")
			got := r.get("alice", "/clusters/alpha"+proxyOfX)
			if refused := got.Code == http.StatusBadGateway; refused != (want == "") || got.Header().Get("Location") != want {
				t.Errorf("%q: got %d to %q, want %q", location, got.Code, got.Header().Get("Location"), want)
			}
		}
	})
}

func TestAClusterSetsNoHeaderForGatehousesOrigin(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		kept := http.Header{"Content-Type": {"text/html"}, "Warning": {`299 - "old"`}, "Etag": {`"1"`}, "Retry-After": {"1"}}
		dropped := []string{
			"Set-Cookie", "Clear-Site-Data", "Www-Authenticate", "Alt-Svc", "Strict-Transport-Security", "Refresh", "Link", "Location", "Nel",
			"Service-Worker-Allowed", "Access-Control-Allow-Origin", "X-Accel-Redirect", "X-Sendfile", "Surrogate-Control", "Not-Invented-Yet",
		}
		sent := kept.Clone()
		for _, name := range dropped {
			sent.Set(name, "/clusters/beta/api")
		}
		sent["Content-Length"] = []string{"2", "0"}
		for _, code := range []int{http.StatusOK, http.StatusForbidden} {
			for _, path := range []string{"/version", podsOfA + "/x", proxyOfX} {
				clusters["alpha"].always(code, sent, "{}")
				got := r.get("alice", "/clusters/alpha"+path).Header()
				for _, name := range dropped {
					if got[name] != nil {
						t.Errorf("%d for %s has %s", code, path, name)
					}
				}
				for name, values := range kept {
					if !slices.Equal(got[name], values) {
						t.Errorf("%d for %s has %s: %q", code, path, name, got[name])
					}
				}
				policy := got.Get("Content-Security-Policy")
				isSandboxed := strings.HasPrefix(policy, "sandbox") && !strings.Contains(policy, "allow-same-origin")
				if !isSandboxed || got.Get("X-Content-Type-Options") != "nosniff" || len(got["Content-Length"]) > 1 {
					t.Errorf("%d for %s has %v", code, path, got)
				}
			}
		}
	})
}

func TestAClustersPodGetsNoCredentialOfAGatewayInFront(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		credentials := []string{"Cookie", "Cf-Access-Jwt-Assertion", "X-Amzn-Oidc-Accesstoken", "X-Auth-Request-Access-Token", "Referer"}
		req := r.request("alice", http.MethodGet, "/clusters/alpha"+proxyOfX, "")
		for _, name := range append(credentials, "Range", "Accept") {
			req.Header.Set(name, "x")
		}
		r.want(r.start(req), http.StatusOK, "alpha")
		sent := clusters["alpha"].forwarded[0].Header
		for _, name := range credentials {
			if sent[name] != nil {
				t.Errorf("it got %s", name)
			}
		}
		if sent["Range"] == nil || sent["Accept"] == nil {
			t.Errorf("it got only %v", sent)
		}
	})
}

func TestAStatusThatHTTPLacksIsRefused(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		for _, code := range []int{-1, 0, 99, 600, 1000} {
			clusters["alpha"].always(code, nil, "{}")
			r.want(r.get("alice", "/clusters/alpha/version"), http.StatusServiceUnavailable, "cannot reach")
		}
	})
}

func TestDiscoveryLeadsToNoOtherCluster(t *testing.T) {
	withFleet(t, func(r *rig, clusters map[string]*standIn) {
		alpha := clusters["alpha"]
		index := func(location string) string { return `{"paths":{"api/v1":{"serverRelativeURL":"` + location + `"}}}` }
		for _, c := range []struct {
			path, body string
			header     http.Header
			code, want int
		}{
			{"/apis", `{"groups":[{"name":"a.example.com"}]}`, nil, 200, 200},
			{"/apis", "", nil, 304, 304},
			{"/apis/a/v1", "404 page not found...", nil, 404, 404},
			{"/openapi/v3", index("/openapi/v3/api/v1?hash=AB"), nil, 200, 200},
			{"/openapi/v3/api/v1", `{"description":"50%..."}`, nil, 200, 200},

			{"/apis", `{"groups":[{"name":"../../beta/apis/apps"}]}`, nil, 200, 502},
			{"/apis/", `{"groups":[{"name":"\u002e\u002e"}]}`, nil, 203, 502},
			{"/apis", `{"groups":[{"versions":[{"groupVersion" : "a/v1/things/x"}]}]}`, nil, 200, 502},
			{"/api", `{"versions":["../../../api/v1"]}`, nil, 200, 502},
			{"/api/v1", `{"resources":[{"name":"%2e%2e"}]}`, nil, 200, 502},
			{"/apis/a", "name: !!binary Li4=", http.Header{"Content-Type": {"application/yaml"}}, 200, 502},
			{"/apis/a/v1", "{}", http.Header{"Content-Encoding": {"br"}}, 200, 502},
			{"/apis", "", http.Header{"Location": {"/version"}}, 307, 502},
			{"/apis", `"` + strings.Repeat("x", 9<<20) + `"`, nil, 200, 502},
			{"/openapi/v3", index("/openapi/v3/../../../beta/api/v1/secrets"), nil, 200, 502},
			{"/openapi/v3/", index("/clusters/beta/api/v1/secrets"), nil, 200, 502},
			{"/openapi/v3", `{"paths":{"a":{"serverRelativeURL":"/api","SERVERRELATIVEURL":"/openapi/v3/api"}}}`, nil, 200, 502},
		} {
			alpha.always(c.code, c.header, c.body)
			got := r.get("alice", "/clusters/alpha"+c.path)
			if got.Code != c.want || (c.want == c.code && got.Body.String() != c.body) {
				t.Errorf("%s with %.80s: got %d %.80s, want %d", c.path, c.body, got.Code, got.Body, c.want)
			}
		}

		const aggregated = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
		for accept, want := range map[string]string{"application/vnd.kubernetes.protobuf," + aggregated: aggregated, "application/yaml": "application/json"} {
			req := r.request("alice", http.MethodGet, "/clusters/alpha/apis", "")
			req.Header.Set("Accept", accept)
			req.Header.Set("Accept-Encoding", "gzip")
			r.start(req)
			if sent := alpha.forwarded[len(alpha.forwarded)-1].Header; sent.Get("Accept") != want || sent["Accept-Encoding"] != nil {
				t.Errorf("for %s it was sent %v", accept, sent)
			}
		}
	})
}

func TestALongNameForGatehousesCredentialIsNotKept(t *testing.T) {
	client, err := kube.ForTransport(answering(`{"status":{"userInfo":{"username":"` + strings.Repeat("x", 500<<10) + `"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	if name, err := new(ownUser).name(t.Context(), client); name != "" || err != nil {
		t.Errorf("got %d bytes and %v", len(name), err)
	}
}

type answering string

func (body answering) RoundTrip(*http.Request) (*http.Response, error) {
	return respond(http.StatusOK, string(body)), nil
}
