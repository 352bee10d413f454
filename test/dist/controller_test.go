package dist

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"gatehouse.dev/gatehouse/test/testbed"
)

func TestChartWithTheControllerNeedsNoFurtherStep(t *testing.T) {
	t.Parallel()
	r, inValues, kubectl := newRelease(t, testbed.Name("gatehouse")), testbed.Name("team"), bed.Cluster.Kubectl
	own := &release{t: t, name: r.name + "-controller"}
	values := valuesWithTenants(inValues) + documented(t, "live-tenants.md", "controller: {enabled: true}")
	workload, err := testbed.StartCluster(t.TempDir())
	testbed.Check(t, err)
	t.Cleanup(workload.Close)
	fleet := testbed.Name("fleet")
	kubectl.Run("create", "namespace", fleet).OK(t)
	fleetValues := strings.NewReplacer("team-a, team-b", fleet, "10.20.0.0/16", "127.0.0.1").Replace(documented(t, "workload-clusters.md", "adminSecretNamespaces"))
	install := testbed.Background(t, helmCommand(t, values, "upgrade", "--install", "--wait", "--values", temporary(t, "fleet.yaml", fleetValues), "--namespace", r.name, r.name))

	// The test is the Deployments' controller and the kubelet, and Helm waits for both.
	pods := map[*release]*runningPod{}
	for _, each := range []*release{own, r} {
		deployments := bed.Cluster.Client.AppsV1().Deployments(each.name)
		testbed.Check(t, install.Await(func() error {
			_, err := deployments.Get(t.Context(), each.name, metav1.GetOptions{})
			return err
		}))
		if each == own {
			publishRootCA(t, own.name)
		}
		deployment, err := deployments.Get(t.Context(), each.name, metav1.GetOptions{})
		testbed.Check(t, err)
		pods[each] = runPod(t, each.admit(deployment), workload.APIServer.Addr)
		testbed.Check(t, pods[each].Await(pods[each].ready))
		reportReady(t, deployment)
	}
	testbed.Check(t, install.Wait())
	if notes := install.Output(); strings.Contains(notes, "gatehouse apply --config") {
		t.Errorf("Helm asks for a further step:\n%s", notes)
	}
	p := pods[r]
	p.CAPEM = []byte(p.exec("gatehouse", "ca"))
	testbed.Check(t, bed.Cluster.SyncRBAC())
	wantProxying(t, p.Gatehouse, bed.Provider.Token("alice", inValues), inValues)

	kubectl.Input(documented(t, "live-tenants.md", "name: payments}"), "apply", "-f", "-").OK(t)
	kubectl.Run("wait", "--for=condition=Ready", "tenant/payments", "--timeout=80s").OK(t)
	testbed.Check(t, bed.Cluster.SyncRBAC())
	token := bed.Provider.Token("bob", "payments")
	member := p.Kubectl(t, token)
	testbed.Eventually(t, func() error { return member.Run("-n", "payments-prod", "get", "networkpolicy", "same-namespace").Err() })
	member.Run("create", "namespace", "payments-pr-1").OK(t)
	member.Run("-n", "payments-pr-1", "create", "configmap", "x").OK(t)
	member.Run("delete", "namespace", "payments-pr-1").OK(t)
	p.Get(t, token, "/api/v1/namespaces/payments-pr-1").Want(t, 404)
	wantWorkloadCluster(t, p.Gatehouse, workload, fleet, r.name+"-clusters")
	if log := pods[own].Output(); strings.Contains(log, "forbidden") {
		t.Errorf("the controller lacks a right:\n%s", log)
	}

	for _, question := range []string{
		"get secrets -n " + own.name + " --as system:serviceaccount:" + r.name + ":" + r.name,
		"get secrets -n " + r.name + " --as system:serviceaccount:" + own.name + ":" + own.name,
		"get secrets -n " + fleet + " --as system:serviceaccount:" + r.name + ":" + r.name,
		"update secrets -n " + fleet + " --as system:serviceaccount:" + own.name + ":" + own.name,
	} {
		kubectl.Run(strings.Fields("auth can-i "+question)...).Fails(t, "no")
	}
}

// wantWorkloadCluster has the documented set make one, and take it away.
func wantWorkloadCluster(t *testing.T, g *testbed.Gatehouse, cluster *testbed.Cluster, namespace, credentials string) {
	kubectl := bed.Cluster.Kubectl
	kubectl.Input(clusterKind, "apply", "-f", "-").OK(t)
	kubectl.Input(documented(t, "workload-clusters.md", "name: fleet}"), "apply", "-f", "-").OK(t)
	kubectl.Run("-n", namespace, "create", "secret", "generic", "prod-kubeconfig", "--from-file=value="+cluster.AdminKubeconfig).OK(t)
	const prod = "apiVersion: cluster.x-k8s.io/v1beta2\nkind: Cluster\nmetadata: {name: prod}"
	testbed.Eventually(t, func() error { return kubectl.Input(prod, "-n", namespace, "create", "-f", "-").Err() })
	member := g.Kubectl(t, bed.Provider.Token("carol", namespace))
	testbed.Eventually(t, func() error {
		return member.Run("get", "--raw", "/clusters/"+namespace+".prod/api/v1/namespaces/apps/pods").Err()
	})
	kubectl.Input(prod, "-n", namespace, "delete", "-f", "-").OK(t)
	kubectl.Run("-n", credentials, "wait", "--for=delete", "secret/"+namespace+".prod", "--timeout=80s").OK(t)
}

// clusterKind stands in for Cluster API's.
const clusterKind = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusters.cluster.x-k8s.io}
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {kind: Cluster, plural: clusters}
  versions: [{name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
`

// reportReady writes what Kubernetes' controllers would, once the pods are ready.
func reportReady(t *testing.T, deployment *appsv1.Deployment) {
	apps, count := bed.Cluster.Client.AppsV1(), *deployment.Spec.Replicas
	set := &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Replicas: &count, Selector: deployment.Spec.Selector, Template: deployment.Spec.Template}}
	set.Name, set.Labels = deployment.Name, deployment.Spec.Template.Labels
	set.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(deployment, appsv1.SchemeGroupVersion.WithKind("Deployment"))}
	set, err := apps.ReplicaSets(deployment.Namespace).Create(t.Context(), set, metav1.CreateOptions{})
	testbed.Check(t, err)
	set.Status = appsv1.ReplicaSetStatus{ObservedGeneration: set.Generation, Replicas: count, ReadyReplicas: count}
	_, err = apps.ReplicaSets(deployment.Namespace).UpdateStatus(t.Context(), set, metav1.UpdateOptions{})
	testbed.Check(t, err)
	deployment.Status.ObservedGeneration = deployment.Generation
	_, err = apps.Deployments(deployment.Namespace).UpdateStatus(t.Context(), deployment, metav1.UpdateOptions{})
	testbed.Check(t, err)
}
