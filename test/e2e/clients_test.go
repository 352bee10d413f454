package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

// Neither client tells its plugin how it reaches the server.
func TestOtherClientsWorkThroughATokensExpiry(t *testing.T) {
	if os.Getenv("GATEHOUSE_TEST_CLIENTS") == "" {
		t.Skip("`make test-clients` installs the JavaScript client and runs this")
	}
	t.Parallel()
	checkout, err := testbed.Root()
	testbed.Check(t, err)
	for _, c := range []struct{ name, program, script, needs, debianPackage string }{
		{"Python", "/usr/bin/python3", "list.py", "/usr/lib/python3/dist-packages/kubernetes", "python3-kubernetes"},
		{"JavaScript", "node", "list.js", "node", "nodejs"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			testbed.Need(t, c.needs, c.debianPackage)
			g, provider, team := loginSite(t, shortTokens)
			w := newWorkstation(t, g)
			// Away from the default, where the plugin would find the CA by itself.
			kubeconfig := w.path("work.kubeconfig")
			w.signIn(provider, "alice", w.login("--kubeconfig", kubeconfig))

			cmd := exec.Command(c.program, filepath.Join(checkout, "test", "clients", c.script), kubeconfig)
			cmd.Env = append(os.Environ(), w.env...)
			namespaces, err := cmd.StdinPipe()
			testbed.Check(t, err)
			client := testbed.Background(t, cmd)
			sees := func(name string) {
				t.Helper()
				bed.Cluster.Kubectl.Run("-n", team, "create", "configmap", name).OK(t)
				fmt.Fprintln(namespaces, team)
				testbed.Check(t, client.AwaitOutput(name))
			}

			sees("made-before-the-expiry")
			// No token that the client may hold is newer than this one.
			newest := w.token()
			provider.SetTokenLifetime(time.Hour)
			w.outlive(newest)
			refreshes := provider.Requests("/oauth/token")
			sees("made-after-the-expiry")
			if provider.Requests("/oauth/token") == refreshes {
				t.Error("the client went on without a new token")
			}
			testbed.Check(t, namespaces.Close())
			testbed.Check(t, client.Wait())
		})
	}
}
