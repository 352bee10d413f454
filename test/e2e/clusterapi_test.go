package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/scale"

	"gatehouse.dev/gatehouse/test/testbed"
)

const capiClusterLabel = "cluster.x-k8s.io/cluster-name"

// capiSite is one namespace with the clusters alpha and alpha-2, one name a
// prefix of the other. Each has an object of every kind under its own name.
type capiSite struct {
	g                                  *testbed.Gatehouse
	namespace                          string
	kinds                              map[string]customKind
	autoscaler, user, operator, author string
}

func startCAPISite(t *testing.T) *capiSite {
	s := &capiSite{namespace: testbed.Name("fleet"), kinds: map[string]customKind{},
		autoscaler: testbed.Name("autoscaler"), user: testbed.Name("user"), operator: testbed.Name("operator"), author: testbed.Name("author")}
	const core, infrastructure = "cluster.x-k8s.io", "infrastructure.cluster.x-k8s.io"
	kinds := []customKind{
		{group: core, kind: "Cluster"}, {group: core, kind: "Machine"}, {group: core, kind: "MachineSet", scale: true},
		{group: core, kind: "MachineDeployment", scale: true}, {group: core, kind: "MachinePool", scale: true},
		{group: "controlplane.cluster.x-k8s.io", kind: "KubeadmControlPlane", scale: true},
		{group: infrastructure, kind: "AWSCluster"}, {group: infrastructure, kind: "AWSMachineTemplate"},
		{group: "vmware." + infrastructure, kind: "VSphereMachineTemplate"}, {group: "addons." + core, kind: "ClusterResourceSet"},
	}
	for i := range kinds {
		kinds[i].version, kinds[i].status = "v1beta2", true
		s.kinds[kinds[i].kind] = kinds[i]
	}
	installKinds(t, kinds...)
	s.g = bed.Gatehouse(t, testbed.GatehouseOptions{Documents: paramTenant(s.autoscaler, "capi-autoscaler", "{cluster: alpha}", s.namespace) +
		paramTenant(s.user, "capi-cluster-user", "{cluster: alpha}", s.namespace) +
		paramTenant(s.operator, "capi-cluster-user", "{cluster: alpha, kubeconfigFor: alpha}", s.namespace) +
		paramTenant(s.author, "capi-cluster-author", "{infrastructureIdentities: AWSClusterRoleIdentity/team}", s.namespace)})

	admin := newAPICaller(t, bed.Cluster.Admin)
	for cluster, note := range map[string]string{"alpha": "own", "alpha-2": neighbourMark} {
		labelled := fmt.Sprintf("labels: {%s: %s}, annotations: {note: %s}", capiClusterLabel, cluster, note)
		for _, k := range kinds {
			metadata := labelled
			switch k.kind {
			case "Cluster":
				metadata = "annotations: {note: " + note + "}"
			case "AWSMachineTemplate", "VSphereMachineTemplate":
				metadata = ""
			}
			object := k.object(t, cluster, fmt.Sprintf("metadata: {%s}, spec: {clusterName: %s, replicas: 1}", metadata, cluster))
			admin.post(k.path(s.namespace), encodeAs(t, asJSON, object)).Want(t, http.StatusCreated)
		}
		for _, purpose := range []string{"kubeconfig", "ca"} {
			admin.post(s.secrets(), jsonFrom(t, "{apiVersion: v1, kind: Secret, type: cluster.x-k8s.io/secret, metadata: {name: %s-%s, %s}}", cluster, purpose, labelled)).
				Want(t, http.StatusCreated)
		}
	}
	return s
}

func (s *capiSite) secrets() string { return "/api/v1/namespaces/" + s.namespace + "/secrets" }

func (s *capiSite) caller(t *testing.T, tenant string) apiCaller {
	return newAPICaller(t, s.g.Config(bed.Provider.Token("alice", tenant)))
}

func TestClusterAPIInASharedNamespace(t *testing.T) {
	t.Parallel()
	s := startCAPISite(t)
	t.Run("the autoscaler makes all of its calls", s.runAutoscaler)
	t.Run("the autoscaler changes nothing else", s.checkAutoscalerLimits)
	t.Run("a cluster's user reads and scales it", s.checkClusterUser)
	t.Run("a cluster's user makes clusterctl's calls", s.runClusterctl)
	t.Run("a cluster's user sees its Events alone", s.checkEvents)
	t.Run("neither can touch the other cluster", func(t *testing.T) {
		for tenant, kinds := range map[string][]string{
			s.autoscaler: {"Machine", "MachineSet", "MachineDeployment", "MachinePool"},
			s.operator:   {"Cluster", "Machine", "MachineDeployment", "KubeadmControlPlane", "AWSCluster"},
		} {
			objects := []neighbourObject{{s.secrets(), "alpha-2-kubeconfig"}}
			for _, kind := range kinds {
				objects = append(objects, neighbourObject{s.kinds[kind].path(s.namespace), "alpha-2"})
			}
			wantUntouchable(t, s.caller(t, tenant), map[string]string{capiClusterLabel: "alpha"}, objects...)
		}
	})
	t.Run("a cluster's author uses only the tenant's identities and classes", s.checkIdentities)
	t.Run("a cluster's author applies a template", s.applyTemplate)
}

func (s *capiSite) runAutoscaler(t *testing.T) {
	ctx, config := t.Context(), s.g.Config(bed.Provider.Token("autoscaler", s.autoscaler))
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return failOnRefusal{t, next} })
	client, discoverer := dynamic.NewForConfigOrDie(config), memory.NewMemCacheClient(discovery.NewDiscoveryClientForConfigOrDie(config))
	testbed.Eventually(t, func() error {
		discoverer.Invalidate()
		_, err := restmapper.NewDeferredDiscoveryRESTMapper(discoverer).ResourceFor(s.kinds["MachinePool"].resource())
		return err
	})
	scales, err := scale.NewForConfig(config, restmapper.NewDeferredDiscoveryRESTMapper(discoverer), dynamic.LegacyAPIPathResolverFunc, scale.NewDiscoveryScaleKindResolver(discoverer))
	testbed.Check(t, err)

	// Its informers cover all namespaces, unless its flags name one.
	for _, namespace := range []string{"", s.namespace} {
		for _, kind := range []string{"Machine", "MachineSet", "MachineDeployment", "MachinePool"} {
			awaitStoreKeys(t, syncedDynamicStore(t, client.Resource(s.kinds[kind].resource()).Namespace(namespace)), s.namespace+"/alpha")
		}
		for _, kind := range []string{"AWSMachineTemplate", "VSphereMachineTemplate"} {
			awaitStoreKeys(t, syncedDynamicStore(t, client.Resource(s.kinds[kind].resource()).Namespace(namespace)), s.namespace+"/alpha", s.namespace+"/alpha-2")
		}
	}

	for _, kind := range []string{"MachineSet", "MachineDeployment", "MachinePool"} {
		resource := s.kinds[kind].resource()
		size, err := scales.Scales(s.namespace).Get(ctx, resource.GroupResource(), "alpha", metav1.GetOptions{})
		testbed.Check(t, err)
		// Releases before 1.33 update the Scale, and later ones patch it.
		size.Spec.Replicas = 0
		_, err = scales.Scales(s.namespace).Update(ctx, resource.GroupResource(), size, metav1.UpdateOptions{})
		testbed.Check(t, err)
		_, err = scales.Scales(s.namespace).Patch(ctx, resource, "alpha", types.MergePatchType,
			[]byte(`{"metadata": {"creationTimestamp": null}, "spec": {"replicas": 3}, "status": {"replicas": 0}}`), metav1.PatchOptions{})
		testbed.Check(t, err)
		newAPICaller(t, bed.Cluster.Admin).get(s.kinds[kind].path(s.namespace)+"/alpha").Want(t, http.StatusOK, `"replicas":3`)
	}

	machines := client.Resource(s.kinds["Machine"].resource()).Namespace(s.namespace)
	for _, annotations := range []map[string]string{{"note": "own", "cluster.x-k8s.io/delete-machine": "now"}, {"note": "own"}} {
		machine, err := machines.Get(ctx, "alpha", metav1.GetOptions{})
		testbed.Check(t, err)
		machine.SetAnnotations(annotations)
		_, err = machines.Update(ctx, machine, metav1.UpdateOptions{})
		testbed.Check(t, err)
	}
}

func (s *capiSite) checkAutoscalerLimits(t *testing.T) {
	autoscaler, path := s.caller(t, s.autoscaler), s.kinds["Machine"].path(s.namespace)+"/alpha"
	machine := autoscaler.get(path).Want(t, http.StatusOK).Body
	for _, change := range [][2]string{{`"clusterName":"alpha"`, `"clusterName":"alpha-2"`}, {`"note":"own"`, `"note":"changed"`}} {
		autoscaler.put(path, strings.Replace(machine, change[0], change[1], 1)).Want(t, http.StatusForbidden, "only the annotation")
	}
	autoscaler.delete(path).Want(t, http.StatusForbidden)
	autoscaler.patch(s.kinds["MachineDeployment"].path(s.namespace)+"/alpha", asMergePatch, `{"spec": {"replicas": 2}}`).Want(t, http.StatusForbidden)
	// The apiserver's RBAC has no word for *machinetemplates, so here only Gatehouse refuses.
	autoscaler.get(s.kinds["AWSCluster"].path(s.namespace)).Want(t, http.StatusForbidden)
}

func (s *capiSite) checkClusterUser(t *testing.T) {
	kubectl := s.g.Kubectl(t, bed.Provider.Token("alice", s.user))
	listed := kubectl.Run("get", "-A", "-o", "name", "clusters.cluster.x-k8s.io,machines,machinedeployments,kubeadmcontrolplanes,awsclusters").OK(t)
	if strings.Count(listed, "/alpha\n") != 5 || strings.Contains(listed, "alpha-2") {
		t.Errorf("kubectl lists:\n%s", listed)
	}
	kubectl.Run("-n", s.namespace, "scale", "--replicas=5", "machinedeployment/alpha", "kubeadmcontrolplane/alpha").OK(t)
	user, operator := s.caller(t, s.user), s.caller(t, s.operator)
	user.get(s.kinds["KubeadmControlPlane"].path(s.namespace)+"/alpha").Want(t, http.StatusOK, `"replicas":5`)
	user.get(s.secrets()+"/alpha-kubeconfig").Want(t, http.StatusForbidden)
	operator.get(s.secrets()+"/alpha-kubeconfig").Want(t, http.StatusOK)
	operator.get(s.secrets()+"/alpha-ca").Want(t, http.StatusForbidden)
	operator.get(s.secrets()).Want(t, http.StatusForbidden)
}

// runClusterctl makes the calls of `clusterctl describe cluster` and `get kubeconfig`.
func (s *capiSite) runClusterctl(t *testing.T) {
	const definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	const asMetadata = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	operator := s.caller(t, s.operator)
	// Each command first reads the contract's version, and each reference its kind's.
	operator.get(definitions+"/clusters.cluster.x-k8s.io").Want(t, http.StatusOK, `"storage":true`)
	operator.get(s.kinds["Cluster"].path(s.namespace)+"/alpha").Want(t, http.StatusOK)
	for _, kind := range []string{"AWSCluster", "KubeadmControlPlane"} {
		definition := definitions + "/" + s.kinds[kind].resource().GroupResource().String()
		operator.do(apiCall{method: http.MethodGet, path: definition, accept: asMetadata}).Want(t, http.StatusOK, "PartialObjectMetadata")
		operator.get(s.kinds[kind].path(s.namespace)+"/alpha").Want(t, http.StatusOK)
	}
	for _, kind := range []string{"Machine", "MachineDeployment", "MachineSet", "MachinePool"} {
		operator.get(s.kinds[kind].path(s.namespace)+"?labelSelector="+capiClusterLabel+"%3Dalpha").Want(t, http.StatusOK, `"name":"alpha"`)
	}
	operator.get(s.secrets()+"/alpha-kubeconfig").Want(t, http.StatusOK)
	operator.delete(definitions+"/clusters.cluster.x-k8s.io?dryRun=All").Want(t, http.StatusForbidden)
}

func (s *capiSite) checkEvents(t *testing.T) {
	admin, events := newAPICaller(t, bed.Cluster.Admin), "/api/v1/namespaces/"+s.namespace+"/events"
	record := func(name, kind, subject, message string) {
		admin.post(events, jsonFrom(t, `{apiVersion: v1, kind: Event, metadata: {name: %s}, message: %s,
			involvedObject: {apiVersion: cluster.x-k8s.io/v1beta2, kind: %s, namespace: %s, name: %s}}`,
			name, message, kind, s.namespace, subject)).Want(t, http.StatusCreated)
	}
	record("own", "Cluster", "alpha", "Provisioned")
	record("other-cluster", "Cluster", "alpha-2", neighbourMark)
	record("other-kind", "Machine", "alpha", neighbourMark)

	token := bed.Provider.Token("alice", s.user)
	for _, command := range []string{"events --for clusters.cluster.x-k8s.io/alpha", "get events", "get events -A"} {
		printed := s.g.Kubectl(t, token).Run(append(strings.Fields(command), "-n", s.namespace)...).OK(t)
		if !strings.Contains(printed, "Provisioned") || strings.Contains(printed, neighbourMark) {
			t.Errorf("kubectl %s prints:\n%s", command, printed)
		}
	}
	user := s.caller(t, s.user)
	user.get(events+"?fieldSelector=involvedObject.name%3Dalpha-2").Want(t, http.StatusOK, `"items":[]`)
	user.get(events+"?fieldSelector=metadata.name%3Dother-cluster").Want(t, http.StatusOK, `"items":[]`)
	user.get(events+"/other-cluster").Want(t, http.StatusForbidden)

	watched := syncedDynamicStore(t, dynamic.NewForConfigOrDie(s.g.Config(token)).Resource(corev1.SchemeGroupVersion.WithResource("events")))
	record("other-later", "Cluster", "alpha-2", neighbourMark)
	record("own-later", "Cluster", "alpha", "Scaled")
	awaitStoreKeys(t, watched, s.namespace+"/own", s.namespace+"/own-later")
}

const clusterTemplate = `
{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: delta}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: AWSCluster
metadata: {name: delta}
spec: {identityRef: {kind: AWSClusterRoleIdentity, name: team}}
---
{apiVersion: controlplane.cluster.x-k8s.io/v1beta2, kind: KubeadmControlPlane, metadata: {name: delta}}
---
{apiVersion: addons.cluster.x-k8s.io/v1beta2, kind: ClusterResourceSet, metadata: {name: delta}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: delta-cni}}
---
{apiVersion: v1, kind: Secret, type: addons.cluster.x-k8s.io/resource-set, metadata: {name: delta-csi}, stringData: {data: manifests}}
`

func (s *capiSite) applyTemplate(t *testing.T) {
	file := filepath.Join(t.TempDir(), "delta.yaml")
	testbed.Check(t, testbed.WriteFile(file, []byte(clusterTemplate)))
	kubectl := s.g.Kubectl(t, bed.Provider.Token("alice", s.author))
	kubectl.Run("-n", s.namespace, "apply", "-f", file).OK(t)
	kubectl.Run("-n", s.namespace, "apply", "--server-side", "-f", file).OK(t)
	author := s.caller(t, s.author)
	author.patch(s.kinds["Cluster"].path(s.namespace)+"/delta/status", asMergePatch, `{"status": {"phase": "Provisioned"}}`).Want(t, http.StatusForbidden)
	author.patch(s.secrets()+"/alpha-kubeconfig", asMergePatch, `{"stringData": {"value": "kind: Config"}}`).Want(t, http.StatusForbidden, "writableKubeconfigs")
	kubectl.Run("-n", s.namespace, "delete", "-f", file).OK(t)
}

func (s *capiSite) checkIdentities(t *testing.T) {
	author := s.caller(t, s.author)
	create := func(kind, spec string) testbed.Response {
		return author.post(s.kinds[kind].path(s.namespace), encodeAs(t, asJSON, s.kinds[kind].object(t, "gamma", "spec: "+spec)))
	}
	create("AWSCluster", "{}").Want(t, http.StatusForbidden, "capi-identities", "AWSClusterControllerIdentity/default")
	create("AWSCluster", "{identityRef: {kind: AWSClusterRoleIdentity, name: other}}").Want(t, http.StatusForbidden, "infrastructureIdentities")
	create("AWSCluster", "{identityRef: {kind: AWSClusterRoleIdentity, name: team}}").Want(t, http.StatusCreated)
	author.patch(s.kinds["AWSCluster"].path(s.namespace)+"/gamma", asJSONPatch, `[{"op": "remove", "path": "/spec/identityRef"}]`).Want(t, http.StatusForbidden)
	create("Cluster", "{topology: {classRef: {name: big, namespace: elsewhere}}}").Want(t, http.StatusForbidden, "clusterClasses")
	create("Cluster", "{topology: {classRef: {name: big}}}").Want(t, http.StatusCreated)
}
