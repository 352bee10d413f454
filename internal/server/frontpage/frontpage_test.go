package frontpage

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func show(t *testing.T, offer protocol.WellKnown, helpURL string, header http.Header) string {
	ring := authtest.Must(keyring.Open(t.Context(), authtest.Must(state.OpenDir(t.TempDir())), keyring.ServingCA))
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "https://forged.example/", nil)
	r.Header = header
	New(Site{
		URL: "https://k8s.example.com", HelpURL: helpURL,
		Offer: func() protocol.WellKnown { return offer }, OwnCA: func() *keyring.Ring { return ring },
	}).ServeHTTP(w, r)
	return w.Body.String()
}

func TestThePageOffersOnlyTheWaysInThatExist(t *testing.T) {
	page := show(t, protocol.WellKnown{}, "", nil)
	authtest.Contains(t, page, "gatehouse login https://k8s.example.com --ca-pin sha256:", "--token-file FILE", "ask an administrator")
	if strings.Contains(page, "kubelogin") || strings.Contains(page, "--user") {
		t.Error("the page offers what the Gateway does not have")
	}
	behindGateway := show(t, protocol.WellKnown{Password: true}, "", http.Header{"X-Forwarded-For": {"192.0.2.1"}})
	authtest.Contains(t, behindGateway, "gatehouse login https://k8s.example.com --user NAME")
}

func TestTextStaysTextOnTheFrontPage(t *testing.T) {
	const markup = `"><script>alert(1)</script>`
	login := protocol.Login{Source: "corp", ClientID: markup, Scopes: []string{"openid", "a,b"}, Parameters: map[string]string{"claims": "x=1,y"}}
	page := show(t, protocol.WellKnown{Logins: []protocol.Login{login}}, "https://help.example.com/?q="+markup, nil)
	if strings.Contains(page, "<script") || strings.Contains(page, "forged.example") {
		t.Errorf("got %s", page)
	}
	authtest.Contains(t, strings.Join(kubeloginArgs(login), " "), `--oidc-extra-scope="a,b"`, `--oidc-auth-request-extra-params="claims=x=1,y"`)
}
