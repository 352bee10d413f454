package install

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// The controller reports a failed deletion otherwise than a failed write.
func TestAFailureStaysTheSameDuringItsPause(t *testing.T) {
	var r retries
	failing := task{do: func(context.Context) (Action, error) { return Deleted, errors.New("refused") }}
	for range 2 {
		if action, err := r.try(t.Context(), failing); action != Deleted || err == nil {
			t.Errorf("got %q and %v", action, err)
		}
		r.failed.Turn()
	}
}

func TestSlowDiscoveryIsNotRepeatedInEveryPass(t *testing.T) {
	const delay = 400 * time.Millisecond
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(delay)
		w.WriteHeader(http.StatusServiceUnavailable)
	}))
	defer server.Close()
	found := discover(t.Context(), authtest.Must(kube.ForConfig(&rest.Config{Host: server.URL})), "example.com/v1", "Thing")
	if rest := time.Until(found.until); found.err == nil || rest < 7*delay {
		t.Errorf("the failure %v is remembered for %s", found.err, rest)
	}
}
