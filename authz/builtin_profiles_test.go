package authz_test

import (
	"slices"
	"testing"
)

const (
	ofClusterOne = "metadata: {labels: {cluster.x-k8s.io/cluster-name: one}}"
	ofClusterTwo = "metadata: {labels: {cluster.x-k8s.io/cluster-name: two}}"
)

// ownClusterCases are requests that are allowed on cluster one's objects alone.
func ownClusterCases(requests ...string) (cases []builtinCase) {
	for _, request := range requests {
		cases = append(cases, builtinCase{request: request, stored: ofClusterOne},
			builtinCase{request: request, stored: ofClusterTwo, refusal: "not found"}, builtinCase{request: request, refusal: "not found"})
	}
	return cases
}

// Each of these kinds can point at a neighbour's template, Secret or cluster.
func referringKindCases() (cases []builtinCase) {
	for _, resource := range []string{
		"clusters.cluster.x-k8s.io", "machines.cluster.x-k8s.io", "machinesets.cluster.x-k8s.io", "machinedeployments.cluster.x-k8s.io",
		"machinepools.cluster.x-k8s.io", "machinehealthchecks.cluster.x-k8s.io", "clusterclasses.cluster.x-k8s.io",
		"kubeadmcontrolplanes.controlplane.cluster.x-k8s.io", "kubeadmconfigs.bootstrap.cluster.x-k8s.io",
		"kubeadmconfigtemplates.bootstrap.cluster.x-k8s.io", "clusterresourcesets.addons.cluster.x-k8s.io", "awsclusters.infrastructure.cluster.x-k8s.io",
	} {
		cases = append(cases, requestCases("has no rule", "create "+resource+" one", "patch "+resource+" one", "delete "+resource+" one")...)
	}
	return cases
}

func TestAutoscalerScalesAndMarksItsOwnMachines(t *testing.T) {
	machine := func(metadata, rest string) string {
		return "metadata: {labels: {cluster.x-k8s.io/cluster-name: one}, " + metadata + "}, " + rest
	}
	const update, spec, only = "update machines.cluster.x-k8s.io", "spec: {clusterName: one}", "only the annotation"
	plain, marked := machine("", spec), machine("annotations: {cluster.x-k8s.io/delete-machine: now}, managedFields: [{}]", spec)
	runBuiltinCases(t, "capi-autoscaler", "cluster=one", slices.Concat(
		ownClusterCases("get machines.cluster.x-k8s.io", "get machinesets.cluster.x-k8s.io", "get machinepools.cluster.x-k8s.io",
			"get machinedeployments.cluster.x-k8s.io/scale", "patch machinesets.cluster.x-k8s.io/scale", "update machinepools.cluster.x-k8s.io/scale",
			"get awsmachinepools.infrastructure.cluster.x-k8s.io"),
		requestCases("", "watch awsmachinetemplates.infrastructure.cluster.x-k8s.io /", "get vspheremachinetemplates.infrastructure.cluster.x-k8s.io",
			"watch vspheremachinetemplates.vmware.infrastructure.cluster.x-k8s.io /"),
		requestCases("has no rule", "get secrets", "get clusters.cluster.x-k8s.io one", "get awsclusters.infrastructure.cluster.x-k8s.io",
			"update machinedeployments.cluster.x-k8s.io", "update machines.cluster.x-k8s.io/status"),
		referringKindCases(),
		[]builtinCase{
			{update, marked, plain, ""},
			{update, plain, marked, ""},
			{update, machine("", "spec: {clusterName: two}"), plain, only},
			{update, machine("", "spec: {clusterName: one, bootstrap: {dataSecretName: two-ca}}"), plain, only},
			{update, machine("annotations: {cluster.x-k8s.io/paused: ''}", spec), plain, only},
			{update, machine("ownerReferences: [{uid: other}]", spec), plain, only},
			{update, plain, machine("finalizers: [machine.cluster.x-k8s.io]", spec), only},
			{update, ofClusterTwo + ", " + spec, plain, "needs the labels"},
		}))
}

func TestClusterUserReadsAndScalesOneCluster(t *testing.T) {
	runBuiltinCases(t, "capi-cluster-user", "cluster=one", slices.Concat(
		ownClusterCases("get machines.cluster.x-k8s.io", "get machinehealthchecks.cluster.x-k8s.io", "get awsclusters.infrastructure.cluster.x-k8s.io",
			"get kubeadmcontrolplanes.controlplane.cluster.x-k8s.io", "patch kubeadmcontrolplanes.controlplane.cluster.x-k8s.io/scale",
			"patch machinedeployments.cluster.x-k8s.io/scale", "get vsphereclusters.vmware.infrastructure.cluster.x-k8s.io"),
		requestCases("", "get clusters.cluster.x-k8s.io one", "get clusterresourcesetbindings.addons.cluster.x-k8s.io one"),
		requestCases("allows only the names", "get clusters.cluster.x-k8s.io two", "get clusterresourcesetbindings.addons.cluster.x-k8s.io two"),
		requestCases("has no rule", "get secrets one-kubeconfig", "get kubeadmconfigs.bootstrap.cluster.x-k8s.io", "update machines.cluster.x-k8s.io"),
		referringKindCases()))
	runBuiltinCases(t, "capi-cluster-user", "cluster=one kubeconfigFor=one", slices.Concat(
		requestCases("", "get secrets one-kubeconfig"),
		requestCases("allows only the names", "get secrets two-kubeconfig", "get secrets one-ca", "get secrets one-etcd", "get secrets one-sa",
			"get secrets one-proxy", "get secrets one-apiserver-etcd-client"),
		requestCases("has no rule", "list secrets own/", "update secrets one-kubeconfig")))
}

func TestClusterAuthorWritesWhatTemplatesHold(t *testing.T) {
	const vmware, kubeconfig = ".vmware.infrastructure.cluster.x-k8s.io", "data: {value: e30=}"
	runBuiltinCases(t, "capi-cluster-author", "writableKubeconfigs=adopted-kubeconfig", slices.Concat(
		requestCases("", "create clusters.cluster.x-k8s.io", "delete clusterclasses.cluster.x-k8s.io", "patch machinedeployments.cluster.x-k8s.io/scale",
			"create kubeadmconfigtemplates.bootstrap.cluster.x-k8s.io", "patch kubeadmcontrolplanes.controlplane.cluster.x-k8s.io/scale",
			"create awsmachinetemplates.infrastructure.cluster.x-k8s.io", "create vsphereclusters"+vmware,
			"create clusterresourcesets.addons.cluster.x-k8s.io", "create configmaps", "create secrets", "get secrets one-kubeconfig", "list events own/",
			"get customresourcedefinitions.apiextensions.k8s.io -/clusters.cluster.x-k8s.io"),
		requestCases("cannot", "patch clusters.cluster.x-k8s.io/status", "create providerserviceaccounts"+vmware, "create pods",
			"create clusters.cluster.x-k8s.io other/x", "create awsclusterroleidentities.infrastructure.cluster.x-k8s.io -/x",
			"patch customresourcedefinitions.apiextensions.k8s.io -/clusters.cluster.x-k8s.io"),
		requestCases("infrastructureIdentities", "create awsclusters.infrastructure.cluster.x-k8s.io"),
		[]builtinCase{
			{request: "create secrets one-kubeconfig", object: kubeconfig, refusal: "writableKubeconfigs"},
			{request: "patch secrets one-kubeconfig", object: kubeconfig, stored: "data: {value: b2xk}", refusal: "writableKubeconfigs"},
			{request: "patch secrets one-kubeconfig", object: "metadata: {labels: {backup: daily}}, " + kubeconfig, stored: kubeconfig},
			{request: "create secrets adopted-kubeconfig", object: kubeconfig},
			{request: "create secrets one-ca", object: kubeconfig},
		}))
}
