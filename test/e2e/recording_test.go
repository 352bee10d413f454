package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gorilla/websocket"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/tools/remotecommand"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestRecordingsHoldExactlyWhatKubectlShowed(t *testing.T) {
	t.Parallel()
	team := startRecordedTeam(t, "")
	// Text, with characters for frames to split, and then bytes that are not text.
	large := bytes.Repeat([]byte("größer ✓ 𝄞 \"quoted\" <b>\\\n"), 600_000)
	noise := make([]byte, 20<<20-len(large))
	_, _ = rand.Read(noise)
	large = append(large, noise...)
	testbed.Check(t, os.WriteFile(filepath.Join(team.pod.Dir, "large"), large, 0o600))

	team.overBothProtocols(t, func(t *testing.T, kubectl testbed.Kubectl, user string) {
		failed := kubectl.Input("a-password\n", team.exec("read secret; echo out; echo err >&2; exit 42", "-i")...)
		if failed.Code != 42 || failed.Stdout != "out\n" || failed.Stderr != "err\ncommand terminated with exit code 42\n" {
			t.Errorf("the command gave %+v", failed)
		}
		listed := awaitRecording(t, team.Gatehouse, user, "exit 42")
		if listed.Outcome != "exit code 42" || listed.User != "corp:"+user || listed.Tenant != team.name || listed.Pod != team.pod.Name {
			t.Errorf("it is listed as %+v", listed)
		}
		if shown := strings.Join(team.castEvents(t, listed.ID, "o"), ""); shown != "out\nerr\n" && shown != "err\nout\n" {
			t.Errorf("the recording shows %q", shown)
		}
		if typed := team.castEvents(t, listed.ID, "i"); typed != nil {
			t.Errorf("the recording holds the input %q", typed)
		}
		if event := team.AwaitAudit(t, auditv1.StageResponseStarted, listed.ID); event.Annotations["gatehouse.dev/recording"] != string(event.AuditID) {
			t.Errorf("the audit record %s has %v", event.AuditID, event.Annotations)
		}

		// With input, output past a limit would end the session.
		if got := kubectl.Input("", team.exec("cat large", "-i")...).OK(t); got != string(large) {
			t.Errorf("kubectl showed %d bytes, which differ from the %d of the file", len(got), len(large))
		}
		if got := team.Run("recording", "play", awaitRecording(t, team.Gatehouse, user, "cat large").ID).OK(t); got != string(large) {
			t.Errorf("the recording holds %d bytes, which differ from the %d of the file", len(got), len(large))
		}

		echoed := kubectl.Input("attached\n", "-n", team.name, "attach", "-i", team.pod.Name).OK(t)
		if got := team.Run("recording", "play", awaitRecording(t, team.Gatehouse, user, "attach").ID).OK(t); got != echoed || got != "attached\n" {
			t.Errorf("attach showed %q, and its recording %q", echoed, got)
		}
	})
}

func TestATerminalIsToldAndItsRecordingPlaysInAsciinema(t *testing.T) {
	t.Parallel()
	asciinema := testbed.Need(t, "asciinema", "asciinema")
	team := startRecordedTeam(t, "input: true")
	team.overBothProtocols(t, func(t *testing.T, kubectl testbed.Kubectl, user string) {
		const script = `read name; printf '\033[1mhello %s\033[0m\033]52;c;ZXZpbA==\007\r\n' "$name"`
		terminal := onPseudoTerminal(t, kubectl.Command(team.exec(script, "-it")...))
		testbed.Check(t, terminal.AwaitOutput("Gatehouse records what this session shows and all that you type"))
		id := listRecordings(t, team.Gatehouse, "--user", user)[0].ID
		awaitSizes := func(want ...string) {
			testbed.Eventually(t, func() error {
				if got := slices.Compact(team.castEvents(t, id, "r")); !slices.Equal(got, want) {
					return fmt.Errorf("the sizes are %q, want %q", got, want)
				}
				return nil
			})
		}
		awaitSizes("100x30")
		terminal.setColumns(t, "132")
		awaitSizes("100x30", "132x30")
		terminal.press(t, "wörld\n")
		testbed.Check(t, terminal.Wait())
		awaitRecording(t, team.Gatehouse, user, "hello")

		shown := terminal.Output()
		if recorded := strings.Join(team.castEvents(t, id, "o"), ""); recorded != shown || !strings.Contains(shown, "hello wörld") {
			t.Errorf("the terminal showed %q, and the recording holds %q", shown, recorded)
		}
		if typed := team.Run("recording", "play", id, "--input").OK(t); typed != "wörld\n" {
			t.Errorf("the input is %q", typed)
		}

		play := exec.Command(asciinema, "play", "--speed", "100", team.Path("recordings/"+id+".cast"))
		play.Env = append(os.Environ(), "LC_ALL=C.UTF-8", "ASCIINEMA_CONFIG_HOME="+t.TempDir())
		player := onPseudoTerminal(t, play)
		testbed.Check(t, player.Wait())
		if player.Output() != shown {
			t.Errorf("asciinema showed %q, want %q", player.Output(), shown)
		}

		// It passes over the events that hold exact bytes.
		kubectl.Run(team.exec(`printf 'not \377 text'`)...).OK(t)
		play.Args[len(play.Args)-1] = team.Path("recordings/" + awaitRecording(t, team.Gatehouse, user, "not").ID + ".cast")
		player = onPseudoTerminal(t, play)
		testbed.Check(t, player.Wait())
		if player.Output() != "not \ufffd text" {
			t.Errorf("asciinema showed %q", player.Output())
		}

		player = onPseudoTerminal(t, team.Command("recording", "play", id, "--speed", "100", "--config", team.ConfigFile))
		testbed.Check(t, player.Wait())
		if got := player.Output(); !strings.Contains(got, "\x1b[1mhello wörld\x1b[0m\r\n") || !strings.Contains(got, "exit code 0") {
			t.Errorf("on a terminal, play must draw and leave the clipboard alone, but showed %q", got)
		}
	})
}

func TestRecordingsAreBoundedAndCopiesAreLeftOut(t *testing.T) {
	t.Parallel()
	const limit = 100_000
	team := startRecordedTeam(t, fmt.Sprintf("input: true, maxBytes: %d, dailyBytes: %d", limit, 5*limit/2))
	content := bytes.Repeat([]byte("0123456789abcde\n"), 1<<16)
	local := filepath.Join(t.TempDir(), "file")
	testbed.Check(t, os.WriteFile(local, content, 0o600))

	team.overBothProtocols(t, func(t *testing.T, kubectl testbed.Kubectl, user string) {
		kubectl.Run("-n", team.name, "cp", local, team.pod.Name+":"+user).OK(t)
		kubectl.Run("-n", team.name, "cp", team.pod.Name+":"+user, local+user).OK(t)
		if back, err := os.ReadFile(local + user); err != nil || !bytes.Equal(back, content) {
			t.Errorf("%d bytes came back: %v", len(back), err)
		}
		for _, command := range []string{"tar -xmf", "tar cf"} {
			listed := awaitRecording(t, team.Gatehouse, user, command)
			if notes := team.Run("recording", "play", listed.ID).Stderr; listed.Bytes > 2000 || !strings.Contains(notes, "left out a copied archive") {
				t.Errorf("%s took %d bytes, with the notes %q", command, listed.Bytes, notes)
			}
		}

		// Without input the command says it all, so only the recording stops.
		if got := kubectl.Run(team.exec("cat " + user + " # alone")...).OK(t); got != string(content) {
			t.Errorf("a command without input showed %d bytes", len(got))
		}
		listed := awaitRecording(t, team.Gatehouse, user, "# alone")
		played := team.Run("recording", "play", listed.ID)
		rest := content[len(played.Stdout):]
		if summary := fmt.Sprintf("%d bytes, SHA-256 %x", len(rest), sha256.Sum256(rest)); listed.Bytes > limit+1000 || !strings.Contains(played.Stderr, summary) {
			t.Errorf("it took %d bytes, and the notes lack %q: %s", listed.Bytes, summary, played.Stderr)
		}

		cut := kubectl.Input("", team.exec("cat "+user+" # steered", "-i")...)
		cut.Fails(t, "Gatehouse ended this session", "recordings.maxBytes")
		if got := team.Run("recording", "play", awaitRecording(t, team.Gatehouse, user, "# steered").ID).OK(t); !strings.HasPrefix(got, cut.Stdout) {
			t.Errorf("kubectl showed %d bytes, and the recording holds %d", len(cut.Stdout), len(got))
		}

		// Only this caller's room is used up: the next protocol's user starts afresh.
		testbed.Eventually(t, func() error {
			if result := kubectl.Input("", team.exec("cat "+user, "-i")...); !strings.Contains(result.Stderr, "recordings.dailyBytes") {
				return errors.New(result.Stderr)
			}
			return nil
		})
	})
}

// A node counts the streams of a SPDY client, and does not compare their kinds
// with the query. So input can take the place of standard error.
func TestASessionThatAskedForNoInputGetsNone(t *testing.T) {
	t.Parallel()
	team := startRecordedTeam(t, "input: true")
	target, err := url.Parse(team.URL + team.path("pods/"+team.pod.Name+"/exec?stdout=1&stderr=1&command=sh"))
	testbed.Check(t, err)
	executor, err := remotecommand.NewSPDYExecutor(team.Config(team.token), http.MethodPost, target)
	testbed.Check(t, err)
	var shown bytes.Buffer
	err = executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdin: strings.NewReader("touch ran\n"), Stdout: &shown})
	if err == nil || !strings.Contains(err.Error(), "did not ask for input") {
		t.Errorf("the session ended with %v", err)
	}
	id := awaitRecording(t, team.Gatehouse, "alice", "sh").ID
	if _, err := os.Stat(filepath.Join(team.pod.Dir, "ran")); err == nil {
		t.Errorf("the input ran, and the recording has %q of it", team.castEvents(t, id, "i"))
	}
}

func TestASessionWhoseAnswerIsLostKeepsItsRecording(t *testing.T) {
	t.Parallel()
	team := startRecordedTeam(t, "")
	team.answerUpstream("/exec", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	lost := team.upgradeRequest(t, team.token, "websocket", team.path("pods/any/exec?stdout=1&command=reboot"))
	team.Do(t, lost).Want(t, http.StatusServiceUnavailable, "may or may not have taken effect")
	listed := listRecordings(t, team.Gatehouse)
	if len(listed) != 1 || !strings.Contains(listed[0].Outcome, "may have run") {
		t.Errorf("the recordings are %+v", listed)
	}
}

func TestAFullDiskRefusesTheShell(t *testing.T) {
	t.Parallel()
	team := newRecordedTeam(t, "")
	disk := team.StartOnSmallDisk(t, team.Path("recordings"))
	filler, marker := filepath.Join(disk, "filler"), filepath.Join(team.pod.Dir, "ran")
	team.overBothProtocols(t, func(t *testing.T, kubectl testbed.Kubectl, user string) {
		cut := kubectl.Run(team.exec("yes | head -c 2000000")...)
		cut.Fails(t, "Gatehouse ended this session", "the disk for recordings is full")
		id := listRecordings(t, team.Gatehouse, "--dir", disk, "--user", user)[0].ID
		if got := team.Run("recording", "play", id, "--dir", disk).OK(t); got == "" || !strings.HasPrefix(got, cut.Stdout) {
			t.Errorf("kubectl showed %d bytes, and the recording holds %d", len(cut.Stdout), len(got))
		}

		if err := os.WriteFile(filler, make([]byte, 1<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
			t.Fatalf("filling the disk: %v", err)
		}
		before := len(team.upstream("/exec"))
		kubectl.Run(team.exec("touch ran")...).Fails(t, "this session must be recorded, and the disk for recordings is full")
		if _, err := os.Stat(marker); err == nil || len(team.upstream("/exec")) != before {
			t.Error("the command reached the apiserver")
		}
		kubectl.Run("-n", team.name, "get", "pods").OK(t)

		testbed.Check(t, errors.Join(os.Remove(filler), os.Remove(filepath.Join(disk, id+".cast"))))
		kubectl.Run(team.exec("true")...).OK(t)
	})
	if !strings.Contains(team.Logs(), "no space left on device") {
		t.Error("the log lacks the cause")
	}
}

func TestARecordingIsReadableUpToACrash(t *testing.T) {
	t.Parallel()
	team := startRecordedTeam(t, "")
	shell := testbed.Background(t, team.Kubectl(t, team.token).Command(team.exec("echo before the crash; sleep 600")...))
	testbed.Check(t, shell.AwaitOutput("before the crash"))
	team.Kill()
	played := team.Run("recording", "play", listRecordings(t, team.Gatehouse)[0].ID)
	if played.OK(t) != "before the crash\n" || !strings.Contains(played.Stderr, "has no end") {
		t.Errorf("play gave %+v", played)
	}
}

func TestARecordedMemberGetsNoUnrecordedShellByAnyGrant(t *testing.T) {
	t.Parallel()
	team := newRecordedTeam(t, "")
	admins, other := testbed.Name("admins"), testbed.Name("other")
	unrecorded := testbed.Tenant(admins, "cluster-admin", "*") + testbed.Tenant(other, "view", other)
	team.Options.Documents = unrecorded
	testbed.Check(t, errors.Join(team.WriteConfig(), team.Apply(), team.Start()))
	both, adminOnly := bed.Provider.Token("alice", admins, other), bed.Provider.Token("root", admins)
	kubectl := team.Kubectl(t, both)
	logs := "/api/v1/nodes/" + bed.Node.Name + "/proxy/containerLogs/" + team.name + "/" + team.pod.Name + "/main"
	// The apiserver proxies to no node on loopback, so its own refusal shows that a request was forwarded.
	team.Get(t, both, logs).Want(t, http.StatusBadRequest, "address not allowed")
	earlier := testbed.Background(t, kubectl.Command(team.exec("echo open; sleep 600")...))
	testbed.Check(t, earlier.AwaitOutput("open"))
	aggregated := serveConsoles(t)
	dialer := websocket.Dialer{TLSClientConfig: &tls.Config{RootCAs: bed.CA.Pool()}}
	console, _, err := dialer.Dial("wss://"+team.Addr+aggregated+"machines/held/console", http.Header{"Authorization": {"Bearer " + both}})
	testbed.Check(t, err)
	defer console.Close()

	// The grant that says so gives no shell itself, and is for another namespace.
	testbed.Check(t, team.Reload(strings.Replace(unrecorded, "profile: view}", "profile: view, record: true}", 1)))
	testbed.Receive(t, earlier.Done())
	team.AwaitAudit(t, auditv1.StageResponseComplete, "must now be recorded")
	testbed.Check(t, console.SetReadDeadline(time.Now().Add(testbed.Patience)))
	if _, _, err := console.ReadMessage(); !websocket.IsUnexpectedCloseError(err) {
		t.Errorf("the open console was not ended: %v", err)
	}
	kubectl.Run(team.exec("echo later")...).OK(t)
	if listed := awaitRecording(t, team.Gatehouse, "alice", "later"); listed.Tenant != admins {
		t.Errorf("it is listed as %+v", listed)
	}
	wantKubernetesStatus(t, team.Get(t, both, logs), http.StatusForbidden, "nodes/proxy runs commands that Gatehouse cannot record")
	const refusal = "Gatehouse cannot record one that passes through "
	for _, c := range []struct{ protocol, path, refusedAt string }{
		{"SPDY/3.1", "machines/web/exec", "machines/exec"},
		{"websocket", "machines/web/attach", "machines/attach"},
		{"", "machines/web/exec", "machines/exec"},
		{"websocket", "machines/web/console", "machines/console"},
		{"SPDY/3.1", "clusters/east/proxy/api/v1/namespaces/a/pods/web/exec", "clusters/proxy"},
		{"websocket", "clusters/east/proxy/apis/vm.example.com/v1/machines/web/console", "clusters/proxy"},
		{"", "clusters/east/proxy/api/v1/nodes/one/proxy/run/a/web/main", "clusters/proxy"},
		{"", "clusters/east/tunnel/api/v1/nodes/one/proxy/run/a/web/main", "clusters/tunnel"},
		{"", "clusters/east/proxy/api/v1/namespaces/a/pods", ""},
		{"", "machines/exec/restart", ""},
		{"websocket", "machines?watch=1", ""},
	} {
		t.Run(c.protocol+" "+c.path, func(t *testing.T) {
			request := func(token string) *http.Request {
				if c.protocol == "" {
					return team.Request(t, token, "POST", aggregated+c.path, "")
				}
				return team.upgradeRequest(t, token, c.protocol, aggregated+c.path)
			}
			served := map[bool]int{true: http.StatusOK, false: http.StatusSwitchingProtocols}[c.protocol == ""]
			team.Do(t, request(adminOnly)).Want(t, served)
			if c.refusedAt == "" {
				team.Do(t, request(both)).Want(t, served)
				return
			}
			before := len(team.upstream(aggregated))
			wantKubernetesStatus(t, team.Do(t, request(both)), http.StatusForbidden, refusal+c.refusedAt)
			if len(team.upstream(aggregated)) != before {
				t.Error("it went upstream")
			}
		})
	}

	team.Get(t, adminOnly, logs).Want(t, http.StatusBadRequest, "address not allowed")
	team.Kubectl(t, adminOnly).Run(team.exec("true")...).OK(t)
	if all := listRecordings(t, team.Gatehouse); len(all) != 1 {
		t.Errorf("the recordings are %+v", all)
	}
	explained := team.Run("explain", "--source", "corp", "--user", "alice", "--group", admins, "--group", other, "--live", "-n", team.name, "create", "pods/exec").OK(t)
	if !strings.Contains(explained, "recorded") {
		t.Errorf("explain says:\n%s", explained)
	}
}

func TestOtherWebSocketClientsAreRecordedOrRefused(t *testing.T) {
	t.Parallel()
	team := startRecordedTeam(t, "input: true")
	cat := team.path("pods/" + team.pod.Name + "/exec?stdin=1&stdout=1&command=cat")
	input := strings.Repeat("typed ", 1000)
	for protocol, encode := range map[string]func(channel byte, data string) string{
		"v4.channel.k8s.io": func(channel byte, data string) string { return string(channel) + data },
		"v4.base64.channel.k8s.io": func(channel byte, data string) string {
			return string('0'+channel) + base64.StdEncoding.EncodeToString([]byte(data))
		},
	} {
		// The small buffer makes fragments of a message.
		dialer := websocket.Dialer{
			TLSClientConfig: &tls.Config{RootCAs: bed.CA.Pool()}, Subprotocols: []string{"v9.channel.k8s.io", protocol},
			EnableCompression: true, WriteBufferSize: 200,
		}
		conn, _, err := dialer.Dial("wss://"+team.Addr+cat, http.Header{"Authorization": {"Bearer " + bed.Provider.Token(protocol, team.name)}})
		testbed.Check(t, err)
		testbed.Check(t, conn.SetReadDeadline(time.Now().Add(testbed.Patience)))
		ponged := false
		conn.SetPongHandler(func(string) error { ponged = true; return nil })
		testbed.Check(t, conn.WriteMessage(websocket.PingMessage, []byte("ping")))
		testbed.Check(t, conn.WriteMessage(websocket.BinaryMessage, []byte(encode(0, input))))
		for message := []byte(nil); string(message) != encode(1, input); {
			_, message, err = conn.ReadMessage()
			testbed.Check(t, err)
		}
		testbed.Check(t, conn.Close())
		id := listRecordings(t, team.Gatehouse, "--user", protocol)[0].ID
		typed, shown := strings.Join(team.castEvents(t, id, "i"), ""), strings.Join(team.castEvents(t, id, "o"), "")
		if typed != input || shown != input || !ponged {
			t.Errorf("%s: %d bytes of input and %d of output are recorded, and the ping's answer came: %v", protocol, len(typed), len(shown), ponged)
		}
		sent := team.lastUpstream(t, "/exec").Header
		if sent.Get("Sec-WebSocket-Protocol") != protocol || sent.Get("Sec-WebSocket-Extensions") != "" {
			t.Errorf("the apiserver was offered %v", sent)
		}
	}

	unknown := team.upgradeRequest(t, team.token, "websocket", team.path("pods/unknown/exec?stdout=1&command=true"))
	unknown.Header.Set("Sec-WebSocket-Protocol", "v9.channel.k8s.io")
	wantKubernetesStatus(t, team.Do(t, unknown), http.StatusBadRequest, "reads none of the protocols")
	team.wantNothingUpstream(t, "pods/unknown")
	team.Do(t, team.upgradeRequest(t, team.token, "websocket", team.path("pods/absent/exec?stdout=1&command=true"))).Want(t, http.StatusNotFound)
	if left := listRecordings(t, team.Gatehouse, "--user", "alice"); len(left) != 0 {
		t.Errorf("sessions that never opened left %+v", left)
	}
}
