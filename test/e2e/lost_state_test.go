package e2e

import (
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestALostStateNamespaceIsNamedAndReplacedOnlyOnCommand(t *testing.T) {
	t.Parallel()
	admin, team, namespace := bed.Cluster.Kubectl, testbed.Name("team"), testbed.Name("state")
	options := testbed.GatehouseOptions{
		Instance: testbed.Name("gatehouse"), Documents: testbed.Tenant(team, "view", team), Spec: "state: {dir: null, namespace: " + namespace + "}",
	}
	replicas := []*testbed.Gatehouse{bed.UnstartedGatehouse(t, options), bed.UnstartedGatehouse(t, options), bed.UnstartedGatehouse(t, options)}
	g := replicas[0]
	testbed.Check(t, g.Apply())
	g.Run("state", "reset").Fails(t, "is not lost")
	for _, replica := range replicas {
		testbed.Check(t, replica.Launch())
	}
	for _, replica := range replicas {
		testbed.Check(t, replica.AwaitOutput(`"msg":"ready"`))
		if strings.Contains(replica.Output(), "is lost") {
			t.Errorf("a first start was taken for a loss:\n%s", replica.Output())
		}
	}
	g.Run("revoke", "--source", "corp", "--user", "mallory").OK(t)
	g.Run("state", "reset").Fails(t, "is not lost")

	admin.Run("delete", "namespace", namespace).OK(t)
	testbed.Check(t, errors.Join(g.Stop(), g.Launch(), g.AwaitOutput("has been used before")))
	applied := applyWith(g)
	wantTexts(t, applied.OK(t)+applied.Stderr, "created Namespace "+namespace, "is lost")
	testbed.Check(t, g.AwaitOutput("is lost"))
	testbed.Check(t, replicas[1].AwaitOutput("is lost"))
	if _, err := g.AdminGet("/readyz"); err == nil || !strings.Contains(err.Error(), "state is lost") {
		t.Errorf("readiness: %v", err)
	}
	mallory, path := bed.Provider.Token("mallory", team), "/api/v1/namespaces/"+team+"/configmaps"
	g.Get(t, mallory, path).Want(t, http.StatusServiceUnavailable)
	g.Run("check", "--live").Fails(t, "is lost", "gatehouse state reset")
	if keys := admin.Run("-n", namespace, "get", "secrets", "-l", "gatehouse.dev/state in (keys,ca)", "-o", "name").OK(t); keys != "" {
		t.Errorf("new keys were made: %s", keys)
	}

	// The revocations can be made again before anybody is let in.
	g.Run("revoke", "--source", "corp", "--user", "mallory").OK(t)
	g.Run("state", "reset").OK(t)
	testbed.Check(t, g.AwaitOutput(`"msg":"ready"`))
	g.Get(t, mallory, path).Want(t, http.StatusUnauthorized, "revoked")
	g.Get(t, bed.Provider.Token("alice", team), path).Want(t, http.StatusOK)
}

func TestALostStateDirectoryIsNamedAndReplacedOnlyOnCommand(t *testing.T) {
	t.Parallel()
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Spec: "tls: null"})
	pin := g.Run("ca", "--pin").OK(t)
	testbed.Check(t, errors.Join(g.Stop(), os.Rename(g.Path("state"), g.Path("backup"))))
	g.Run("ca", "--pin").Fails(t, "is lost")
	g.Run("serve").Fails(t, "is lost", "gatehouse state reset")

	testbed.Check(t, errors.Join(os.RemoveAll(g.Path("state")), os.Rename(g.Path("backup"), g.Path("state")), g.Start()))
	wantTexts(t, g.Output(), strings.TrimSpace(pin))

	testbed.Check(t, errors.Join(g.Stop(), os.RemoveAll(g.Path("state"))))
	g.Run("state", "reset").OK(t)
	testbed.Check(t, g.Start())
}

func TestServeLeavesAnotherCAsFileInTheStateDirectory(t *testing.T) {
	t.Parallel()
	g := bed.Gatehouse(t, testbed.GatehouseOptions{Spec: "{tls: null, state: {dir: .}}"})
	kept, err := os.ReadFile(g.Path("ca.crt"))
	testbed.Check(t, err)
	if string(kept) != string(bed.CA.CertPEM) {
		t.Error("the issuer's CA was overwritten")
	}
	wantTexts(t, g.Output(), "holds another CA")
}
