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
	install := testbed.Background(t, helmCommand(t, values, "upgrade", "--install", "--wait", "--namespace", r.name, r.name))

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
		pods[each] = runPod(t, each.admit(deployment))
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
	if log := pods[own].Output(); strings.Contains(log, "forbidden") {
		t.Errorf("the controller lacks a right:\n%s", log)
	}

	for _, question := range []string{
		"get secrets -n " + own.name + " --as system:serviceaccount:" + r.name + ":" + r.name,
		"get secrets -n " + r.name + " --as system:serviceaccount:" + own.name + ":" + own.name,
	} {
		kubectl.Run(strings.Fields("auth can-i "+question)...).Fails(t, "no")
	}
}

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
