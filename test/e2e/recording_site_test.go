package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

// recordedTeam is a oneTeam whose members are recorded, with a pod.
type recordedTeam struct {
	oneTeam
	pod *testbed.Pod
}

func recordedTenant(name string) string {
	return strings.Replace(testbed.Tenant(name, "edit", name), "spec:\n", "spec:\n  record: true\n", 1)
}

// newRecordedTeam leaves Gatehouse unstarted. Settings are further keys of recordings.
func newRecordedTeam(t *testing.T, settings string) recordedTeam {
	t.Helper()
	name := testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{
		Documents: recordedTenant(name), Spec: "recordings: {dir: recordings, " + settings + "}", Relay: true,
	})
	testbed.Check(t, g.Apply())
	return recordedTeam{oneTeam{Gatehouse: g, name: name, token: bed.Provider.Token("alice", name)}, bed.Pod(t, name)}
}

func startRecordedTeam(t *testing.T, settings string) recordedTeam {
	t.Helper()
	team := newRecordedTeam(t, settings)
	testbed.Check(t, team.Start())
	return team
}

// overBothProtocols runs a test as a user of its own over WebSocket, and as another over SPDY.
func (team recordedTeam) overBothProtocols(t *testing.T, test func(t *testing.T, kubectl testbed.Kubectl, user string)) {
	for _, protocol := range []string{"websocket", "SPDY/3.1"} {
		t.Run(protocol, func(t *testing.T) {
			user := testbed.Name("user")
			kubectl := team.Kubectl(t, bed.Provider.Token(user, team.name))
			if protocol != "websocket" {
				kubectl = kubectl.SPDY()
			}
			before := len(team.upstream("/pods/"))
			test(t, kubectl, user)
			for _, r := range team.upstream("/pods/")[before:] {
				if used := r.Header.Get("Upgrade"); used != "" && used != protocol {
					t.Errorf("kubectl used %s", used)
				}
			}
		})
	}
}

// exec returns kubectl's arguments for running a script in the pod.
func (team recordedTeam) exec(script string, flags ...string) []string {
	return slices.Concat([]string{"-n", team.name, "exec", team.pod.Name}, flags, []string{"--", "sh", "-c", script})
}

// serveConsoles serves an aggregated API that takes every upgrade, and returns the
// start of its paths. It hangs up at once, except for the object named held.
func serveConsoles(t *testing.T) string {
	t.Helper()
	api := metav1.APIResourceList{GroupVersion: testbed.Name("consoles") + ".example.com/v1"}
	api.APIResources = []metav1.APIResource{{Name: "machines/console", Namespaced: true, Kind: "Console", Verbs: []string{"get"}}}
	bed.Aggregate(t, api, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.Path, "/held/") {
			if conn, err := new(websocket.Upgrader).Upgrade(w, r, nil); err == nil {
				defer conn.Close()
				_, _, _ = conn.ReadMessage()
			}
			return
		}
		if protocol := r.Header.Get("Upgrade"); protocol != "" {
			if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
				defer conn.Close()
				fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", protocol)
			}
		}
	}))
	return "/apis/" + api.GroupVersion + "/namespaces/fleet/"
}

// listedRecording is a row of `recording list -o json`.
type listedRecording struct {
	ID, User, Tenant, Subresource, Pod, Outcome string
	Command                                     []string
	Bytes                                       int
}

// awaitRecording returns the user's one ended recording whose command holds text.
func awaitRecording(t *testing.T, g *testbed.Gatehouse, user, text string) (found listedRecording) {
	t.Helper()
	testbed.Eventually(t, func() error {
		matching := slices.DeleteFunc(listRecordings(t, g, "--user", user), func(r listedRecording) bool {
			return !strings.Contains(r.Subresource+" "+strings.Join(r.Command, " "), text)
		})
		if len(matching) != 1 || matching[0].Outcome == "" {
			return fmt.Errorf("the recordings of %s with %q are %+v", user, text, matching)
		}
		found = matching[0]
		return nil
	})
	return found
}

func listRecordings(t *testing.T, g *testbed.Gatehouse, flags ...string) (listed []listedRecording) {
	t.Helper()
	testbed.Check(t, json.Unmarshal([]byte(g.Run(append([]string{"recording", "list", "-o", "json"}, flags...)...).OK(t)), &listed))
	return listed
}

// castEvents returns the texts of one code's events, as any asciicast player reads them.
func (team recordedTeam) castEvents(t *testing.T, id, code string) (texts []string) {
	t.Helper()
	content, err := os.ReadFile(team.Path("recordings/" + id + ".cast"))
	testbed.Check(t, err)
	_, events, _ := strings.Cut(string(content), "\n")
	for line := range strings.Lines(events) {
		var event [3]any
		testbed.Check(t, json.Unmarshal([]byte(line), &event))
		if event[1] == code {
			texts = append(texts, fmt.Sprint(event[2]))
		}
	}
	return texts
}

// pseudoTerminal is a command on a terminal of 100 by 30. Its Output is what that showed.
type pseudoTerminal struct {
	*testbed.Process
	keyboard io.Writer
	nameFile string
}

func onPseudoTerminal(t *testing.T, cmd *exec.Cmd) pseudoTerminal {
	t.Helper()
	nameFile := filepath.Join(t.TempDir(), "tty")
	line := "tty >" + nameFile + "; stty cols 100 rows 30 -echo -opost; exec"
	for _, word := range append([]string{cmd.Path}, cmd.Args[1:]...) {
		line += " '" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	script := exec.Command(testbed.Need(t, "script", "bsdutils"), "--quiet", "--return", "--command", line, os.DevNull)
	script.Env = append(cmd.Environ(), "SHELL=/bin/sh")
	keyboard, err := script.StdinPipe()
	testbed.Check(t, err)
	return pseudoTerminal{Process: testbed.Background(t, script), keyboard: keyboard, nameFile: nameFile}
}

func (p pseudoTerminal) press(t *testing.T, keys string) {
	t.Helper()
	_, err := io.WriteString(p.keyboard, keys)
	testbed.Check(t, err)
}

func (p pseudoTerminal) setColumns(t *testing.T, columns string) {
	t.Helper()
	name, err := os.ReadFile(p.nameFile)
	testbed.Check(t, err)
	testbed.Run(exec.Command("stty", "-F", strings.TrimSpace(string(name)), "cols", columns)).OK(t)
}
