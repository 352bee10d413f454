package checked

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

func TestAClusterThatHasEveryAPICannotFillTheMemory(t *testing.T) {
	send := func(context.Context, wire.Call) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("{}"))}, nil
	}
	var apis LocalAPIs
	for i := range 2000 {
		req := &authz.Request{APIGroup: fmt.Sprint(strings.Repeat("g", i/10), i), APIVersion: "v1"}
		if aggregated, err := apis.aggregated(t.Context(), send, nil, req); aggregated || err != nil {
			t.Fatal(aggregated, err)
		}
	}
	kept := 0
	for name := range apis.localUntil {
		kept += len(name)
	}
	if kept > 32<<10 {
		t.Errorf("it keeps %d KiB of names", kept>>10)
	}
}
