package access

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/live"
	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

const setFiles = `
apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  policy: {fromCluster: true}
  workloadClusters: {allowedServers: [10.20.0.0/16]}
---
apiVersion: gatehouse.dev/v1
kind: WorkloadCluster
metadata: {name: east}
spec: {adminSecret: {namespace: admins, name: east}}
---
apiVersion: gatehouse.dev/v1
kind: Tenant
metadata: {name: far}
spec: {cluster: east, namespaces: [far], members: [{source: gatehouse, user: far, profile: view}]}
---
apiVersion: gatehouse.dev/v1
kind: TenantSet
metadata: {name: teams}
spec:
  forEach: {apiVersion: example.com/v1, kind: Team}
  templates:
    - apiVersion: gatehouse.dev/v1
      kind: Tenant
      metadata: {name: "${name}"}
      spec:
        namespaces: ["${name}"]
        members:
          - {source: gatehouse, group: oncall, profile: admin, onRequest: {maxDuration: 1h, selfApprove: true}}
`

// madeTenant returns the Tenant that the set has made for the Team prod.
func madeTenant(unconfirmed string) *live.Object {
	o := &live.Object{}
	o.SetKind("Tenant")
	o.SetName("prod")
	o.SetUID("made")
	o.SetLabels(map[string]string{live.SetLabel: "teams"})
	o.SetAnnotations(map[string]string{live.SourceAnnotation: "prod", live.UnconfirmedAnnotation: unconfirmed})
	return o
}

func TestRequestsForAccessOutlastAnUnconfirmedTenant(t *testing.T) {
	path := filepath.Join(t.TempDir(), "gatehouse.yaml")
	if err := os.WriteFile(path, []byte(setFiles), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg := authtest.Must(config.Load(path))
	r, assembler := newReplica(t, newStore(t)), live.NewAssembler(cfg, cfg.Documents)
	setResources := func(objects ...*live.Object) {
		r.policy = assembler.Assemble(objects).Policy.Everywhere()
		r.Recheck()
	}
	alice, bob := corp("alice", "oncall"), corp("bob", "oncall")
	alice.Source, bob.Source = "gatehouse", "gatehouse"
	setResources(madeTenant(""))
	authtest.Must(r.Approve(t.Context(), alice, authtest.Must(r.ask(alice, time.Hour))))
	waiting := authtest.Must(r.ask(bob, time.Hour))

	setResources(madeTenant("true"))
	if r.admits(alice) {
		t.Error("an unconfirmed tenant admits its member")
	}
	setResources(madeTenant(""))
	if !r.admits(alice) {
		t.Error("the outage has ended an approval")
	}
	_, err := r.Approve(t.Context(), bob, waiting)
	if err != nil || !r.admits(bob) {
		t.Errorf("the outage has ended a pending request: %v", err)
	}

	// Once its object is known to be gone, they end for good.
	setResources(madeTenant("true"))
	setResources()
	setResources(madeTenant(""))
	if r.admits(alice) {
		t.Error("an approval has outlived its tenant")
	}
}
