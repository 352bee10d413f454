package authz_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestEscapesGuard(t *testing.T) {
	const binding, reserved = "rolebindings.rbac.authorization.k8s.io", "subjects: [{name: alice}, {name: 'gatehouse:profile:view'}]"
	runBuiltinCases(t, "everything", "", slices.Concat(
		requestCases(`guard "escapes"`, "create serviceaccounts/token", "create namespaces -/new", "update namespaces -/own", "patch namespaces -/own",
			"delete namespaces -/own", "update namespaces/status -/own", "update namespaces/finalize -/own"),
		requestCases("", "create serviceaccounts", "get namespaces -/own", "create secrets", "create "+binding, "delete secrets"),
		[]builtinCase{
			{request: "create secrets", object: "type: helm.sh/release.v1"},
			{request: "create secrets", object: "type: kubernetes.io/service-account-token", refusal: "cannot mint"},
			{request: "create " + binding, object: "subjects: [{kind: ServiceAccount, name: gatehouse}]"},
			{request: "create " + binding, object: reserved, refusal: "gatehouse apply"},
			{request: "create cluster" + binding + " -/x", object: reserved, refusal: "gatehouse apply"},
			{request: "patch " + binding, object: "subjects: [{name: alice}]", stored: reserved, refusal: "gatehouse apply"},
			{request: "patch " + binding, object: reserved, stored: "metadata: {finalizers: [example.com/hold]}, " + reserved},
		}))
}

// The tests below cover each place and verb. Every check's own cases are in
// test/e2e/testdata/guards.

func TestKEDAGuardOnReferencesToSharedCredentials(t *testing.T) {
	const cta = "clustertriggerauthentications.keda.sh -/queue"
	const shared = "spec: {triggers: [{authenticationRef: {kind: ClusterTriggerAuthentication, name: billing}}]}"
	runBuiltinCases(t, "everything", "", []builtinCase{
		{request: "update " + cta, refusal: "the administrator's to write"},
		{request: "patch " + cta, refusal: "the administrator's to write"},
		{request: "patch scaledjobs.keda.sh", object: shared, refusal: "kedaClusterAuthentications"},
		{request: "update scaledobjects.keda.sh/status", object: shared, refusal: "kedaClusterAuthentications"},
	})
}

const triggerAuthentications = "triggerauthentications.keda.sh"

func TestKEDAGuardOnPodIdentities(t *testing.T) {
	const refused, role = "kedaPodIdentities", "arn:aws:iam::1:role/team"
	everywhere := func(identity, refusal string) (cases []builtinCase) {
		for _, format := range []string{"%s", "azureKeyVault: {credentials: {}, %s}", "gcpSecretManager: {credentials: {}, %s}", "awsSecretManager: {credentials: {}, %s}"} {
			cases = append(cases, specCases(triggerAuthentications, [2]string{fmt.Sprintf(format, "podIdentity: {"+identity+"}"), refusal})...)
		}
		return cases
	}
	runBuiltinCases(t, "everything", "", slices.Concat(
		everywhere("provider: none", ""), everywhere("provider: aws", refused), everywhere("provider: aws-eks", refused), everywhere("provider: gcp", refused),
		everywhere("provider: azure-workload, identityId: team", refused), everywhere("provider: aws, identityOwner: workload", refused)))
	runBuiltinCases(t, "everything", refused+"=aws/"+role+" "+refused+"=azure-workload/team "+refused+"=gcp", slices.Concat(
		everywhere("provider: aws, roleArn: '"+role+"'", ""),
		everywhere("provider: aws, identityOwner: keda, roleArn: '"+role+"'", ""),
		everywhere("provider: azure-workload, identityId: team", ""),
		everywhere("provider: gcp", ""),
		everywhere("provider: aws", refused),
		everywhere("provider: aws, roleArn: 'arn:aws:iam::1:role/admin'", refused),
		everywhere("provider: aws, identityOwner: workload, roleArn: '"+role+"'", refused),
		everywhere("provider: azure-workload, identityId: team, identityAuthorityHost: 'https://elsewhere.example'", refused),
		// KEDA ignores another provider's field, and falls back to its own identity.
		everywhere("provider: aws, identityId: '"+role+"'", refused),
		everywhere("provider: azure-workload, roleArn: team", refused)))
	runBuiltinCases(t, "everything", refused+"=aws/workload", slices.Concat(
		everywhere("provider: aws, identityOwner: workload", ""), everywhere("provider: aws, identityId: workload", refused)))
}

func TestKEDAGuardOnTriggerAuthentications(t *testing.T) {
	const vault, store, assumed = "kedaVaultAddresses", "its own credentials", "assumes awsRoleArn"
	const atVault = "hashiCorpVault: {address: 'https://vault.example', "
	secret := func(name string) string { return "{valueFrom: {secretKeyRef: {name: " + name + "}}}" }
	var anySecret, listedSecrets, roles [][2]string
	for _, format := range []string{
		"azureKeyVault: {credentials: {clientSecret: %s}}", "gcpSecretManager: {credentials: {clientSecret: %s}}", "oauth2: {clientSecret: %s}",
		"awsSecretManager: {credentials: {accessKey: %s}}", "awsSecretManager: {credentials: {accessSecretKey: %s}}", "awsSecretManager: {credentials: {accessToken: %s}}",
	} {
		anySecret = append(anySecret, [2]string{fmt.Sprintf(format, secret("other")), ""})
		listedSecrets = append(listedSecrets, [2]string{fmt.Sprintf(format, secret("team")), ""}, [2]string{fmt.Sprintf(format, secret("other")), "kedaSecrets"})
	}
	for _, format := range []string{
		"secretTargetRef: %s", "configMapTargetRef: %s", "env: %s", atVault + "authentication: token, credential: {token: own}, secrets: %s}",
		"azureKeyVault: {credentials: {}, secrets: %s}", "gcpSecretManager: {credentials: {}, secrets: %s}", "awsSecretManager: {credentials: {}, secrets: %s}",
	} {
		roles = append(roles, [2]string{fmt.Sprintf(format, "[{parameter: password, name: any}]"), ""}, [2]string{fmt.Sprintf(format, "[{parameter: awsRoleArn}]"), assumed})
	}
	runBuiltinCases(t, "everything", "", specCases(triggerAuthentications, slices.Concat(anySecret, roles, [][2]string{
		{"", ""},
		{"azureKeyVault: {}", store}, {"gcpSecretManager: {podIdentity: {provider: none}}", store}, {"awsSecretManager: {}", store},
		{atVault + "authentication: kubernetes, credential: {token: unused}}", vault},
		{atVault + "authentication: token}", vault},
	})...))
	runBuiltinCases(t, "everything", "kedaSecrets=team", specCases(triggerAuthentications, listedSecrets...))
}

func TestClusterAPIGuardOnIdentities(t *testing.T) {
	const refused, infrastructure, controlPlane = "infrastructureIdentities", ".infrastructure.cluster.x-k8s.io", ".controlplane.cluster.x-k8s.io"
	referrers := func(resources []string, pairs ...[2]string) (cases []builtinCase) {
		for _, resource := range resources {
			for _, pair := range pairs {
				if strings.Contains(resource, "templates.") {
					pair[0] = "template: {spec: {" + pair[0] + "}}"
				}
				cases = append(cases, specCases(resource, pair)...)
			}
		}
		return cases
	}
	aws := []string{"awsclusters" + infrastructure, "awsclustertemplates" + infrastructure, "rosanetworks" + infrastructure,
		"awsmanagedcontrolplanes" + controlPlane, "awsmanagedcontrolplanetemplates" + controlPlane}
	azure := []string{"azureclusters" + infrastructure, "azureclustertemplates" + infrastructure,
		"azuremanagedcontrolplanes" + infrastructure, "azuremanagedcontrolplanetemplates" + infrastructure}
	vsphere := []string{"vsphereclusters" + infrastructure, "vsphereclustertemplates" + infrastructure}
	ref := func(fields, refusal string) [2]string { return [2]string{"identityRef: {" + fields + "}", refusal} }
	omitted := [2]string{"", refused}

	runBuiltinCases(t, "everything", refused+"=AWSClusterRoleIdentity/team "+refused+"=AzureClusterIdentity/team "+
		refused+"=AzureClusterIdentity/shared/pool "+refused+"=VSphereClusterIdentity/team", slices.Concat(
		referrers(aws, omitted, ref("kind: AWSClusterRoleIdentity, name: team", ""), ref("kind: AWSClusterRoleIdentity, name: other", refused),
			ref("kind: AWSClusterStaticIdentity, name: team", refused), ref("kind: AWSClusterControllerIdentity, name: default", refused)),
		referrers(azure, omitted, ref("name: team", ""), ref("name: team, namespace: own", ""), ref("name: pool, namespace: shared", ""),
			ref("name: team, namespace: shared", refused), ref("name: pool", refused)),
		referrers(vsphere, omitted, ref("kind: Secret, name: any", ""), ref("kind: VSphereClusterIdentity, name: team", ""),
			ref("kind: VSphereClusterIdentity, name: other", refused))))
	runBuiltinCases(t, "everything", refused+"=AWSClusterControllerIdentity/default", referrers(aws, [2]string{"", ""}))
}

func TestClusterAPIGuardOnClasses(t *testing.T) {
	const refused = "clusterClasses"
	clusters := [][2]string{{"infrastructureRef: {name: a, namespace: other}", "must stay in"}}
	for _, format := range []string{"topology: {class: %s, classNamespace: '%s'}", "topology: {classRef: {name: %s, namespace: '%s'}}"} {
		for _, c := range [][3]string{{"any", "", ""}, {"any", "own", ""}, {"any", "own-too", ""}, {"small", "shared", ""}, {"big", "shared", refused}, {"small", "other", refused}} {
			clusters = append(clusters, [2]string{fmt.Sprintf(format, c[0], c[1]), c[2]})
		}
	}
	runBuiltinCases(t, "everything", refused+"=shared/small", specCases("clusters.cluster.x-k8s.io", clusters...))
}

func TestClassPatchesAreJudgedByTheirSelector(t *testing.T) {
	const format = "patches: [{definitions: [{selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: %s}, jsonPatches: [{path: '%s'}]}]}]"
	var patches [][2]string
	for kind, field := range map[string]string{
		"AWSClusterTemplate": "identityRef", "AWSManagedControlPlaneTemplate": "identityRef",
		"AzureClusterTemplate": "identityRef", "AzureManagedControlPlaneTemplate": "identityRef",
		"AzureASOManagedClusterTemplate": "resources", "AzureASOManagedControlPlaneTemplate": "resources", "AzureASOManagedMachinePoolTemplate": "resources",
		"VSphereClusterTemplate": "identityRef", "VSphereMachineTemplate": "server",
	} {
		for _, path := range []string{"", "/spec", "/spec/template", "/spec/template/spec", "/spec/template/spec/" + field} {
			// Some providers' machine templates have an identityRef too.
			forAMachine := ""
			if path == "/spec/template/spec/identityRef" {
				forAMachine = "uncheckedClasses"
			}
			patches = append(patches,
				[2]string{fmt.Sprintf(format, kind, path), "uncheckedClasses"},
				[2]string{fmt.Sprintf(format, "AzureMachineTemplate", path), forAMachine})
		}
		patches = append(patches, [2]string{fmt.Sprintf(format, kind, "/spec/template/spec/version"), ""})
	}
	runBuiltinCases(t, "everything", "vsphereServers=vcenter.example", specCases("clusterclasses.cluster.x-k8s.io", patches...))
}

// Only the optional guard asks for vsphereServers and judges other providers.
func TestClusterAPIGuardLeavesTheRestToTheOptionalOne(t *testing.T) {
	const infrastructure = ".infrastructure.cluster.x-k8s.io"
	const wholeSpec = "patches: [{definitions: [{selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta2, kind: VSphereMachineTemplate}, " +
		"jsonPatches: [{path: /spec/template/spec}]}]}]"
	runBuiltinCases(t, "everything", "", slices.Concat(
		specCases("vsphereclusters"+infrastructure, [2]string{"server: any.example, identityRef: {kind: Secret, name: own}", ""}),
		specCases("vspheremachines"+infrastructure, [2]string{"server: any.example", ""}),
		specCases("clusterclasses.cluster.x-k8s.io", [2]string{wholeSpec, ""}),
		requestCases("", "create gcpclusters"+infrastructure, "create exampleclusters"+infrastructure)))
}
