package main

import (
	_ "embed"

	"gatehouse.dev/gatehouse/test/testbed"
)

//go:embed payments.yaml
var newTeam string

// tourLiveTenants needs the controller.
func tourLiveTenants(n *narrator, bed *testbed.Bed, g *testbed.Gatehouse) {
	admin, carol, file := caller{bed.Cluster.Kubectl, "admin"}, caller{name: "carol"}, g.Path("payments.yaml")
	if !n.stopped() {
		n.err = testbed.WriteFile(file, []byte(newTeam))
	}
	if !n.stopped() {
		carol.Kubectl, n.err = testbed.NewKubectl(g.Path("carol"), g.Config(bed.Provider.Token("carol", "payments")))
	}
	n.heading("With the controller, a new team is one kubectl apply:\n")
	n.indented(plain, newTeam)
	n.kubectl(admin, "apply -f "+file, shows("created"))
	n.kubectl(admin, "wait --for=condition=Ready tenant/payments", shows("condition met"))
	if !n.stopped() {
		n.err = bed.Cluster.SyncRBAC()
	}

	n.heading("Its members make their own namespaces, each with a baseline that they cannot change.")
	n.kubectl(carol, "create namespace payments-pr-1", shows("created"))
	n.kubectl(carol, "-n payments-pr-1 create configmap preview", shows("created"))
	n.kubectl(carol, "get ns -L pod-security.kubernetes.io/enforce", shows("payments-pr-1", "baseline").without("team-a"))
	n.kubectl(carol, "-n payments-pr-1 delete resourcequota gatehouse-payments", refused("Forbidden"))
	n.kubectl(carol, "create namespace team-b-pr-1", refused("payments-pr-*"))
	n.kubectl(admin, "get tenants", shows("payments", "Ready"))
}
