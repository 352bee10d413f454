package client

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"gatehouse.dev/gatehouse/certs"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestOnlyAClientOfTheOwnCAFollowsIt(t *testing.T) {
	newRoot := func(name string) (pem, pin string) {
		certificate := authtest.NewCA(name).Certificate
		return authtest.PEM(certificate), certs.Pin(certificate)
	}
	old, oldPin := newRoot(protocol.ServingCAPrefix + "old")
	next, _ := newRoot(protocol.ServingCAPrefix + "next")
	corporate, corporatePin := newRoot("corporate")
	overlap := protocol.KeysResponse{ServingCA: next, OutgoingCA: oldPin}
	finished := protocol.KeysResponse{ServingCA: next, ReplacedCAs: []string{oldPin, corporatePin}}
	for name, c := range map[string]struct {
		roots  string
		answer protocol.KeysResponse
		want   string
	}{
		"overlap":                  {old + corporate, overlap, next + old + corporate},
		"followed already":         {next + old, overlap, next + old},
		"joined during it":         {next, overlap, next},
		"finished":                 {next + old + corporate, finished, next + corporate},
		"a replica that lags":      {next + old, protocol.KeysResponse{ServingCA: old}, next + old},
		"the system's roots":       {"", overlap, ""},
		"behind a gateway":         {corporate, overlap, corporate},
		"another CA named":         {corporate, protocol.KeysResponse{ServingCA: next, OutgoingCA: corporatePin}, corporate},
		"more than one CA offered": {old, protocol.KeysResponse{ServingCA: next + corporate, OutgoingCA: oldPin}, old},
		"another kind offered":     {old, protocol.KeysResponse{ServingCA: corporate, OutgoingCA: oldPin}, old},
		"no CA offered":            {old, protocol.KeysResponse{ReplacedCAs: []string{oldPin}}, old},
	} {
		got, changed := FollowCA([]byte(c.roots), &c.answer)
		if !slices.Equal(got, []byte(c.want)) || changed != (c.want != c.roots) {
			t.Errorf("%s: changed is %t, and the pins are %q", name, changed, OwnCAs(got))
		}
	}
}

// Whoever has a certificate from another root of the bundle, for a while, must
// not come away with a root of its own.
func TestAnAnswerThatAnotherRootVouchedForChangesNoCA(t *testing.T) {
	own := authtest.NewCA(protocol.ServingCAPrefix + "own").Certificate
	planted := authtest.PEM(authtest.NewCA(protocol.ServingCAPrefix + "planted").Certificate)
	other := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(protocol.KeysResponse{Renew: true, ServingCA: planted, OutgoingCA: certs.Pin(own)})
	}))
	defer other.Close()
	roots := []byte(authtest.PEM(own) + authtest.PEM(other.Certificate()))
	answer := authtest.Must(authtest.Must(New(other.URL, roots, Route{})).Keys(t.Context(), Credential{}, roots))
	if next, changed := FollowCA(roots, answer); changed || !answer.Renew {
		t.Errorf("the client trusts %q, and renews: %t", OwnCAs(next), answer.Renew)
	}
}
