package e2e

import (
	"bufio"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/test/testbed"
)

// chromium is one tab of a headless Chromium, driven over its DevTools pipe.
type chromium struct {
	t                 *testing.T
	commands, replies *os.File
	reader            *bufio.Reader
	session           string
	lastID            int
}

// startChromium trusts the provider's key, and can resolve no name.
func startChromium(t *testing.T, provider *testbed.Provider) *chromium {
	t.Helper()
	conn, err := tls.Dial("tcp", strings.TrimPrefix(provider.Issuer, "https://"), &tls.Config{RootCAs: provider.CA.Pool()})
	testbed.Check(t, err)
	key := sha256.Sum256(conn.ConnectionState().PeerCertificates[0].RawSubjectPublicKeyInfo)
	testbed.Check(t, conn.Close())

	// Helpers may still be writing when the browser is killed, which would fail t.TempDir.
	profile := filepath.Join(bed.Dir, testbed.Name("chromium"))
	testbed.Check(t, os.Mkdir(profile, 0o700))
	cmd := exec.Command(testbed.Need(t, "chromium", "chromium"), "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--disable-dev-shm-usage", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--ignore-certificate-errors-spki-list="+base64.StdEncoding.EncodeToString(key[:]), "--window-size=900,640")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	cmd.Env = append(os.Environ(), "HOME="+profile, "TMPDIR="+bed.Dir)
	c := &chromium{t: t}
	theirCommands, commands, err := os.Pipe()
	testbed.Check(t, err)
	replies, theirReplies, err := os.Pipe()
	testbed.Check(t, err)
	c.commands, c.replies, c.reader = commands, replies, bufio.NewReader(replies)
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	testbed.Background(t, cmd)
	testbed.Check(t, errors.Join(theirCommands.Close(), theirReplies.Close()))
	t.Cleanup(func() { _ = errors.Join(commands.Close(), replies.Close()) })

	target, err := c.call("Target.createTarget", `{"url": "about:blank"}`)
	testbed.Check(t, err)
	attached, err := c.call("Target.attachToTarget", fmt.Sprintf(`{"targetId": %q, "flatten": true}`, target.TargetID))
	testbed.Check(t, err)
	c.session = attached.SessionID
	return c
}

// devToolsResult has the fields of every result that these tests read.
type devToolsResult struct {
	TargetID, SessionID string
	Data                []byte
	Result              struct{ Value, Description string }
	ExceptionDetails    json.RawMessage
}

func (c *chromium) call(method, params string) (devToolsResult, error) {
	c.t.Helper()
	c.lastID++
	_, err := fmt.Fprintf(c.commands, `{"id": %d, "sessionId": %q, "method": %q, "params": %s}`+"\x00", c.lastID, c.session, method, params)
	testbed.Check(c.t, errors.Join(err, c.replies.SetReadDeadline(time.Now().Add(testbed.Patience))))
	for {
		message, err := c.reader.ReadBytes(0)
		testbed.Check(c.t, err)
		var reply struct {
			ID     int
			Result devToolsResult
			Error  json.RawMessage
		}
		testbed.Check(c.t, json.Unmarshal(message[:len(message)-1], &reply))
		switch {
		case reply.ID != c.lastID: // an event
		case reply.Error != nil || reply.Result.ExceptionDetails != nil:
			return reply.Result, fmt.Errorf("%s: %s%s", method, reply.Error, reply.Result.Result.Description)
		default:
			return reply.Result, nil
		}
	}
}

func (c *chromium) evaluate(script string) (string, error) {
	result, err := c.call("Runtime.evaluate", fmt.Sprintf(`{"expression": %q}`, script))
	return result.Result.Value, err
}

// submit opens the provider's form, fills it in and presses a button.
func (c *chromium) submit(address, user, button string) {
	c.t.Helper()
	_, err := c.call("Page.navigate", fmt.Sprintf(`{"url": %q}`, address))
	testbed.Check(c.t, err)
	testbed.Eventually(c.t, func() error {
		_, err := c.evaluate(fmt.Sprintf(`username.value = %q; password.value = "password"; %s.click()`, user, button))
		return err
	})
}

// await returns the page's text once it has text, and keeps a screenshot for go test -artifacts.
func (c *chromium) await(text, screenshot string) (page string) {
	c.t.Helper()
	testbed.Eventually(c.t, func() (err error) {
		page, err = c.evaluate(`document.readyState == "complete" ? document.body.innerText : ""`)
		if err == nil && !strings.Contains(page, text) {
			err = fmt.Errorf("the page lacks %q: %s", text, page)
		}
		return err
	})
	image, err := c.call("Page.captureScreenshot", "{}")
	testbed.Check(c.t, err)
	testbed.Check(c.t, os.WriteFile(filepath.Join(c.t.ArtifactDir(), screenshot), image.Data, 0o600))
	return page
}
