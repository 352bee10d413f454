package enroll

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/client"
	"gatehouse.dev/gatehouse/internal/protocol"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestARotationBringsARenewalForward(t *testing.T) {
	f := newFake(t, 24*time.Hour)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out := json.NewEncoder(w)
		switch r.URL.Path {
		case protocol.KeysPath:
			_ = out.Encode(protocol.KeysResponse{Renew: r.Header.Get("Authorization") == "Bearer old"})
		case protocol.EnrollPath:
			_ = out.Encode(protocol.EnrollResponse{Token: "old", Expires: time.Now().Add(f.lifetime), Rotates: true})
		default:
			_ = out.Encode(protocol.EnrollResponse{Token: "new", Expires: time.Now().Add(f.lifetime), Rotates: true})
		}
	}))
	defer server.Close()
	f.options.URL = server.URL
	keepUntil(t, f.options, func() bool { return f.token() == "new" })
}

func TestOnlyAFlagThatARotationOutdatedIsPassedOver(t *testing.T) {
	root := func() string { return authtest.PEM(authtest.NewCA("root").Certificate) }
	replaced, stored, unknown := root(), root(), root()
	enrollment := &Enrollment{Roots: stored, ReplacedCAs: pinsOf([]byte(replaced))}
	path := t.TempDir() + "/ca.crt"
	for roots, want := range map[string]bool{replaced: true, replaced + stored: true, stored: false, unknown: false, replaced + unknown: false, "": false} {
		check(t, os.WriteFile(path, []byte(roots), 0o600))
		if got := enrollment.outdates(client.Trust{CAFile: path}); got != want {
			t.Errorf("a file with %q: got %t", pinsOf([]byte(roots)), got)
		}
	}
	if enrollment.outdates(client.Trust{CAPin: pinsOf([]byte(unknown))[0]}) || !enrollment.outdates(client.Trust{CAPin: enrollment.ReplacedCAs[0]}) {
		t.Error("a pin is judged wrongly")
	}
}
