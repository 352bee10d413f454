package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestClustersThatHangOrMisbehaveAreListedHarmlessly(t *testing.T) {
	const hanging = 20
	// None is let go before all have been asked, so asking them in turn would time out.
	var asked sync.WaitGroup
	asked.Add(hanging)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		switch name := strings.Split(r.URL.Path, "/")[1]; name {
		case "endless":
			for err := error(nil); err == nil; {
				_, err = w.Write(bytes.Repeat([]byte(" "), 1<<16))
			}
		case "rude":
			w.WriteHeader(http.StatusInternalServerError)
			fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "message": "\u001b[2J\nforged ok%s"}`, strings.Repeat("!", 1<<16))
		case "stale":
			fmt.Fprint(w, "{}")
		case "locked":
			w.WriteHeader(http.StatusUnauthorized)
		case "silent":
			<-r.Context().Done()
		default:
			asked.Done()
			asked.Wait()
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()

	dir, documents := t.TempDir(), "{apiVersion: gatehouse.dev/v1, kind: Gateway, spec: {}}\n"
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want := map[string]string{"endless": "unreachable", "rude": "unreachable", "stale": "stale-rbac", "locked": "unauthorized", "silent": "unreachable"}
	for i := range hanging {
		want[fmt.Sprint("slow", i)] = "no-rbac"
	}
	for name := range want {
		documents += fmt.Sprintf("---\n{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: %s}, spec: {kubeconfig: %[1]s}}\n", name)
		write(name, fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: a, contexts: [{name: a, context: {cluster: a, user: a}}],
  users: [{name: a, user: {token: example}}], clusters: [{name: a, cluster: {server: "%s/%s", certificate-authority-data: %s}}]}`,
			server.URL, name, base64.StdEncoding.EncodeToString([]byte(authtest.PEM(server.Certificate())))))
	}
	write("gatehouse.yaml", documents)

	var output strings.Builder
	cmd := newRootCommand()
	cmd.SetOut(&output)
	cmd.SetErr(&output)
	cmd.SetArgs([]string{"cluster", "list", "--config", dir, "--timeout", "5s"})
	if err := cmd.ExecuteContext(t.Context()); err != nil {
		t.Fatal(err)
	}
	got := output.String()
	for name, health := range want {
		if !regexp.MustCompile(`(?m)^` + name + ` +` + health + ` .* token +never `).MatchString(got) {
			t.Errorf("%s is not %s:\n%s", name, health, got)
		}
	}
	if strings.Contains(got, "\x1b") || strings.Contains(got, "\nforged") || len(got) > 1<<14 || !strings.Contains(got, "too large") {
		t.Errorf("it printed %.5000q", got)
	}
}
