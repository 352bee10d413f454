package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

// The subtests share one further apiserver, in which each has an instance of its own.
func TestWorkloadClustersFromFiles(t *testing.T) {
	t.Parallel()
	alpha := testbed.New(t)
	for name, test := range map[string]func(*testing.T, *testbed.Bed){
		"the manual":      followTheFleetManual,
		"slips":           checkFleetSlips,
		"resources":       checkFleetResources,
		"one login":       checkOneLogin,
		"the API":         checkFleetAPI,
		"an idle cluster": checkIdleCluster,
		"schemas":         checkFleetSchemas,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, alpha)
		})
	}
}

// movedTo moves a document of testbed.Tenant.
func movedTo(cluster, tenant string) string {
	return strings.Replace(tenant, "spec:\n", "spec:\n  cluster: "+cluster+"\n", 1)
}

func fileCluster(name string) string {
	return fmt.Sprintf("\n---\n{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: %s}, spec: {kubeconfig: %[1]s.kubeconfig}}\n", name)
}

// filesFleet is a Gatehouse on the shared bed, with the workload cluster alpha.
type filesFleet struct {
	*testbed.Gatehouse
	alpha *testbed.Bed
}

func startFilesFleet(t *testing.T, alpha *testbed.Bed, options testbed.GatehouseOptions) filesFleet {
	t.Helper()
	options.Instance = testbed.Name("fleet")
	options.Spec += "\nrbac: {instance: " + options.Instance + "}"
	options.Documents += fileCluster("alpha")
	s := filesFleet{bed.UnstartedGatehouse(t, options), alpha}
	testbed.Check(t, s.Apply())
	s.onAlpha("cluster", "add", "alpha").OK(t)
	testbed.Check(t, alpha.Cluster.SyncRBAC())
	testbed.Check(t, s.Start())
	return s
}

func (s filesFleet) onAlpha(args ...string) testbed.Result {
	return s.Run(append(args, "--kubeconfig", s.alpha.Cluster.AdminKubeconfig)...)
}

// change replaces the documents, and applies them in both clusters.
func (s filesFleet) change(t *testing.T, documents string) {
	t.Helper()
	testbed.Check(t, s.Reload(documents+fileCluster("alpha")))
	s.onAlpha("apply", "--cluster", "alpha", "--remove-all-tenants").OK(t)
	testbed.Check(t, s.alpha.Cluster.SyncRBAC())
}

func (s filesFleet) kubectlInAlpha(t *testing.T, token string) testbed.Kubectl {
	t.Helper()
	config := s.Config(token)
	config.Host += "/clusters/alpha"
	kubectl, err := testbed.NewKubectl(s.Path(testbed.Name("kubectl")), config)
	testbed.Check(t, err)
	return kubectl
}

func installedObjects(t *testing.T, cluster *testbed.Cluster, instance string) string {
	t.Helper()
	const kinds = "clusterroles,clusterrolebindings,roles,rolebindings,flowschemas,prioritylevelconfigurations"
	return cluster.Kubectl.Run("get", kinds, "-A", "-l", "gatehouse.dev/instance="+instance, "-o", `jsonpath={range .items[*]}{.metadata.uid} {.metadata.name}{"\n"}{end}`).OK(t)
}

func followTheFleetManual(t *testing.T, alpha *testbed.Bed) {
	n := newNewcomer(t)
	documented := func(text string) string {
		block, err := testbed.Documented("workload-clusters.md", text)
		testbed.Check(t, err)
		return strings.NewReplacer("k8s.example.com", n.addr, "$ADMIN", alpha.Cluster.AdminKubeconfig).Replace(block)
	}
	save := func(text string) {
		testbed.Check(t, testbed.WriteFile(filepath.Join(n.dir, "gatehouse.yaml"), []byte(text)))
	}
	serve, _ := n.follow(t, n.init("").OK(t))
	first := n.read(t, "gatehouse.yaml")
	tenant := documented("cluster: alpha")
	save(first + tenant)

	wantPrinted(t, n.run(documented("gatehouse cluster add alpha")).OK(t), `(?m)^alpha +ok +`+alpha.Cluster.APIServer.URL+` +kubeconfig +cert +20\S+Z +shop$`)
	added, isKept := strings.CutPrefix(n.read(t, "gatehouse.yaml"), first+tenant)
	if !isKept {
		t.Fatalf("the configuration is now:\n%s", n.read(t, "gatehouse.yaml"))
	}
	testbed.Check(t, alpha.Cluster.SyncRBAC())
	testbed.Check(t, serve.AwaitOutput("configuration reloaded"))
	n.run("gatehouse ca > ca.crt; gatehouse token create --user carol --group shop --ttl 1h > token").OK(t)
	n.run("gatehouse login https://" + n.addr + " --ca-file ca.crt --token-file token").OK(t)
	wantPrinted(t, n.run(documented("gatehouse login https://k8s.example.com\n")).OK(t), "Still signed in", n.addr+"/alpha +shop +edit +shop")
	n.run("kubectl create configmap made").OK(t)
	alpha.Cluster.Kubectl.Run("-n", "shop", "get", "configmap", "made").OK(t)
	n.run("gatehouse token create --user ci --group shop --ttl 1h --kubeconfig ci; kubectl --kubeconfig ci get configmap made").OK(t)

	// Running it again renews, with either kind, and `serve` follows.
	for _, c := range [][2]string{{"", "cert"}, {"--credential serviceaccount", "token +never"}, {"", "token +never"}} {
		before := n.read(t, "cluster-alpha.kubeconfig")
		n.run("gatehouse cluster add alpha --kubeconfig " + alpha.Cluster.AdminKubeconfig + " " + c[0]).OK(t)
		if n.read(t, "cluster-alpha.kubeconfig") == before || n.read(t, "gatehouse.yaml") != first+tenant+added {
			t.Error("a renewal must replace the credential and keep the configuration")
		}
		testbed.Check(t, alpha.Cluster.SyncRBAC())
		wantPrinted(t, n.run("gatehouse cluster list").OK(t), "alpha +ok .* "+c[1])
		wantOnlyClusterRoles(t, alpha.Cluster.Kubectl.WithKubeconfig(filepath.Join(n.dir, "cluster-alpha.kubeconfig")))
		testbed.Eventually(t, func() error { return n.run("kubectl get configmap made").Err() })
	}
	wantPrinted(t, n.run("gatehouse manifests --cluster alpha").OK(t), "kind: ServiceAccount\n +name: "+n.name)

	// Going back to a certificate leaves nothing of the service account.
	add := "cp cluster-alpha.kubeconfig earlier; gatehouse cluster add alpha --kubeconfig " + alpha.Cluster.AdminKubeconfig
	n.run(add + " --credential cert").OK(t)
	testbed.Check(t, alpha.Cluster.SyncRBAC())
	n.run("kubectl --kubeconfig earlier --as gatehouse:tenant:shop get --raw /version").Fails(t)
	if left := alpha.Cluster.Kubectl.Run("-n", "gatehouse-system", "get", "serviceaccounts,secrets", "-o", "name").OK(t); strings.Contains(left, n.name+"\n") || strings.Contains(left, n.name+"-token") {
		t.Errorf("these are left:\n%s", left)
	}
	testbed.Eventually(t, func() error { return n.run("kubectl get configmap made").Err() })
	n.run(add + " --credential serviceaccount").OK(t)
	testbed.Check(t, alpha.Cluster.SyncRBAC())
	n.run("kubectl --kubeconfig earlier --as gatehouse:tenant:shop get --raw /version").Fails(t, "cannot impersonate")
	n.run("kubectl --kubeconfig cluster-alpha.kubeconfig --as gatehouse:tenant:shop get --raw /version").OK(t)

	save(first + strings.Replace(tenant, "[shop]", "[shop, shop-ci]", 1) + added)
	wantPrinted(t, n.run(`gatehouse apply --kubeconfig "$ADMIN" 2>&1`).OK(t), `as they were \(alpha\)`)
	wantPrinted(t, n.run("gatehouse cluster list -o json").OK(t), `"health": "stale-rbac"`)
	stale := n.run("gatehouse check --live --cluster alpha")
	wantPrinted(t, stale.Stdout, "FAIL +rbac", "apply --cluster alpha")
	apply, check, _ := strings.Cut(documented("gatehouse apply --cluster alpha"), "\n")
	n.run(apply).OK(t)
	testbed.Check(t, alpha.Cluster.SyncRBAC())
	wantPrinted(t, n.run(check).OK(t), "ok +upstream +"+alpha.Cluster.APIServer.URL, "ok +credential", "ok +rbac", "ok +guards")

	remove := documented("gatehouse cluster remove alpha")
	n.run(remove).Fails(t, "tenants still name")
	save(first + added)
	n.run("cp cluster-alpha.kubeconfig copy; " + remove).OK(t)
	_, err := os.Stat(filepath.Join(n.dir, "cluster-alpha.kubeconfig"))
	if left := installedObjects(t, alpha.Cluster, n.name); left != "" || err == nil || n.read(t, "gatehouse.yaml") != first {
		t.Errorf("the credential's file gives %v, and these are left:\n%s\n%s", err, left, n.read(t, "gatehouse.yaml"))
	}
	alpha.Cluster.Kubectl.Run("-n", "shop", "get", "configmap", "made").OK(t)
	alpha.Cluster.Kubectl.Run("-n", "gatehouse-system", "get", "serviceaccount", n.name).Fails(t, "NotFound")
	testbed.Eventually(t, func() error {
		return n.run("! kubectl --kubeconfig copy get clusterroles && ! kubectl get configmap made").Err()
	})
}

// wantOnlyClusterRoles asks the apiserver for all that a credential may do, beyond what every user may.
func wantOnlyClusterRoles(t *testing.T, own testbed.Kubectl) {
	t.Helper()
	own.Run("get", "clusterrole", "view").OK(t)
	own.Run("-n", "shop", "get", "configmaps").Fails(t, "Forbidden")
	for line := range strings.Lines(own.Run("auth", "can-i", "--list", "--no-headers", "-n", "shop").OK(t)) {
		isEverybodys := strings.HasPrefix(line, " ") || strings.HasPrefix(line, "selfsubject")
		readsRoles := strings.HasPrefix(line, "clusterroles.") && strings.HasSuffix(line, "[get list watch]\n")
		if !isEverybodys && !readsRoles && !strings.HasSuffix(line, "[impersonate]\n") {
			t.Errorf("the credential also has %s", line)
		}
	}
}

func checkFleetSlips(t *testing.T, alpha *testbed.Bed) {
	n := newNewcomer(t)
	n.env = append(n.env, "ALPHA="+alpha.Cluster.AdminKubeconfig)
	n.run("mkdir config").OK(t)
	n.init("--config config").OK(t)
	gatehouse := func(line string) testbed.Result { return n.run("gatehouse " + line + " --config config") }
	gatehouse(`cluster add alpha --kubeconfig "$ALPHA"`).OK(t)
	everything := func() string {
		return n.run("cksum config/*.*").OK(t) + installedObjects(t, alpha.Cluster, n.name) + installedObjects(t, bed.Cluster, n.name)
	}
	before := everything()
	wantPrinted(t, before, "cluster-alpha.yaml", "cluster-alpha.kubeconfig")

	for line, want := range map[string]string{
		`cluster add beta --kubeconfig "$ADMIN"`:                     "is the management cluster",
		`cluster add beta --kubeconfig "$ADMIN" --skip-target-check`: "is the management cluster",
		`cluster remove alpha --kubeconfig "$ADMIN"`:                 "is the management cluster",
		`apply --cluster alpha --kubeconfig "$ADMIN"`:                "is the management cluster",
		`cluster add beta --kubeconfig "$ALPHA"`:                     `already been added, as the cluster "alpha"`,
		`cluster remove beta --kubeconfig "$ALPHA"`:                  `already been added, as the cluster "alpha"`,
		`apply --kubeconfig "$ALPHA"`:                                "another cluster",
	} {
		gatehouse(line).Fails(t, "changed nothing", want)
	}
	// Where the upstream is not known, as for a pod, the clusters themselves say which they are.
	n.run("mv config/upstream.kubeconfig .").OK(t)
	gatehouse(`cluster add beta --kubeconfig "$ADMIN"`).Fails(t, "is a management cluster")
	gatehouse(`apply --kubeconfig "$ALPHA"`).Fails(t, `is the workload cluster "alpha"`)
	n.run("mv upstream.kubeconfig config").OK(t)
	if after := everything(); after != before {
		t.Errorf("a slip changed\n%s\nto\n%s", before, after)
	}

	// A second configuration, which knows no management cluster, can take the shared one for a third.
	second := fmt.Sprintf("{apiVersion: gatehouse.dev/v1, kind: Gateway, spec: {rbac: {instance: %s-2}}}\n", n.name)
	testbed.Check(t, testbed.WriteFile(filepath.Join(n.dir, "gatehouse.yaml"), []byte(second)))
	n.run(`gatehouse cluster add alpha --kubeconfig "$ALPHA"`).OK(t)
	n.run(`gatehouse cluster add alpha --kubeconfig "$ADMIN"`).Fails(t, "is another cluster than alpha")
	n.run(`gatehouse cluster remove alpha --kubeconfig "$ADMIN"`).Fails(t, "is another cluster than alpha", "--gone")
	wantPrinted(t, n.run(`gatehouse cluster add alpha --kubeconfig "$ADMIN" --skip-target-check; gatehouse cluster list`).OK(t), `alpha +\S+ +`+bed.Cluster.APIServer.URL)

	n.run("gatehouse cluster remove alpha --gone; test ! -e cluster-alpha.kubeconfig").OK(t)
	n.run(`gatehouse cluster remove alpha --kubeconfig "$ALPHA"`).OK(t)
	if left := installedObjects(t, alpha.Cluster, n.name+"-2"); left != "" || n.read(t, "gatehouse.yaml") != second {
		t.Errorf("these are left:\n%s\n%s", left, n.read(t, "gatehouse.yaml"))
	}
}

// The clusters change places here, since resources would reach the other tests on the shared one.
func checkFleetResources(t *testing.T, management *testbed.Bed) {
	instance, team, admin := testbed.Name("fleet"), testbed.Name("team"), bed.Cluster.AdminKubeconfig
	g := management.UnstartedGatehouse(t, testbed.GatehouseOptions{
		Instance: instance, Spec: testbed.FromCluster + "\nrbac: {instance: " + instance + "}\nworkloadClusters: {allowedServers: [127.0.0.1]}",
	})
	testbed.Check(t, g.Apply())
	management.Cluster.Kubectl.Input(movedTo("beta", testbed.Tenant(team, "edit", team))+`---
{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: made}, spec: {adminSecret: {namespace: fleet, name: made}}}
---
{apiVersion: gatehouse.dev/v1, kind: WorkloadCluster, metadata: {name: bad}, spec: {kubeconfig: bad.kubeconfig}}
`, "create", "-f", "-").OK(t)

	g.Run("cluster", "add", "made", "--kubeconfig", admin).Fails(t, "already makes a WorkloadCluster made")
	g.Run("apply", "--cluster", "made", "--kubeconfig", admin).Fails(t, "nothing shows that")
	g.Run("cluster", "add", "beta", "--kubeconfig", admin).OK(t)
	wantPrinted(t, installedObjects(t, bed.Cluster, instance), "tenant:"+team)
	wantPrinted(t, g.Run("apply", "--cluster", "beta", "--kubeconfig", admin).OK(t), "0 created, 0 updated, 0 deleted")
	wantPrinted(t, g.Run("manifests", "--cluster", "beta").OK(t), "tenant:"+team)
	testbed.Check(t, bed.Cluster.SyncRBAC())
	g.Run("check", "--live", "--cluster", "beta").OK(t)
	wantPrinted(t, g.Run("cluster", "list").OK(t), "bad +invalid", "beta +ok .* "+team, "made +no-credential +- +adminSecret")
	g.Run("cluster", "remove", "beta", "--kubeconfig", admin).Fails(t, "tenants still name", team)

	testbed.Check(t, os.Rename(g.Path("upstream.kubeconfig"), g.Path("away")))
	g.Run("apply", "--cluster", "beta", "--kubeconfig", admin, "--remove-all-tenants").Fails(t, "they cannot be read")
	again := g.Run("apply", "--cluster", "beta", "--kubeconfig", admin, "--management-kubeconfig", management.Cluster.AdminKubeconfig)
	wantPrinted(t, again.OK(t), "0 created, 0 updated, 0 deleted")
	testbed.Check(t, os.Rename(g.Path("away"), g.Path("upstream.kubeconfig")))

	// The same cluster passes to the controller.
	kubectl := management.Cluster.Kubectl
	kubectl.Run("patch", "tenant", team, "--type=merge", "-p", `{"spec": {"cluster": "made"}}`).OK(t)
	g.Run("cluster", "remove", "beta", "--kubeconfig", admin).OK(t)
	kubectl.Run("create", "namespace", "fleet").OK(t)
	kubectl.Run("-n", "fleet", "create", "secret", "generic", "made", "--from-file=value="+admin).OK(t)
	g.Controller(t)
	testbed.Eventually(t, func() error {
		listed := g.Run("cluster", "list")
		if !regexp.MustCompile(`made +ok +\S+ +adminSecret +token +20\S+Z +` + team).MatchString(listed.Stdout) {
			return fmt.Errorf("the list is:\n%s%s", listed.Stdout, listed.Stderr)
		}
		return nil
	})
	testbed.Check(t, bed.Cluster.SyncRBAC())
	wantPrinted(t, g.Run("check", "--live", "--cluster", "made").OK(t), "ok +rbac")

	kubectl.Run("delete", "workloadcluster", "bad").OK(t)
	// Only the cluster knows of this WorkloadCluster, and what this ClusterRole gives.
	kubectl.Run("create", "clusterrole", team, "--verb=list", "--resource=secrets").OK(t)
	kubectl.Input(testbed.Tenant("readers", team, "fleet")+"---\n{apiVersion: gatehouse.dev/v1, kind: Profile, metadata: {name: "+team+"}, spec: {clusterRole: "+team+"}}", "create", "-f", "-").OK(t)
	testbed.Eventually(t, func() error { return g.Run("check", "--live", "--strict").Err() })
	wantPrinted(t, g.Run("check", "--live").OK(t), `warn +bypass .*tenant "readers" with the profile `+team+` can read the adminSecret fleet/made,`)
	wantPrinted(t, g.Run("apply", "--cluster", "made", "--kubeconfig", admin).OK(t), "0 created, 0 updated, 0 deleted")
	g.Run("cluster", "add", "beta", "--kubeconfig", admin).Fails(t, `already been added, as the cluster "made"`)
}
