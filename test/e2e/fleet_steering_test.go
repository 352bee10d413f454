package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

// serving gives callers a group with the resource things, and an index of schemas for it.
func serving(schemaURL string) misconduct {
	return forCallers(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/apis"):
			fmt.Fprint(w, `{"groups":[{"name":"example.com","versions":[{"groupVersion":"example.com/v1","version":"v1"}]}]}`)
		case strings.HasSuffix(r.URL.Path, "/example.com/v1"):
			fmt.Fprint(w, `{"groupVersion":"example.com/v1","resources":[{"name":"things","kind":"Thing","namespaced":true,"verbs":["delete"]}]}`)
		case strings.HasSuffix(r.URL.Path, "/openapi/v3"):
			fmt.Fprintf(w, `{"paths":{"apis/example.com/v1":{"serverRelativeURL":%q}}}`, schemaURL)
		default:
			fmt.Fprint(w, "{}")
		}
	})
}

func TestAHostileClusterCannotSteerKubectlToAnother(t *testing.T) {
	t.Parallel()
	var reached atomic.Int32
	all := map[string]misconduct{
		"other":  forCallers(func(http.ResponseWriter, *http.Request) { reached.Add(1) }),
		"schema": serving("../other/version"),
		"space": forCallers(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", " /clusters/other/version")
			w.WriteHeader(http.StatusTemporaryRedirect)
		}),
	}
	standIns, dir, documents := startStandIns(t, all), t.TempDir(), ""
	for name := range all {
		own := &rest.Config{Host: standIns.URL + "/" + name, BearerToken: "for-" + name, TLSClientConfig: rest.TLSClientConfig{CAData: bed.CA.CertPEM}}
		testbed.Check(t, testbed.WriteKubeconfig(dir+"/"+name, own))
		documents += clusterWithTenant(name, dir+"/"+name, name, "victims", "a")
	}
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Documents: documents})
	for name, command := range map[string]string{"schema": "explain things", "space": "version", "other": "version"} {
		config := g.Config(bed.Provider.Token("alice", "victims"))
		config.Host += "/clusters/" + name
		kubectl, err := testbed.NewKubectl(g.Path("kubectl-"+name), config)
		testbed.Check(t, err)
		result := kubectl.WithEnv("DISABLE_HTTP2=1").Run(strings.Fields(command)...)
		if got := reached.Swap(0); (got > 0) != (name == "other") {
			t.Errorf("%d requests of `kubectl %s` in the cluster %s reached the other: %v", got, command, name, result)
		}
	}
}

func checkFleetSchemas(t *testing.T, alpha *testbed.Bed) {
	team := testbed.Name("team")
	group := team + ".example.com"
	alpha.Cluster.Kubectl.Input(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.%[1]s},
		spec: {group: %[1]s, scope: Namespaced, names: {kind: Thing, plural: things}, versions: [{name: v1, served: true, storage: true,
		schema: {openAPIV3Schema: {type: object, description: only-in-alpha}}}]}}`, group), "create", "-f", "-").OK(t)
	s := startFilesFleet(t, alpha, testbed.GatehouseOptions{Documents: movedTo("alpha", testbed.Tenant(team, "edit", team))})
	token := bed.Provider.Token("alice", team)
	var explained testbed.Result
	testbed.Eventually(t, func() error {
		explained = s.kubectlInAlpha(t, token).Run("explain", "things."+group)
		return explained.Err()
	})
	wantText(t, explained.Stdout, "only-in-alpha")
	// The caller has no tenant in the management cluster, and so could read no schema there.
	applied := s.kubectlInAlpha(t, token).Input("{apiVersion: v1, kind: ConfigMap, metadata: {name: x}, misspelt: 1}", "-n", team, "apply", "-f", "-")
	wantText(t, applied.Stderr, `unknown field "misspelt"`)
}
