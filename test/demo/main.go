// Command demo starts the testbed and shows Gatehouse with real kubectl. On a
// terminal it then stays up until Ctrl-C; elsewhere it exits, non-zero if a step
// did not go as narrated.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/term"

	"gatehouse.dev/gatehouse/test/testbed"
)

//go:embed tenants.yaml
var tenants string

// signInPassword is that of each user at the demo's identity provider.
const signInPassword = "example"

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	terminal := term.IsTerminal(int(os.Stdout.Fd()))

	fmt.Println("Starting etcd, kube-apiserver, an OIDC provider and Gatehouse on loopback...")
	bed, err := testbed.Start()
	if err != nil {
		return err
	}
	defer bed.Close()
	bed.Provider.SetTokenLifetime(24 * time.Hour)
	bed.Provider.AddUser("alice", signInPassword, "team-a")
	bed.Provider.AddUser("bob", signInPassword, "team-b")
	machines := testbed.NewCA("member clusters")
	g, err := bed.NewGatehouse(testbed.GatehouseOptions{
		// The default name is left for the README's `gatehouse init` on this cluster.
		Instance:  "demo",
		Documents: tenants + "---\n" + onCallTenant,
		Spec:      testbed.FromCluster + recordingsSpec,
		Sources:   "[{name: machines, clientCert: {caFile: machines-ca.crt}}]",
		Files:     map[string]string{"machines-ca.crt": string(machines.CertPEM)},
	})
	if err != nil {
		return err
	}
	defer g.Close()
	callers, err := prepare(bed, g, machines)
	if err != nil {
		return err
	}

	controller, err := g.LaunchController()
	if err != nil {
		return err
	}
	defer controller.Kill()

	alpha := startAlpha()
	defer func() {
		if second, err := alpha(); err == nil {
			second.Close()
		}
	}()

	n := &narrator{ctx: ctx, out: os.Stdout, color: terminal && os.Getenv("NO_COLOR") == ""}
	tour(n, g, callers)
	tourAccess(n, g, callers)
	tourLiveTenants(n, bed, g)
	callers.fleet = tourFleet(n, bed, g, alpha)
	if n.err != nil {
		return n.err
	}
	if !terminal || !term.IsTerminal(int(os.Stdin.Fd())) {
		n.heading("Every step went as described. On a terminal the demo stays up for you to try.")
		return nil
	}
	invite(n, bed, g, callers)
	select {
	case <-ctx.Done():
		fmt.Println()
		return nil
	case <-g.Done():
		return errors.New("gatehouse ended:\n" + g.Logs())
	}
}

func invite(n *narrator, bed *testbed.Bed, g *testbed.Gatehouse, c callers) {
	n.heading("Your turn. In another terminal:")
	fmt.Fprintf(n.out, `
  export KUBECONFIG=%s
  export PATH=%s:%s:$PATH
  kubectl get pods -A
  kubectl --context gate/alpha get pods

To sign in with a browser, as alice or bob with the password %q (the browser
will not know the provider's CA):

  gatehouse login %s --ca-file %s --fresh

Other callers:  %s
                %s
Configuration:  %s (reloaded when you save it)
Audit log:      %s

To set up a Gatehouse of your own on this cluster, follow docs/tutorial.md with
the PATH above and these. ADMIN goes straight to the apiserver.

  export ADMIN=%s
  export ISSUER=%s
  export ISSUER_CA=%s

Ctrl-C stops everything and removes these files.
`, c.fleet.Kubeconfig, filepath.Dir(g.Command().Path), c.kubectlDir, signInPassword, g.URL, g.Path("ca.crt"),
		c.bob.Kubeconfig, c.agent.Kubeconfig, g.ConfigFile, g.Path("audit.log"),
		bed.Cluster.AdminKubeconfig, bed.Provider.Issuer, g.Path("ca.crt"))
}
