package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

// stateRecord returns the file of one record of a kind, such as tokens.
func stateRecord(g *testbed.Gatehouse, kind string) (string, error) {
	files, _ := filepath.Glob(g.Path("state/records/" + kind + "-*"))
	if len(files) == 0 {
		return "", fmt.Errorf("the state has no %s", kind)
	}
	return files[0], nil
}

// killWhileWriting kills a command at a random point within window of its first
// trace in the state directory, and returns what it had printed by then.
func killWhileWriting(t *testing.T, g *testbed.Gatehouse, window time.Duration, args ...string) string {
	t.Helper()
	files := func() []string { found, _ := filepath.Glob(g.Path("state/*/*")); return found }
	before := files()
	var stdout bytes.Buffer
	cmd := g.Command(append(args, "--config", g.ConfigFile)...)
	cmd.Stdout = &stdout
	process := testbed.Background(t, cmd)
	for running := true; running && slices.Equal(files(), before); {
		select {
		case <-process.Done():
			running = false
		case <-time.After(100 * time.Microsecond):
		}
	}
	select {
	case <-process.Done():
	case <-time.After(rand.N(window)):
	}
	process.Kill()
	<-process.Done()
	return stdout.String()
}

func TestKilledCommandsLoseNothingThatTheyAcknowledged(t *testing.T) {
	t.Parallel()
	g := bed.Gatehouse(t, testbed.GatehouseOptions{
		Documents: tenantWith(testbed.Name("team"), "source: gatehouse, everyone: true", "source: corp, everyone: true"),
	})
	testbed.Check(t, g.Stop())
	want, interrupted, window := map[string]int{}, 0, 2*time.Millisecond
	// The window follows the length of a write, so both fates occur on any disk.
	kill := func(args ...string) (printed string) {
		printed = killWhileWriting(t, g, window, args...)
		if printed == "" {
			interrupted++
			window *= 2
		} else {
			window = max(window/2, time.Microsecond)
		}
		return strings.TrimSpace(printed)
	}
	for i := 0; len(want) < 6 || interrupted < 6; i++ {
		if i == 100 || window > time.Minute {
			t.Fatalf("%d commands were acknowledged and %d interrupted", len(want), interrupted)
		}
		user := fmt.Sprint("user-", i)
		if token := kill("token", "create", "--user", user, "--ttl", "1h"); token != "" {
			want[token] = http.StatusOK
		}
		if kill("revoke", "--source", "corp", "--user", user) != "" {
			want[bed.Provider.Token(user)] = http.StatusUnauthorized
		}
	}
	t.Logf("%d commands were acknowledged and %d interrupted", len(want), interrupted)
	want[bed.Provider.Token("bystander")], want[createToken(t, g, "afterwards")] = http.StatusOK, http.StatusOK
	testbed.Check(t, g.Start())
	for token, status := range want {
		g.Get(t, token, "/api").Want(t, status)
	}
}

func TestKilledGatehouseLosesNoEnrollmentOrRevocation(t *testing.T) {
	t.Parallel()
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: tenantWith(testbed.Name("team"), "source: gatehouse, user: agent", "source: corp, everyone: true")})
	type enrollment struct{ join, token string }
	for round := range 3 {
		joins := make([]string, 3)
		for i := range joins {
			joins[i] = createToken(t, g, "agent", "--join")
		}
		user := fmt.Sprint("user-", round)
		g.Run("revoke", "--source", "corp", "--user", user).OK(t)

		// Each machine enrolls and then renews without pause, so Gatehouse dies while writing.
		acknowledged := make(chan enrollment, 1000)
		var machines sync.WaitGroup
		for _, join := range joins {
			machines.Go(func() {
				for route, token := "enroll", join; ; route = "renew" {
					status, next, err := postMachine(t, g, route, token)
					if err != nil || status != http.StatusOK {
						return
					}
					token = next
					acknowledged <- enrollment{join, token}
				}
			})
		}
		latest := map[string]string{}
		for range 1 + rand.N(2*len(joins)) {
			e := testbed.Receive(t, acknowledged)
			latest[e.join] = e.token
		}
		g.Kill()
		machines.Wait()
		close(acknowledged)
		for e := range acknowledged {
			latest[e.join] = e.token
		}

		testbed.Check(t, g.Start())
		g.Get(t, bed.Provider.Token(user), "/api").Want(t, http.StatusUnauthorized, "revoked")
		for join, token := range latest {
			g.Do(t, g.Request(t, token, http.MethodPost, "/gatehouse/v1/renew", "{}")).Want(t, http.StatusOK)
			g.Do(t, g.Request(t, join, http.MethodPost, "/gatehouse/v1/enroll", "{}")).Want(t, http.StatusUnauthorized, "already been used")
		}
	}
}

func TestDamagedOrNewerStateIsRefusedAndNeverTakenForEmpty(t *testing.T) {
	t.Parallel()
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: tenantWith(testbed.Name("team"), "source: gatehouse, everyone: true")})
	kept, revoked := createToken(t, g, "kept"), createToken(t, g, "revoked")
	g.Run("revoke", "--source", "gatehouse", "--user", "revoked").OK(t)
	testbed.Check(t, g.Stop())

	cut := func(b []byte) []byte { return b[:len(b)-5] }
	for _, c := range []struct {
		kind    string
		damage  func([]byte) []byte
		want    string
		command string
	}{
		{"revocations", func([]byte) []byte { return nil }, "damaged", "revoke --source corp --user bob"},
		{"revocations", func(b []byte) []byte { return bytes.Replace(b, []byte("state 1 "), []byte("state 99 "), 1) }, "newer Gatehouse", "revoke --list"},
		{"tokens", cut, "damaged", "token create --user ci --ttl 1h"},
		{"keys", cut, "damaged", ""},
		{"ca", cut, "damaged", ""},
	} {
		path, err := stateRecord(g, c.kind)
		testbed.Check(t, err)
		whole, err := os.ReadFile(path)
		testbed.Check(t, err)
		testbed.Check(t, os.WriteFile(path, c.damage(whole), 0o600))
		g.Run("serve").Fails(t, c.want, filepath.Base(path))
		if c.command != "" {
			g.Run(strings.Fields(c.command)...).Fails(t, c.want, filepath.Base(path))
		}
		if left, _ := os.ReadFile(path); !bytes.Equal(left, c.damage(whole)) {
			t.Errorf("the damaged record of %s was replaced", c.kind)
		}
		testbed.Check(t, os.WriteFile(path, whole, 0o600))
	}

	testbed.Check(t, g.Start())
	g.Get(t, kept, "/api").Want(t, http.StatusOK)
	g.Get(t, revoked, "/api").Want(t, http.StatusUnauthorized, "revoked")
}
