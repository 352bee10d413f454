package authz_test

import (
	"slices"
	"testing"
)

func TestKarmadaAgentReachesOnlyItsOwnObjects(t *testing.T) {
	const lease, work = "leases.coordination.k8s.io", "works.work.karmada.io"
	const own = "metadata: {labels: {gatehouse.dev/karmada-cluster: one}}"
	runBuiltinCases(t, "karmada-agent", "cluster=one", slices.Concat(
		requestCases("", "get clusters.cluster.karmada.io -/one", "watch clusters.cluster.karmada.io -/", "get namespaces -/karmada-cluster",
			"list "+work+" karmada-es-one/", "create "+work+" karmada-es-one/x", "delete "+work+" karmada-es-one/x", "update "+work+"/status karmada-es-one/x",
			"get secrets karmada-cluster/one", "get secrets karmada-cluster/one-impersonator",
			"create "+lease+" karmada-cluster/one", "update "+lease+" karmada-cluster/one", "update "+lease+" karmada-system/karmada-agent-one",
			"create events karmada-es-one/x", "watch services /", "list resourceinterpretercustomizations.config.karmada.io -/",
			"watch resourceinterpreterwebhookconfigurations.config.karmada.io -/"),
		requestCases("allows only the names", "get clusters.cluster.karmada.io -/two", "create clusters.cluster.karmada.io -/two",
			"update clusters.cluster.karmada.io/status -/two", "get secrets karmada-cluster/two", "create secrets karmada-cluster/two-impersonator",
			"create "+lease+" karmada-cluster/two", "update "+lease+" karmada-system/karmada-agent-two", "update "+lease+" karmada-system/one"),
		requestCases("cannot", "delete clusters.cluster.karmada.io -/one", "get clusters.cluster.karmada.io/proxy -/one", "list "+work+" karmada-es-two/",
			"list secrets karmada-cluster/", "create certificatesigningrequests.certificates.k8s.io -/x", "create namespaces -/karmada-cluster",
			"get namespaces -/karmada-es-two", "get services karmada-es-one/x", "list events /", "update "+lease+" kube-system/one"),
		[]builtinCase{
			{request: "create secrets karmada-cluster/one", object: "type: Opaque"},
			{request: "create secrets karmada-cluster/one", object: "type: bootstrap.kubernetes.io/token", refusal: "must be Opaque"},
			{request: "create events shop/x", object: own},
			{request: "patch events shop/x", object: own, stored: own},
			{request: "patch events shop/x", object: own, refusal: "not found"},
			{request: "patch events shop/x", stored: own, refusal: "needs the labels"},
			{request: "create events karmada-es-two/x", object: own, refusal: "another member's execution namespace"},
		}))
}

func TestKarmadaAgentCannotChangeItsClustersPins(t *testing.T) {
	everyWrite := func(object, refusal string) (cases []builtinCase) {
		for _, request := range []string{"create clusters.cluster.karmada.io", "update clusters.cluster.karmada.io", "update clusters.cluster.karmada.io/status"} {
			cases = append(cases, builtinCase{request + " -/one", object, "spec: {syncMode: Pull}", refusal})
		}
		return cases
	}
	pull := func(fields, refusal string) []builtinCase {
		return everyWrite("spec: {syncMode: Pull, "+fields+"}", refusal)
	}
	const marked = "metadata: {labels: {tier: test}}, spec: {syncMode: Pull, taints: [{key: held}]}"
	const status = "update clusters.cluster.karmada.io/status -/one"
	runBuiltinCases(t, "karmada-agent", "cluster=one", slices.Concat(
		pull("", ""),
		everyWrite("spec: {syncMode: Push}", "must be Pull"),
		everyWrite("spec: {}", "must be Pull"),
		pull("secretRef: {namespace: karmada-cluster, name: one}, impersonatorSecretRef: {namespace: karmada-cluster, name: one-impersonator}", ""),
		pull("secretRef: {namespace: karmada-cluster, name: two}", "spec.secretRef"),
		pull("secretRef: {namespace: kube-system, name: one}", "spec.secretRef"),
		pull("impersonatorSecretRef: {namespace: karmada-cluster, name: two-impersonator}", "spec.impersonatorSecretRef"),
		pull("impersonatorSecretRef: {namespace: kube-system, name: one-impersonator}", "spec.impersonatorSecretRef"),
		pull("apiEndpoint: 'https://any.example'", ""),
		pull("apiEndpoint: 'http://any.example'", "spec.apiEndpoint"),
		pull("proxyURL: 'https://proxy.example'", "spec.proxyURL"),
		everyWrite("metadata: {labels: {tier: production}}, spec: {syncMode: Pull}", "labels"),
		everyWrite("metadata: {ownerReferences: [{uid: gone}]}, spec: {syncMode: Pull}", "owners"),
		[]builtinCase{
			{status, marked + ", status: {ready: true}", marked, ""},
			{status, "metadata: {labels: {tier: test}}, spec: {syncMode: Pull}", marked, "spec.taints"},
			{status, "spec: {syncMode: Pull, taints: [{key: held}]}", marked, "labels"},
		}))
	runBuiltinCases(t, "karmada-agent", "cluster=one karmadaAPIEndpoints=https://one.example karmadaProxyURLs=https://proxy.example", slices.Concat(
		pull("apiEndpoint: 'https://one.example', proxyURL: 'https://proxy.example'", ""),
		pull("apiEndpoint: 'https://any.example'", "spec.apiEndpoint"),
		pull("proxyURL: 'https://other.example'", "spec.proxyURL")))
}

// The agent sends its whole Cluster back with each status. Were that refused
// while its Lease still renews, a dead member would stay Ready.
func TestKarmadaAgentReportsStatusWhateverAnAdministratorSet(t *testing.T) {
	const status = "update clusters.cluster.karmada.io/status -/one"
	var cases []builtinCase
	for _, fields := range []string{
		"spec: {syncMode: Push}",
		"spec: {syncMode: Pull, apiEndpoint: 'https://moved.example'}",
		"spec: {syncMode: Pull, proxyURL: 'https://proxy.example'}",
		"spec: {syncMode: Pull, insecureSkipTLSVerification: true}",
		"spec: {syncMode: Pull, secretRef: {namespace: vault, name: a}, impersonatorSecretRef: {namespace: vault, name: b}}",
		"metadata: {finalizers: [karmada.io/cluster-controller]}, spec: {syncMode: Pull}",
	} {
		cases = append(cases, builtinCase{request: status, object: fields + ", status: {ready: false}", stored: fields})
	}
	runBuiltinCases(t, "karmada-agent", "cluster=one karmadaAPIEndpoints=https://one.example", cases)
}

func TestKarmadaAgentCannotRedirectASecretThatAnAdministratorChose(t *testing.T) {
	var cases []builtinCase
	for _, ref := range []string{"secretRef", "impersonatorSecretRef"} {
		chosen := "syncMode: Pull, " + ref + ": {namespace: vault, name: shared}"
		for _, change := range []string{"apiEndpoint: 'https://one.example'", "proxyURL: 'https://proxy.example'"} {
			cases = append(cases, builtinCase{request: "update clusters.cluster.karmada.io/status -/one",
				object: "spec: {" + chosen + ", " + change + "}", stored: "spec: {" + chosen + "}", refusal: "spec." + ref})
		}
	}
	runBuiltinCases(t, "karmada-agent", "cluster=one karmadaProxyURLs=https://proxy.example", cases)
}

func TestKarmadaAgentKeepsFinalizersAndVerification(t *testing.T) {
	const pull, held = "spec: {syncMode: Pull}", "metadata: {finalizers: [karmada.io/cluster-controller]}, "
	const insecure = "spec: {syncMode: Pull, apiEndpoint: 'https://one.example', insecureSkipTLSVerification: true}"
	const elsewhere = "spec: {syncMode: Pull, apiEndpoint: 'https://two.example', insecureSkipTLSVerification: true}"
	for _, request := range []string{"update clusters.cluster.karmada.io -/one", "update clusters.cluster.karmada.io/status -/one"} {
		runBuiltinCases(t, "karmada-agent", "cluster=one", []builtinCase{
			{request: request, object: pull, stored: held + pull, refusal: "finalizers"},
			{request: request, object: held + pull, stored: pull, refusal: "finalizers"},
			{request: request, object: insecure, stored: pull, refusal: "karmadaInsecureEndpoints"},
			{request: request, object: elsewhere, stored: insecure, refusal: "karmadaInsecureEndpoints"},
			{request: request, object: pull, stored: insecure},
		})
		runBuiltinCases(t, "karmada-agent", "cluster=one karmadaInsecureEndpoints=https://one.example", []builtinCase{
			{request: request, object: insecure, stored: pull},
			{request: request, object: elsewhere, stored: pull, refusal: "karmadaInsecureEndpoints"},
		})
	}
}

func TestClusterInfoOnlyReads(t *testing.T) {
	for _, resource := range []string{
		"customresourcedefinitions.apiextensions.k8s.io", "storageclasses.storage.k8s.io", "ingressclasses.networking.k8s.io",
		"priorityclasses.scheduling.k8s.io", "runtimeclasses.node.k8s.io",
	} {
		runBuiltinCases(t, "cluster-info", "", slices.Concat(
			requestCases("", "get "+resource+" -/x", "list "+resource+" -/", "watch "+resource+" -/"),
			requestCases("cannot", "create "+resource+" -/x", "patch "+resource+" -/x", "delete "+resource+" -/x", "get nodes -/x", "get secrets")))
	}
}
