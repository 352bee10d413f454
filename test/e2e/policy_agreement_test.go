package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/testkit/randompolicy"
	"gatehouse.dev/gatehouse/test/testbed"
)

// isServed sends a probe. Its writes are dry runs, so that the objects stay as they are.
func isServed(t *testing.T, caller apiCaller, p randompolicy.Probe) bool {
	t.Helper()
	name, body := p.Object.GetName(), encodeAs(t, asJSON, p.Object)
	collection := "/api/v1/namespaces/" + p.Object.GetNamespace() + "/" + p.Resource
	answer := caller.do(map[string]apiCall{
		"get":    {method: http.MethodGet, path: collection + "/" + name},
		"list":   {method: http.MethodGet, path: collection + "?fieldSelector=metadata.name%3D" + name},
		"create": {method: http.MethodPost, path: collection + "?dryRun=All", body: body},
		"update": {method: http.MethodPut, path: collection + "/" + name + "?dryRun=All", body: body},
		"delete": {method: http.MethodDelete, path: collection + "/" + name + "?dryRun=All"},
	}[p.Verb])
	switch answer.Code {
	case http.StatusOK, http.StatusCreated:
		return strings.Contains(answer.Body, `"name":"`+name+`"`)
	case http.StatusForbidden, http.StatusNotFound:
		return false
	}
	t.Fatalf("%s: %d %s", p, answer.Code, answer.Body)
	return false
}

func decodeOutput[T any](t *testing.T, result testbed.Result) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.Stdout), &value); err != nil {
		t.Fatalf("%s: %v\n%s", result.Command, err, result.Stderr)
	}
	return value
}

func TestWhoCanAndDiffAgreeWithTheServer(t *testing.T) {
	t.Parallel()
	prefix := testbed.Name("agree") + "-"
	probes := randompolicy.Probes(prefix)
	var objects string
	for _, namespace := range randompolicy.Namespaces(prefix) {
		objects += fmt.Sprintf("---\n{apiVersion: v1, kind: Namespace, metadata: {name: %s}}\n", namespace)
	}
	for _, p := range probes {
		if p.Verb == "get" {
			objects += "---\n" + encodeAs(t, asYAML, p.Object)
		}
	}
	bed.Cluster.Kubectl.Input(objects, "create", "-f", "-").OK(t)

	r := rand.New(rand.NewPCG(7, 3))
	choices := randompolicy.New(r)
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: choices.Text(prefix, nil), WithoutRace: true})
	var callers []apiCaller
	for _, id := range randompolicy.Callers() {
		claims := testbed.Claims{"sub": id.User, "groups": id.Groups, "ref": id.Claims["ref"]}
		callers = append(callers, newAPICaller(t, g.Config(bed.Provider.Mint(claims))))
	}

	before, changes := map[string]bool{}, 0
	for step := range 6 {
		var report struct{ Access []authz.Difference }
		if step > 0 {
			old, err := os.ReadFile(g.ConfigFile)
			testbed.Check(t, err)
			testbed.Check(t, testbed.WriteFile(g.Path("old.yaml"), old))
			choices = choices.Edited(r).Edited(r).Edited(r)
			testbed.Check(t, g.Reload(choices.Text(prefix, r)))
			report = decodeOutput[struct{ Access []authz.Difference }](t, testbed.Run(g.Command("diff", "--live", "-o", "json", g.Path("old.yaml"), g.ConfigFile)))
		}
		entries := map[string][]authz.Access{}
		for _, p := range probes {
			if entries[p.Verb] == nil {
				entries[p.Verb] = decodeOutput[[]authz.Access](t, g.Run("who-can", "--live", "-o", "json", p.Verb, p.Resource))
			}
			for i, id := range randompolicy.Callers() {
				what, served := fmt.Sprint(id, id.Groups, p), isServed(t, callers[i], p)
				if promised := randompolicy.Promised(entries[p.Verb], id, p); promised != served {
					t.Fatalf("step %d, %s: served is %t, and who-can says %t\n%s", step, what, served, promised, g.Options.Documents)
				}
				if step > 0 && served != before[what] {
					changes++
					if !randompolicy.Reported(report.Access, served, id, p) {
						t.Fatalf("step %d, %s: served is now %t, and diff does not say so\n%s", step, what, served, g.Options.Documents)
					}
				}
				before[what] = served
			}
		}
	}
	if changes < 50 {
		t.Errorf("only %d answers changed", changes)
	}
}
