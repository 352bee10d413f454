package main

import (
	"fmt"
	"path/filepath"

	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/test/testbed"
)

// callers are the kubeconfigs that the tour uses.
type callers struct {
	alice, bob, password, agent caller
	// fleet is alice after her login.
	fleet      caller
	kubectlDir string
}

type caller struct {
	testbed.Kubectl
	name string
}

// memberObjects are what Karmada keeps for each member cluster, all in one namespace.
const memberObjects = `
---
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: %[1]s, namespace: karmada-cluster}, spec: {holderIdentity: agent-%[1]s}}
---
{apiVersion: v1, kind: Secret, metadata: {name: %[1]s, namespace: karmada-cluster}, stringData: {token: example}}
`

// prepare starts Gatehouse and gives the tour something to look at.
func prepare(bed *testbed.Bed, g *testbed.Gatehouse, machines *testbed.CA) (c callers, err error) {
	if err := g.Apply(); err != nil {
		return c, err
	}
	if err := g.Start(); err != nil {
		return c, err
	}
	for namespace, name := range map[string]string{"team-a-dev": "web", "team-a-prod": "shop", "team-b": "billing"} {
		pod, err := bed.Node.RunPod(namespace, name)
		if err != nil {
			return c, err
		}
		pod.Print(name + " is ready")
	}
	members := fmt.Sprintf(memberObjects, "east") + fmt.Sprintf(memberObjects, "west")
	if err := bed.Cluster.Kubectl.Input(members, "create", "-f", "-").Err(); err != nil {
		return c, err
	}

	password, agent, certificate := g.Config(""), g.Config(""), machines.Client("east")
	password.Username, password.Password = "alice", "example"
	agent.CertData, agent.KeyData = certificate.CertPEM, certificate.KeyPEM
	for _, each := range []struct {
		caller *caller
		name   string
		config *rest.Config
	}{
		{&c.alice, "alice", g.Config(bed.Provider.Token("alice", "team-a"))},
		{&c.bob, "bob", g.Config(bed.Provider.Token("bob", "team-b"))},
		{&c.password, "password", password},
		{&c.agent, "agent-east", agent},
	} {
		each.caller.name = each.name
		each.caller.Kubectl, err = testbed.NewKubectl(filepath.Join(bed.Dir, each.name), each.config)
		if err != nil {
			return c, err
		}
	}
	c.kubectlDir = filepath.Dir(c.alice.Command().Path)
	return c, nil
}
