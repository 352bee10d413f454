package main

import (
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"gatehouse.dev/gatehouse/test/testbed"
)

//go:embed fleet.yaml
var alphaTenant string

// startAlpha starts a second cluster while the tour goes on. The result waits for it.
func startAlpha() func() (*testbed.Bed, error) {
	await := sync.OnceValues(func() (*testbed.Bed, error) { return testbed.Start() })
	go await() //nolint:errcheck // later calls return the error
	return await
}

// tourFleet adds that cluster, and returns alice with the kubeconfig of her login.
func tourFleet(n *narrator, bed *testbed.Bed, g *testbed.Gatehouse, awaitAlpha func() (*testbed.Bed, error)) (alice caller) {
	n.heading("One door to the fleet. alpha is a second real apiserver, and this tenant is in it:\n")
	if n.stopped() {
		return alice
	}
	n.indented(plain, alphaTenant)
	alpha, err := awaitAlpha()
	if err == nil {
		err = prepareFleet(bed, g)
	}
	if err == nil {
		err = os.Symlink(alpha.Cluster.AdminKubeconfig, g.Path("alpha-admin.kubeconfig"))
	}
	n.err = err
	n.gatehouse(g, "admin", "cluster add alpha --kubeconfig alpha-admin.kubeconfig", shows("Added the WorkloadCluster alpha"))
	if !n.stopped() {
		n.err = awaitFleet(bed, alpha, g)
	}
	n.gatehouse(g, "admin", "cluster list", shows("alpha  ok", "team-a-on-alpha"))

	n.heading("alice signs in once, and gets a context for each cluster.")
	alice = caller{bed.Cluster.Kubectl.WithKubeconfig(g.Path("home/.kube/config")).WithEnv("HOME=" + g.Path("home")), "alice"}
	there := "--context gate/alpha "
	n.gatehouse(g, "alice", "login "+g.URL+" --context gate --ca-file ca.crt --token-file alice.token", shows("gate/alpha"), "--kubeconfig", alice.Kubeconfig)
	n.kubectl(alice, "get pods -A", shows("web", "shop").without("checkout"))
	n.kubectl(alice, there+"get pods -A", shows("checkout").without("team-a"))
	n.kubectl(alice, there+"exec checkout -- echo hello from alpha", shows("hello from alpha"))

	n.heading("She is confined there too, and Gatehouse's own credential for alpha reads no Secret.")
	n.kubectl(alice, there+"-n kube-system get secrets", refused("Forbidden", "alice"))
	n.kubectl(caller{alice.WithKubeconfig(g.Path("cluster-alpha.kubeconfig")), "gatehouse"}, "get secrets -A", refused("Forbidden"))
	return alice
}

// prepareFleet adds the tenant to the configuration, and saves alice's ID token.
func prepareFleet(bed *testbed.Bed, g *testbed.Gatehouse) error {
	configuration, err := os.ReadFile(g.ConfigFile)
	if err != nil {
		return err
	}
	return errors.Join(
		testbed.WriteFile(g.ConfigFile, slices.Concat(configuration, []byte("---\n"+alphaTenant))),
		testbed.WriteFile(g.Path("alice.token"), []byte(bed.Provider.Token("alice", "team-a"))),
	)
}

// awaitFleet gives alpha a pod, and waits until `serve` has read the new files.
func awaitFleet(bed, alpha *testbed.Bed, g *testbed.Gatehouse) error {
	if _, err := alpha.Node.RunPod("storefront", "checkout"); err != nil {
		return err
	}
	config := g.Config(bed.Provider.Token("probe", "team-a"))
	config.Host += "/clusters/alpha"
	probe, err := testbed.NewKubectl(filepath.Join(bed.Dir, "probe"), config)
	if err != nil {
		return err
	}
	return g.Await(func() error { return probe.Run("-n", "storefront", "get", "pod", "checkout").Err() })
}
