package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// clientScripts returns the folder of the scripts that drive the other clients.
func clientScripts(t *testing.T) string {
	t.Helper()
	if os.Getenv("GATEHOUSE_TEST_CLIENTS") == "" {
		t.Skip("`make test-clients` installs the JavaScript client and runs this")
	}
	checkout, err := testbed.Root()
	testbed.Check(t, err)
	return filepath.Join(checkout, "test", "clients")
}

// Neither client tells its plugin how it reaches the server.
func TestOtherClientsWorkThroughATokensExpiry(t *testing.T) {
	scripts := clientScripts(t)
	t.Parallel()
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

			cmd := exec.Command(c.program, filepath.Join(scripts, c.script), kubeconfig)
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

func TestOtherClientsWatchAcrossNamespaces(t *testing.T) {
	script := filepath.Join(clientScripts(t), "watch.js")
	node := testbed.Need(t, "node", "nodejs")
	forEachSource(t, func(t *testing.T, source feedSource) {
		s := source.startSite(t, 3, nil)
		putInEach(t, "before", s.neighbour)
		before := putInEach(t, "before", s.namespaces...)
		client := testbed.Background(t, exec.Command(node, script, s.Kubectl(t, s.token).Kubeconfig))
		want := []string{"list"}
		sees := func(events ...string) {
			t.Helper()
			for _, event := range events {
				for _, line := range []string{"informer " + event, "websocket " + event} {
					testbed.Check(t, client.AwaitOutput(line+"\n"))
					want = append(want, line)
				}
			}
		}

		sees(addedEvents(before)...)
		putInEach(t, "after", s.neighbour)
		sees(addedEvents(putInEach(t, "after", s.namespaces...))...)
		sees("MODIFIED " + putLabelled(t, "changed", "before", s.namespaces[1])[0])
		testbed.Check(t, bed.Cluster.Client.CoreV1().LimitRanges(s.namespaces[0]).Delete(t.Context(), "before", metav1.DeleteOptions{}))
		sees("DELETED " + before[0])
		wantSameKeys(t, "the client's output", strings.Split(strings.TrimSpace(client.Output()), "\n"), want)
	})
}
