package main

import (
	"encoding/json"
	"os"
	"testing"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/kube/kubeconfig"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/state/keyring"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

func TestKeysAndClientsOfFormat1Rotate(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	check(t, os.CopyFS(in.dir, os.DirFS(fixtures+"/stored/format-1")))
	in.serve()
	const rotate, home = "rotate signing-key client-ca serving-ca", "home/.kube/config"
	in.run(rotate)
	authtest.Contains(t, in.run(rotate+" --status"), "gatehouse:bearer-agent", "has not renewed since Gatehouse was upgraded")

	agents := []string{"agent", "bearer-agent"}
	for _, agent := range agents {
		in.run("enroll " + fixtureServer + " --dir " + agent)
	}
	_, exchanged := in.runPlugin(home)
	authtest.Contains(t, in.run(rotate+" --finish"), "gatehouse:ci", "is not known to have the new CA")

	for _, agent := range agents {
		in.wantCaller(authtest.Must(kubeconfig.RESTConfig(in.path(agent+"/kubeconfig"))), `"user":"`+agent+`"`)
	}
	file := authtest.Must(kubeconfig.Load(in.path(home)))
	person := &rest.Config{Host: fixtureServer, BearerToken: exchanged}
	person.CAData = file.Clusters[file.Contexts[file.CurrentContext].Cluster].CertificateAuthorityData
	in.wantCaller(person, "has been replaced")
	var tokens map[string]string
	check(t, json.Unmarshal([]byte(in.read("tokens.json")), &tokens))
	for name, want := range map[string]string{"created": `"user":"ci"`, "revoked": "has been revoked", "revokedUser": "has been revoked"} {
		person.BearerToken = tokens[name]
		in.wantCaller(person, want)
	}
}

func TestARotationThatWasCutOffIsTakenUpWhereItStopped(t *testing.T) {
	t.Parallel()
	in := newInstallation(t)
	check(t, os.CopyFS(in.dir, os.DirFS(fixtures+"/stored/format-1")))
	ctx, store := t.Context(), authtest.Must(state.OpenDir(in.path("state")))
	read := func() *keyring.Ring { return authtest.Must(keyring.Read(ctx, store, keyring.ClientCA)) }

	// Nobody can have followed a key that was never handed out.
	authtest.Must(read().Stage(ctx, store))
	out, err := in.command("rotate", "client-ca", "--finish").CombinedOutput()
	if err == nil || read().Old == nil {
		t.Fatalf("a start that was cut off was finished:\n%s", out)
	}
	authtest.Contains(t, string(out), "changed nothing", "run `gatehouse rotate client-ca` again")

	// This is what a finish leaves that is cut off after its first key.
	in.run("rotate signing-key client-ca")
	in.run("rotate signing-key --finish")
	authtest.Contains(t, in.run("rotate signing-key client-ca --finish"), "The signing-key has no overlap", "The old client-ca is refused")
	if read().Old != nil {
		t.Error("the old client CA is still in force")
	}
}
