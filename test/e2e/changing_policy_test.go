package e2e

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// policyEditor follows the manual's page on changing policy. The cluster is
// shared, so its team-a has another name.
type policyEditor struct {
	newcomer
	t *testing.T
}

func (e policyEditor) block(text string) string {
	e.t.Helper()
	block, err := testbed.Documented("changing-policy.md", text)
	testbed.Check(e.t, err)
	return strings.ReplaceAll(block, "team-a", e.name)
}

func (e policyEditor) write(name, content string) {
	e.t.Helper()
	testbed.Check(e.t, testbed.WriteFile(filepath.Join(e.dir, name), []byte(content)))
}

// console runs the command of a block, and compares its status and its output.
func (e policyEditor) console(text string, status int) {
	e.t.Helper()
	command, output, _ := strings.Cut(strings.TrimPrefix(e.block(text), "$ "), "\n")
	result := e.run(command)
	printed := regexp.MustCompile(` +`).ReplaceAllString(result.Stderr+result.Stdout, " ")
	pattern := regexp.QuoteMeta(regexp.MustCompile(` +`).ReplaceAllString(output, " "))
	pattern = strings.NewReplacer(`\.\.\.`+"\n", `(?s:.*)`, ` \.\.\. `, `.*`, `\.\.\.`, `.*`).Replace(pattern)
	if result.Code != status || !regexp.MustCompile("^"+pattern+"$").MatchString(printed) {
		e.t.Fatalf("%s exited with %d, want %d:\n%s\nThe page has:\n%s", command, result.Code, status, printed, output)
	}
}

func TestThePageOnChangingPolicy(t *testing.T) {
	t.Parallel()
	e := policyEditor{newNewcomer(t), t}
	serve, _ := e.follow(t, e.init("").OK(t))
	original, guard := e.read(t, "gatehouse.yaml"), e.block("tpye != ")
	e.write("service.yaml", "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: [{port: 80}]}}")
	e.write("plain.yaml", "{apiVersion: v1, kind: Service, metadata: {name: plain}, spec: {ports: [{port: 80}]}}")

	t.Log("the misspelt field is caught, and refuses nothing while the guard warns")
	e.write("proposed.yaml", original+guard)
	e.console("$ gatehouse check", 1)
	e.write("gatehouse.yaml", original+guard)
	testbed.Check(t, serve.AwaitOutput("reloaded"))
	e.console("$ kubectl", 0)
	testbed.Eventually(t, func() error { return e.run("grep -q 'gatehouse.dev/guard-warnings.*tpye' audit.log").Err() })
	e.write("gatehouse.yaml", original)
	e.run("kubectl --kubeconfig " + e.name + ".kubeconfig delete service web").OK(t)

	t.Log("the corrected proposal")
	corrected := strings.NewReplacer("tpye", "type", "  mode: warn\n", "").Replace(guard)
	e.write("proposed.yaml", strings.Replace(original, "group: "+e.name, "everyone: true", 1)+corrected)
	wantTexts(t, e.run("gatehouse check --config proposed.yaml --live").OK(t), "ok    checks")
	e.console("$ gatehouse diff", 1)
	e.run(e.block("--audit")).Fails(t, "not settled: 1 request to create services in "+e.name, `only if it passes guard "exposure"`)
	e.console("$ gatehouse explain", 1)
	// Only a dry run gives the type its default.
	explain := "gatehouse explain --config proposed.yaml --source gatehouse --user alice -n " + e.name + " -f plain.yaml"
	wantTexts(t, e.run(explain+" --live").OK(t), "allowed: ", `create services "plain"`, `passes        guard "exposure"`)
	e.run(explain).Fails(t, "no such key: type")
	e.run("kubectl --kubeconfig "+e.name+".kubeconfig get service plain").Fails(t, "not found")
	e.run("kubectl --kubeconfig " + e.name + ".kubeconfig apply -f plain.yaml").OK(t)
	wantTexts(t, e.run(explain+" --live").OK(t), `patch services "plain"`)
	e.console("$ gatehouse who-can", 0)
	e.run(e.block("review.csv")).OK(t)
	wantTexts(t, e.read(t, "review.csv"), "tenant,source,user,group,", e.name+",gatehouse,,"+e.name+",")

	t.Log("the recipe for CI")
	testbed.Need(t, "git", "git")
	e.run(`mkdir config && cp -r gatehouse.yaml upstream.kubeconfig state config/
git init --quiet && git add config/gatehouse.yaml
git -c user.name=CI -c user.email=ci@example.com commit --quiet --message base
git update-ref refs/remotes/origin/main HEAD`).OK(t)
	recipe := e.block("git archive")
	e.run(recipe).OK(t)
	wantTexts(t, e.read(t, "comment.md"), "Nothing differs")
	e.write("config/gatehouse.yaml", original+corrected)
	e.run(recipe).OK(t)
	wantTexts(t, e.read(t, "comment.md"), "```diff\n- group "+e.name+" of gatehouse loses")
	e.run(e.block("gatehouse apply")).OK(t)
	e.write("config/gatehouse.yaml", e.read(t, "proposed.yaml"))
	e.run(recipe).Fails(t, "everyone of the source gatehouse has the profile edit", "--strict")
}
