package e2e

import (
	"os"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestACreatedKubeconfigNeedsOnlyKubectl(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]string{"own CA": "tls: null", "files beside their CA": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			team := testbed.Name("team")
			g := bed.Gatehouse(t, testbed.GatehouseOptions{Spec: spec, Documents: tenantOf(team, "source: gatehouse, group: robots")})
			path := g.Path("ci.kubeconfig")
			g.Run("token", "create", "--user", "ci", "--group", "robots", "--ttl", "1h", "--kubeconfig", path).OK(t)
			if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
				t.Fatalf("the file is %v: %v", info, err)
			}
			bed.Cluster.Kubectl.WithKubeconfig(path).Run("create", "configmap", "made").OK(t)
			bed.Cluster.Kubectl.Run("-n", team, "get", "configmap", "made").OK(t)
		})
	}
}
