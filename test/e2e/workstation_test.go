package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// A workstation is a caller's machine: a home folder with nothing in it, and
// the gatehouse and kubectl commands.
type workstation struct {
	t    *testing.T
	g    *testbed.Gatehouse
	home string
	env  []string
}

func newWorkstation(t *testing.T, g *testbed.Gatehouse, env ...string) *workstation {
	t.Helper()
	w := &workstation{t: t, g: g, home: t.TempDir()}
	// The browser is a script that notes the address, for the test to open.
	browser := w.write("browser", `printf '%s\n' "$1" > "$HOME/opened"`)
	w.env = append([]string{"HOME=" + w.home, "KUBECONFIG=", "GATEHOUSE_CACHE_DIR=", "BROWSER=/bin/sh " + browser}, env...)
	return w
}

func (w *workstation) path(name string) string { return filepath.Join(w.home, name) }

func (w *workstation) write(name, content string) string {
	w.t.Helper()
	testbed.Check(w.t, testbed.WriteFile(w.path(name), []byte(content)))
	return w.path(name)
}

func (w *workstation) read(name string) string {
	w.t.Helper()
	content, err := os.ReadFile(w.path(name))
	testbed.Check(w.t, err)
	return string(content)
}

func (w *workstation) command(args ...string) *exec.Cmd {
	cmd := w.g.Command(args...)
	cmd.Env, cmd.Dir = append(cmd.Env, w.env...), w.home
	return cmd
}

func (w *workstation) run(args ...string) testbed.Result { return testbed.Run(w.command(args...)) }

func (w *workstation) input(stdin string, args ...string) testbed.Result {
	cmd := w.command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return testbed.Run(cmd)
}

// login returns the arguments that sign in to the Gatehouse directly.
func (w *workstation) login(flags ...string) []string {
	return slices.Concat([]string{"login", w.g.URL, "--ca-file", w.g.Path("ca.crt")}, flags)
}

func (w *workstation) kubectl() testbed.Kubectl {
	return bed.Cluster.Kubectl.WithKubeconfig(w.path(".kube/config")).WithEnv(w.env...)
}

// opened waits for the address that the process gives to the browser.
func (w *workstation) opened(process *testbed.Process) (address string) {
	w.t.Helper()
	testbed.Check(w.t, process.Await(func() error {
		content, err := os.ReadFile(w.path("opened"))
		var whole bool
		address, whole = strings.CutSuffix(string(content), "\n")
		if err != nil || !whole {
			return fmt.Errorf("no browser was opened (%w)", err)
		}
		return os.Remove(w.path("opened"))
	}))
	return address
}

// signIn goes through the browser flow without a real browser.
func (w *workstation) signIn(provider *testbed.Provider, user string, args []string) {
	w.t.Helper()
	login := testbed.Background(w.t, w.command(args...))
	_, err := provider.SignIn(w.opened(login), user, "password")
	testbed.Check(w.t, err)
	testbed.Check(w.t, login.Wait())
}

// onTerminal runs cmd on a pseudo-terminal, and returns its keyboard.
func (w *workstation) onTerminal(cmd *exec.Cmd) (*testbed.Process, io.Writer) {
	w.t.Helper()
	script := exec.Command(testbed.Need(w.t, "script", "bsdutils"), "--quiet", "--return", "--command",
		"'"+strings.Join(cmd.Args, "' '")+"'", os.DevNull)
	script.Env = append(cmd.Env, "SHELL=/bin/sh")
	keyboard, err := script.StdinPipe()
	testbed.Check(w.t, err)
	return testbed.Background(w.t, script), keyboard
}

// wantPrinted requires a match for each regular expression.
func wantPrinted(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("nothing matches %q in:\n%s", pattern, output)
		}
	}
}

// tenantOf returns a tenant with one namespace of its own name, which one member may edit.
func tenantOf(name, member string) string {
	return fmt.Sprintf(`
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: %[1]s}
spec:
  namespaces: [%[1]s]
  members: [{%[2]s, profile: edit}]
`, name, member)
}
