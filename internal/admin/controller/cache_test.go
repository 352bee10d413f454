package controller

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/admin/install"
	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// A tenant can give its objects the baseline's label, and write those that a set reads.
func TestCacheKeepsLittleOfATenantsObjects(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("watch") {
			<-r.Context().Done()
			return
		}
		_, _ = fmt.Fprintf(w, `{"items": [{"metadata": {"name": "small"}, "spec": "kept"}, {"metadata": {"name": "large", "annotations": {"a": %q}}, "spec": %[1]q}]}`, strings.Repeat("x", 100000))
	}))
	defer server.Close()
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	c := &cache{ctx: ctx, client: authtest.Must(kube.ForConfig(&rest.Config{Host: server.URL})), tasks: &tasks, changed: func() {}, copies: map[install.Selection]*copyOf{}}

	for _, selection := range []install.Selection{{NamesOnly: true}, {SmallOnly: true}} {
		selection.Path, selection.Kind = "/api/v1/things", "Thing"
		objects := authtest.Must(c.Read(ctx, selection))
		text := string(authtest.Must(json.Marshal(objects)))
		if len(objects) != 2 || len(text) > smallObject || strings.Contains(text, "kept") != selection.SmallOnly {
			t.Errorf("for %+v it holds %d objects in %d bytes: %.300s", selection, len(objects), len(text), text)
		}
	}
}
