package main

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/bcrypt"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/kube"
	"gatehouse.dev/gatehouse/internal/state"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
	"gatehouse.dev/gatehouse/internal/testkit/servertest"
)

// fixtureLife is nearly that of the CAs, which no credential can outlast.
const fixtureLife = "7000d"

const fixtureConfig = `apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  listen: 127.0.0.1:0
  publicURL: ` + fixtureServer + `
  upstream: {kubeconfig: upstream.kubeconfig}
  credentials: {tokenLifetime: ` + fixtureLife + `, enrollmentLifetime: ` + fixtureLife + `}
  sources:
    - {name: corp, oidc: {issuer: "` + fixtureIssuer + `", audiences: [gatehouse], caFile: issuer.crt}}
    - {name: legacy, htpasswd: {path: htpasswd, until: 2999-01-01}}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: team-a}
spec:
  namespaces: [a]
  members:
    - {source: corp, everyone: true, profile: view}
    - {source: legacy, everyone: true, profile: view}
    - {source: gatehouse, group: robots, profile: view}
`

// writeFixture has this version's commands write everything that they store,
// and returns the directory.
func writeFixture(t *testing.T) string {
	in, issuer := newInstallation(t), authtest.NewIssuer(t)
	in.route(fixtureIssuer, issuer.Listener.Addr().String())
	in.write("gatehouse.yaml", fixtureConfig)
	in.write("issuer.crt", authtest.PEM(issuer.Certificate()))
	in.write("htpasswd", "carol:"+string(authtest.Must(bcrypt.GenerateFromPassword([]byte("test-only"), bcrypt.MinCost)))+"\n")
	stop := in.serve()

	const create = "token create --group robots --ttl " + fixtureLife + " --user "
	forever := time.Now().AddDate(100, 0, 0).Unix()
	tokens := map[string]string{
		"created": in.run(create + "ci"), "revoked": in.run(create + "leaked"),
		"join": in.run(create + "waiting --join"), "spent": in.run(create + "agent --join"),
		"issued":      issuer.Key.Token(fixtureIssuer, authtest.Claims{"exp": forever}),
		"revokedUser": issuer.Key.Token(fixtureIssuer, authtest.Claims{"exp": forever, "sub": "bob"}),
	}
	in.write("tokens.json", string(authtest.Must(json.MarshalIndent(tokens, "", "  ")))+"\n")
	in.run("revoke --token " + tokens["revoked"])
	in.run("revoke --source corp --user bob --reason left")
	const server = " " + fixtureServer + " --ca-file state/ca.crt "
	in.run("enroll"+server+"--join-token-file - --mount-path . --dir agent", tokens["spent"])
	in.run("enroll"+server+"--join-token-file - --mount-path . --dir bearer-agent --bearer", in.run(create+"bearer-agent --join"))
	in.run("login"+server+"--user carol --password-file -", "test-only")
	// One agent has followed the rotation, and the other callers have not.
	in.run("rotate signing-key client-ca serving-ca")
	in.run("enroll " + fixtureServer + " --dir agent")

	store := authtest.Must(state.OpenDir(in.path("state")))
	authtest.Eventually(t, "the issuer's keys are stored", func() bool { return len(authtest.Must(store.List(t.Context(), "issuers/"))) > 0 })
	stop()
	in.run("revoke --source corp --user dave") // its record waits for a server
	// Stored keys count for 30 days after their fetch, so that is put off.
	for key, value := range authtest.Must(store.List(t.Context(), "issuers/")) {
		check(t, store.Put(t.Context(), key, regexp.MustCompile(`"fetched":"\d{4}-\d\d-\d\d`).ReplaceAll(value, []byte(`"fetched":"2100-01-01`))))
	}
	in.write("secrets.json", string(authtest.Must(json.MarshalIndent(asSecrets(t, store), "", "  ")))+"\n")
	in.forgetMachine()
	return in.dir
}

// forgetMachine removes the locks, the mark, and this run's paths and ports.
func (in *installation) forgetMachine() {
	const kubeconfig = "home/.kube/config"
	in.write(kubeconfig, regexp.MustCompile(`command: .*`).ReplaceAllString(in.read(kubeconfig), "command: gatehouse"))
	in.write(kubeconfig, strings.ReplaceAll(in.read(kubeconfig), in.dir, "/fixture"))
	check(in, os.Remove(in.path("upstream.kubeconfig")))
	check(in, os.RemoveAll(in.path("state/locks")))
	check(in, filepath.WalkDir(in.dir, func(path string, _ fs.DirEntry, err error) error {
		isMark := strings.HasPrefix(filepath.Base(path), ".gatehouse-state-")
		if err == nil && (isMark || strings.HasSuffix(path, ".lock")) {
			return os.Remove(path)
		}
		return err
	}))
}

func namespaceStore(server *servertest.APIServer) state.Store {
	return state.OpenNamespace(authtest.Must(kube.ForConfig(&rest.Config{Host: server.URL, Transport: server.Client().Transport})), "gatehouse")
}

func asSecrets(t *testing.T, from state.Store) *corev1.SecretList {
	server := servertest.NewAPIServer(t, "state")
	to := namespaceStore(server)
	for key, value := range authtest.Must(from.List(t.Context(), "")) {
		check(t, to.Create(t.Context(), key, value))
	}
	return server.Secrets()
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
