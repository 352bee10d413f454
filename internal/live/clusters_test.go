package live_test

import (
	"fmt"
	"slices"
	"testing"

	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/internal/live"
)

const fleetFiles = `
apiVersion: gatehouse.dev/v1
kind: Gateway
spec:
  policy: {fromCluster: true}
  workloadClusters: {allowedServers: [10.20.0.0/16]}
---
apiVersion: gatehouse.dev/v1
kind: WorkloadCluster
metadata: {name: team.filed}
spec: {adminSecret: {namespace: admins, name: filed}}
---
apiVersion: gatehouse.dev/v1
kind: TenantSet
metadata: {name: fleet}
spec:
  forEach: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  templates:
    - apiVersion: gatehouse.dev/v1
      kind: WorkloadCluster
      metadata: {name: "${namespace}.${name}"}
      spec: {adminSecret: {namespace: "${namespace}", name: "${name}"}}
    - apiVersion: gatehouse.dev/v1
      kind: Tenant
      metadata: {name: "${namespace}.${name}"}
      spec: {cluster: "${namespace}.${name}", namespaces: [apps], members: [{source: gatehouse, group: "${namespace}", profile: edit}]}
`

// resource is made by the set, unless madeFor is empty. Its spec is not the set's.
func resource(t *testing.T, kind, name, madeFor string) *live.Object {
	o := &live.Object{}
	text := fmt.Sprintf(`{apiVersion: gatehouse.dev/v1, kind: %[1]s, metadata: {name: %[2]s, uid: %[1]s/%[2]s}, spec: {adminSecret: {namespace: admins, name: written}}}`, kind, name)
	if err := yaml.Unmarshal([]byte(text), o); err != nil {
		t.Fatal(err)
	}
	if madeFor != "" {
		o.SetLabels(map[string]string{live.SetLabel: "fleet"})
		o.SetAnnotations(map[string]string{live.SourceAnnotation: madeFor})
	}
	return o
}

func TestAMadeTenantIsOnlyInTheClusterMadeForItsObject(t *testing.T) {
	cfg := loadFiles(t, fleetFiles)
	objects := []*live.Object{
		resource(t, "WorkloadCluster", "team.own", "team/own"),
		resource(t, "WorkloadCluster", "team.filed", "team/filed"),
		resource(t, "WorkloadCluster", "team.written", ""),
		resource(t, "WorkloadCluster", "team.other", "rival/other"),
	}
	for _, name := range []string{"own", "filed", "written", "other", "missing"} {
		objects = append(objects, resource(t, "Tenant", "team."+name, "team/"+name))
	}
	assembly := live.NewAssembler(cfg, cfg.Documents).Assemble(objects)
	if got := assembly.Policy.Everywhere().Tenants(); !slices.Equal(got, []string{"team.own"}) {
		t.Errorf("the tenants in force are %v, with the problems %v", got, assembly.Problems())
	}
	for name, want := range map[string]string{"team.own": "team/own", "team.filed": "admins/filed", "team.written": "admins/written"} {
		if secret := assembly.Clusters[name].Spec.AdminSecret; secret.Namespace+"/"+secret.Name != want {
			t.Errorf("%s has the Secret %+v, want %s", name, secret, want)
		}
	}
}
