package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestApplyAndInitRefuseAnotherCluster(t *testing.T) {
	t.Parallel()
	other, err := testbed.StartCluster(t.TempDir())
	testbed.Check(t, err)
	t.Cleanup(other.Close)
	ours, theirs := newNewcomer(t), newNewcomer(t)
	theirs.name = ours.name
	theirs.env = append(theirs.env, "ADMIN="+other.AdminKubeconfig)
	theirs.init("--tenant theirs").OK(t)
	ours.init("").OK(t)
	ours.env = append(ours.env, "OTHER="+other.AdminKubeconfig)
	wantRefused := func(text string) {
		t.Helper()
		for _, command := range []string{"apply", "apply --dry-run", "init"} {
			ours.run("gatehouse "+command+` --kubeconfig "$OTHER"`).Fails(t, text, other.APIServer.URL)
		}
		theirs.run(`gatehouse apply --kubeconfig "$ADMIN" | grep '0 created, 0 updated, 0 deleted'`).OK(t)
	}
	path := filepath.Join(ours.dir, "upstream.kubeconfig")
	changeUpstream := func(server string, authorities ...[]byte) {
		file, err := clientcmd.LoadFromFile(path)
		testbed.Check(t, err)
		file.Clusters[file.CurrentContext].Server = server
		file.Clusters[file.CurrentContext].CertificateAuthorityData = slices.Concat(authorities...)
		testbed.Check(t, clientcmd.WriteToFile(*file, path))
	}
	wantRefused("is another cluster")

	// Two clusters can have one CA.
	changeUpstream(bed.Cluster.APIServer.URL, bed.Cluster.CA.CertPEM, other.CA.CertPEM)
	wantRefused("is another cluster")

	// The administrator's machine may have no route to Gatehouse's address for the cluster.
	closed, err := testbed.FreeAddr()
	testbed.Check(t, err)
	changeUpstream("https://"+closed, bed.Cluster.CA.CertPEM)
	wantRefused("no CA in common")
	ours.run(`gatehouse apply --kubeconfig "$ADMIN"`).OK(t)

	// In a pod there is no kubeconfig to compare.
	ours.run(`sed -i '/upstream:/d; /kubeconfig: upstream/d' gatehouse.yaml`).OK(t)
	ours.run(`gatehouse apply --kubeconfig "$OTHER"`).Fails(t, "none of the tenants", "theirs", "--remove-all-tenants")
}

func TestApplyTakesTheSameClusterByAnotherAddressAndCA(t *testing.T) {
	t.Parallel()
	name := testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(name, "view", name)})
	relay, err := testbed.StartTCPRelay(strings.TrimPrefix(bed.Cluster.APIServer.URL, "https://"))
	testbed.Check(t, err)
	t.Cleanup(relay.Close)
	// Trusting the apiserver's own certificate leaves no CA in common with Gatehouse.
	admin, path := *bed.Cluster.Admin, filepath.Join(t.TempDir(), "admin")
	admin.Host = "https://" + relay.Addr
	admin.CAData, err = os.ReadFile(filepath.Join(bed.Dir, "cluster", "apiserver.crt"))
	testbed.Check(t, err)
	testbed.Check(t, testbed.WriteKubeconfig(path, &admin))
	wantTexts(t, applyWith(g, "--kubeconfig", path).OK(t), "created RoleBinding "+name)
}

func TestApplyPrunesNoTenantOfAnotherGateway(t *testing.T) {
	t.Parallel()
	both, only := testbed.Name("both"), testbed.Name("only")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{
		Spec: "publicURL: https://production.test", Documents: testbed.Tenant(both, "view", both) + testbed.Tenant(only, "view", only),
	})
	testbed.Check(t, g.Apply())
	g.Options.Spec, g.Options.Documents = "publicURL: https://staging.test", testbed.Tenant(both, "view", both)
	testbed.Check(t, g.WriteConfig())
	applyWith(g).Fails(t, "https://production.test", only, "--skip-target-check")
	wantTexts(t, applyWith(g, "--skip-target-check").OK(t), "deleted RoleBinding "+only)
}

func TestApplyLeavesAnotherGatewayWithTheSameTenants(t *testing.T) {
	t.Parallel()
	n := newNewcomer(t)
	n.init("").OK(t)
	setURL := func(url string) {
		n.run(`sed -i '/publicURL:/d; 0,/^spec:/s||spec:\n  publicURL: ` + url + `|' gatehouse.yaml`).OK(t)
	}
	const apply = `gatehouse apply --kubeconfig "$ADMIN"`
	setURL("https://old.test")
	n.run(apply).OK(t)
	// Where the cluster is known to be the upstream, only the address has changed.
	setURL("https://production.test")
	n.run(apply).OK(t)

	// In a pod, the address is all that tells staging from production.
	n.run(`sed -i '/upstream:/d; /kubeconfig: upstream/d' gatehouse.yaml`).OK(t)
	n.run(apply).OK(t)
	setURL("https://staging.test")
	n.run(apply).Fails(t, "changed nothing", "https://production.test", "--skip-target-check")
	n.run(apply + " --skip-target-check").OK(t)

	// A new configuration is for whichever cluster init is given.
	n.run("rm gatehouse.yaml upstream.kubeconfig").OK(t)
	n.init("").OK(t)
}

func TestApplyPrunesNothingWhileDocumentsGoUnread(t *testing.T) {
	t.Parallel()
	stays, moved := testbed.Name("stays"), testbed.Name("moved")
	document := testbed.Tenant(moved, "view", moved)
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(stays, "view", stays) + document})
	testbed.Check(t, g.Apply())
	before := installedRBAC(t, g)
	g.Options.Documents = testbed.Tenant(stays, "view", stays)
	testbed.Check(t, g.WriteConfig())
	apply := func(config string) testbed.Result {
		return testbed.Run(g.Command("apply", "--config", config, "--kubeconfig", bed.Cluster.AdminKubeconfig, "--instance", g.Options.Instance))
	}
	for name, config := range map[string]string{
		"teams/moved.yaml": g.Dir, "teams/eu/moved/tenant.yml": g.Dir, "moved.yaml.txt": g.Dir, "moved.yaml": g.ConfigFile,
	} {
		testbed.Check(t, testbed.WriteFile(g.Path(name), []byte(document)))
		apply(config).Fails(t, "changed nothing", g.Path(name))
		testbed.Check(t, os.Remove(g.Path(name)))
	}
	if installedRBAC(t, g) != before {
		t.Error("a refused apply changed the cluster")
	}

	// Neither other tools' files, backups nor another Gateway's documents are this configuration's.
	gateway, err := os.ReadFile(g.ConfigFile)
	testbed.Check(t, err)
	for name, text := range map[string]string{
		"teams/kustomization.yaml": "resources: []", "moved.yaml.bak": document, "staging/gatehouse.yaml": string(gateway), "staging/moved.yaml": document,
	} {
		testbed.Check(t, testbed.WriteFile(g.Path(name), []byte(text)))
	}
	wantTexts(t, apply(g.Dir).OK(t), "deleted RoleBinding "+moved)
}

func TestRemovingEveryTenantNeedsAFlag(t *testing.T) {
	t.Parallel()
	name := testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(name, "view", name)})
	testbed.Check(t, g.Apply())
	g.Options.Documents = ""
	testbed.Check(t, g.WriteConfig())
	applyWith(g).Fails(t, name, "--remove-all-tenants")
	wantTexts(t, applyWith(g, "--remove-all-tenants").OK(t), "deleted RoleBinding "+name)
	applyWith(g).OK(t)
}

func TestApplyAfterLoginSaysWhichContextToUse(t *testing.T) {
	t.Parallel()
	n := newNewcomer(t)
	n.follow(t, n.init("").OK(t))
	n.run(`mkdir -p ~/.kube; cp "$ADMIN" ~/.kube/config
		gatehouse token create --user alice --group ` + n.name + ` --ttl 1h | gatehouse login https://` + n.addr + ` --ca-file state/ca.crt --token-file -`).OK(t)
	for _, command := range []string{"apply", "init"} {
		n.run("gatehouse "+command+" --kubeconfig ~/.kube/config").Fails(t, "goes through Gatehouse", "--context testbed")
	}
	n.run("gatehouse apply --kubeconfig ~/.kube/config --context testbed").OK(t)
}

func TestTheTenantsShareOfTheApiserverHasAKey(t *testing.T) {
	t.Parallel()
	name := testbed.Name("team")
	g := bed.UnstartedGatehouse(t, testbed.GatehouseOptions{Documents: testbed.Tenant(name, "view", name)})
	testbed.Check(t, g.Apply())
	g.Options.Spec = "rbac: {concurrencyShares: 20}"
	testbed.Check(t, g.WriteConfig())
	applyWith(g).OK(t)
	shares := bed.Cluster.Kubectl.Run("get", "prioritylevelconfiguration", g.Options.Instance+"-tenants", "-o", "jsonpath={.spec.limited.nominalConcurrencyShares}").OK(t)
	if shares != "20" {
		t.Errorf("the level has %s shares", shares)
	}
	g.Run("check", "--live").OK(t)
}
