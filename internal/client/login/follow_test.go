package login

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"gatehouse.dev/gatehouse/internal/client"
)

func TestANewCAReachesOnlyTheEntriesThatVerifiedTheServer(t *testing.T) {
	const server = "https://k8s.example.com"
	text := func(followed string) string {
		entry := func(name, server, roots string) string {
			return fmt.Sprintf("- name: %s\n  cluster:\n    server: %s\n    certificate-authority-data: %s\n", name, server, base64.StdEncoding.EncodeToString([]byte(roots)))
		}
		return "# kept\nclusters:\n" + entry("gatehouse:same", server, followed) + entry("gatehouse:other-ca", server, "other") +
			entry("gatehouse:other-server", server+"/other", "old") + entry("not-logins", server, "old")
	}
	path := filepath.Join(t.TempDir(), "config")
	check(t, os.WriteFile(path, []byte(text("old")), 0o600))
	t.Setenv("KUBECONFIG", path)
	verified := &client.Server{URL: server, Roots: []byte("old")}

	check(t, replaceRoots(t.Context(), verified, []byte("both")))
	if got := read(t, path); got != text("both") {
		t.Errorf("got\n%s", got)
	}
	// A client that still has the old CA in memory has not followed.
	wantError(t, replaceRoots(t.Context(), verified, []byte("both")), "restart it")
}
