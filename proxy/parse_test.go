package proxy

import (
	"net/http"
	"strings"
	"testing"
)

func TestWhatTheApiserverServesGoesUpstreamInOneForm(t *testing.T) {
	withRig(t, func(r *rig) {
		for sent, want := range map[string]string{
			`/corp\alice`:            "/corp%5Calice",
			"/corp%5calice":          "/corp%5Calice",
			"/x%5C..":                "/x%5C..",
			"/a%09b%00":              "/a%09b%00",
			"/%61":                   "/a",
			"?x=1;watch=1&b=2":       "?b=2",
			"?watch=%zz&c=2&c=1":     "?c=2&c=1",
			"?labelSelector=a#b":     "?labelSelector=a%23b",
			"?b=1&a=2,3&pretty":      "?b=1&a=2,3&pretty",
			"/a%5Cb/proxy/c%2Fd?e;f": "/a%5Cb/proxy/c%2Fd?e;f",
		} {
			r.forwarded = nil
			r.want(r.get("alice", pods+sent), http.StatusOK, "")
			r.wantForwarded(1)
			if got := r.forwarded[0].URL.RequestURI(); got != pods+want {
				r.Errorf("%s arrived as %s", sent, got)
			}
		}
		// Some versions of Go read none of these, and others all.
		r.want(r.get("alice", pods+"?"+strings.Repeat("a&", 10_000)+"watch=1"), http.StatusBadRequest, "parameters")
	})
}

func TestAnOfferToUpgradeAnOrdinaryRequestIsIgnored(t *testing.T) {
	withRig(t, func(r *rig) {
		for _, c := range []struct{ method, path, protocol, body string }{
			{http.MethodGet, pods, "websocket", ""},
			{http.MethodGet, pods + "/x/status", "SPDY/3.1", ""},
			{http.MethodGet, pods + "/x/log", "h2c", ""},
			{http.MethodGet, pods + "?watch=1", "h2c", ""},
			{http.MethodPost, pods, "h2c", "{}"},
		} {
			req := r.request("alice", c.method, c.path, c.body)
			req.Header.Set("Connection", "Upgrade")
			req.Header.Set("Upgrade", c.protocol)
			r.want(r.start(req), http.StatusOK, "")
			if len(r.forwarded) > 0 && r.forwarded[len(r.forwarded)-1].Header["Upgrade"] != nil {
				r.Errorf("%v asked the apiserver to upgrade", c)
			}
		}
	})
}

func TestARedirectToTheApiserverBecomesOneToGatehouse(t *testing.T) {
	withRig(t, func(r *rig) {
		r.settings.PathPrefix = "/k8s"
		r.configure(tenant("a", "alice"))
		const next = pods + "/x/proxy/a%2Fb?c=d"
		for location, want := range map[string]string{
			"https://apiserver:6443" + next:           "https://gate.example/k8s" + next,
			"http://APIServer:6443" + next:            "https://gate.example/k8s" + next,
			"//apiserver:6443" + next:                 "https://gate.example/k8s" + next,
			"https://gate.example/k8s" + next:         "https://gate.example/k8s" + next,
			next:                                      "/k8s" + next,
			"login":                                   "login",
			"https://apiserver:6443//other.example/":  "",
			"https://apiserver:6443@other.example/":   "",
			"https://apiserver:7443" + next:           "",
			"http://gate.example" + next:              "",
			"javascript://apiserver:6443/%0aalert(1)": "",
			"https:other.example":                     "",
		} {
			r.answer = func(req *http.Request) (*http.Response, error) {
				response := respond(http.StatusFound, "")
				response.Header.Set("Location", location)
				response.Request = req.Clone(req.Context())
				response.Request.URL.Host = "apiserver:6443"
				return response, nil
			}
			c := r.get("alice", "https://gate.example/k8s"+pods+"/x/proxy/")
			if got := c.Header().Get("Location"); got != want || (want == "") != (c.Code == http.StatusBadGateway) {
				r.Errorf("%s became %d to %q", location, c.Code, got)
			}
		}
	})
}
