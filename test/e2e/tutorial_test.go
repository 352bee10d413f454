package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The tutorial's commands run as they stand, but for the port. They get a
// cluster of their own, so that the names on the page can stay too.
func TestTheTutorialGivesTwoTeamsSingleSignOn(t *testing.T) {
	t.Parallel()
	r := newTutorialReader(t)
	for _, step := range tutorialSteps(t, r.addr) {
		t.Log(step.text)
		switch {
		case step.language == "yaml":
			r.addToConfiguration(step.text)
		case strings.HasPrefix(step.text, "gatehouse serve"):
			r.serve = testbed.Background(t, r.shell("exec "+step.text))
			testbed.Check(t, r.serve.AwaitOutput(`"ready"`))
		case strings.HasPrefix(step.text, "gatehouse login"):
			r.signIn(step)
		case strings.HasPrefix(step.text, "kubectl") && strings.Contains(step.text, " get "):
			// A revocation takes a moment to arrive, and a read can be repeated.
			testbed.Eventually(t, func() error { return step.compare(r.run(step.text)) })
		default:
			testbed.Check(t, step.compare(r.run(step.text)))
			testbed.Check(t, r.bed.Cluster.SyncRBAC())
		}
	}

	audit := r.read(t, "audit.log")
	wantPrinted(t, audit, `"sso:alice@example.com".*"prices"`, `"sso:bob@example.com".*"rates"`)
	r.run("kubectl --kubeconfig bob.kubeconfig get configmap rates").OK(t)
}

// A tutorialStep is a block of commands or of configuration, with the output
// that the page shows below it, if any.
type tutorialStep struct {
	language, text, output string
}

// tutorialSteps reads every block from the first numbered section on.
func tutorialSteps(t *testing.T, addr string) []tutorialStep {
	t.Helper()
	root, err := testbed.Root()
	testbed.Check(t, err)
	page, err := os.ReadFile(filepath.Join(root, "docs", "tutorial.md"))
	testbed.Check(t, err)
	_, sections, found := strings.Cut(strings.ReplaceAll(string(page), "127.0.0.1:8443", addr), "\n## 1. ")
	if !found {
		t.Fatal("the tutorial has no section 1")
	}

	var steps []tutorialStep
	for _, block := range regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```").FindAllStringSubmatch(sections, -1) {
		language, text := block[1], block[2]
		switch language {
		case "sh", "yaml":
			steps = append(steps, tutorialStep{language: language, text: text})
		case "text":
			steps[len(steps)-1].output = text
		default:
			t.Fatalf("a block of %q would not be run:\n%s", language, text)
		}
	}
	return steps
}

// compare requires the output that the page shows, and a failure exactly where
// that is a refusal. On the page, "..." stands for any text within a line, and
// alone for any lines. Columns may differ in width.
func (s tutorialStep) compare(result testbed.Result) error {
	printed := result.Stderr + result.Stdout
	refusal := regexp.MustCompile(`(?mi)^(error|denied)\b|has been revoked`).MatchString(s.output)
	if failed := result.Code != 0; failed != refusal {
		return fmt.Errorf("%s exited with %d:\n%s", s.text, result.Code, printed)
	}
	if s.output == "" {
		return nil
	}

	var pattern strings.Builder
	for line := range strings.Lines(s.output) {
		if line == "...\n" {
			pattern.WriteString(`(.*\n)*`)
			continue
		}
		words := regexp.QuoteMeta(strings.Join(strings.Fields(line), " "))
		pattern.WriteString(` *` + strings.NewReplacer(`\.\.\.`, `.*`, " ", ` +`).Replace(words) + `\n`)
	}
	if !regexp.MustCompile("^" + pattern.String() + "$").MatchString(printed) {
		return fmt.Errorf("%s printed:\n%s\nThe tutorial shows:\n%s", s.text, printed, s.output)
	}
	return nil
}

// A tutorialReader has what "What you need" lists, and does what the page asks
// for in prose.
type tutorialReader struct {
	newcomer
	t       *testing.T
	bed     *testbed.Bed
	browser *workstation
	serve   *testbed.Process
}

func newTutorialReader(t *testing.T) *tutorialReader {
	t.Helper()
	r := &tutorialReader{newcomer: newNewcomer(t), t: t, bed: testbed.New(t), browser: newWorkstation(t, nil)}
	r.bed.Provider.AddUser("alice", "example", "team-a")
	r.bed.Provider.AddUser("bob", "example", "team-b")
	r.env = append(r.env, r.browser.env...)
	r.env = append(r.env,
		"ADMIN="+r.bed.Cluster.AdminKubeconfig,
		"ISSUER="+r.bed.Provider.Issuer,
		"ISSUER_CA="+r.browser.write("issuer-ca.crt", string(r.bed.CA.CertPEM)),
	)
	return r
}

func (r *tutorialReader) addToConfiguration(text string) {
	r.t.Helper()
	edited := r.read(r.t, "gatehouse.yaml") + text
	testbed.Check(r.t, testbed.WriteFile(filepath.Join(r.dir, "gatehouse.yaml"), []byte(edited)))
	testbed.Check(r.t, r.serve.AwaitOutput("configuration reloaded"))
}

// signIn plays the browser for the user whose kubeconfig the command writes.
func (r *tutorialReader) signIn(step tutorialStep) {
	r.t.Helper()
	user := regexp.MustCompile(`(\w+)\.kubeconfig`).FindStringSubmatch(step.text)
	if user == nil {
		r.t.Fatalf("%s names nobody's kubeconfig", step.text)
	}
	login := testbed.Background(r.t, r.shell("exec "+step.text))
	_, err := r.bed.Provider.SignIn(r.browser.opened(login), user[1], "example")
	testbed.Check(r.t, err)
	testbed.Check(r.t, login.Wait())
	testbed.Check(r.t, step.compare(testbed.Result{Stdout: login.Output()}))
}
