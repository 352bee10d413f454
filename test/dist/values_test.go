package dist

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/test/testbed"
)

const everyOption = `
publicURL: https://K8s.example.com:8443/k8s
tls: {names: [other.example.com, 192.0.2.7], certManager: {enabled: true, issuerRef: {kind: ClusterIssuer, name: corporate}}}
upstream: {clientCertificate: {enabled: true, issuerRef: {name: cluster}}, sharedWatches: {enabled: true}}
monitoring: {labels: {release: prometheus}, serviceMonitor: {enabled: true}}
networkPolicy: {metricsFrom: []}
controller: {enabled: true, adminSecretNamespaces: [fleet, default], extraRules: [{apiGroups: [""], resources: [nodes], verbs: [list, watch]}]}
gateway: {workloadClusters: {allowedServers: [10.20.0.0/16], idleTimeout: 5m}, accessRequests: {expireAfter: 30m, webhook: {urlFile: /run/gatehouse/secrets/slack/url}}}
workloadClusters: {alpha: {adminSecret: {namespace: fleet, name: alpha}}, beta: {kubeconfig: /run/gatehouse/secrets/beta/kubeconfig}}
tenants: {on-call: {cluster: alpha, namespaces: [a], members: [{source: gatehouse, user: a, profile: admin, record: true, onRequest: {maxDuration: 1h, selfApprove: true}}]}}
recordings: {volume: {persistentVolumeClaim: {claimName: shells}}, retention: 720h, input: true, maxBytes: 1073741824}
profiles: {reader: {rules: [{apiGroups: [""], resources: [pods], verbs: [get], labels: {app: "${app}"}}]}}
guards: {no-services: {rules: [{apiGroups: [""], resources: [services], deny: "no {{ services }}:\n---\nat all"}]}}
`

func TestChartPassesLint(t *testing.T) {
	t.Parallel()
	helm(t, "", "lint", "--strict").OK(t)
	helm(t, everyOption, "lint", "--strict").OK(t)
}

// rendered returns what a JSONPath finds in the objects of one template.
func rendered(t *testing.T, values, template, path string, flags ...string) string {
	t.Helper()
	objects := helm(t, values, append(append([]string{"template", "--show-only", "templates/" + template}, flags...), "gatehouse")...).OK(t)
	return bed.Cluster.Kubectl.Input(objects, "annotate", "--local", "-f", "-", "read=yes", "-o", "jsonpath="+path).OK(t)
}

func TestChartOptionsReachTheirObjects(t *testing.T) {
	t.Parallel()
	files := []string{
		"--set-file", "monitoring.rules=" + filepath.Join(checkout, "deploy/monitoring/alerts.yaml"),
		"--set-file", "monitoring.dashboard=" + filepath.Join(checkout, "deploy/monitoring/dashboard.json"),
	}
	for _, c := range []struct{ template, path, want string }{
		{"certificates.yaml", "{.spec.secretName} {.spec.dnsNames[*]} {.spec.ipAddresses[*]} {.spec.commonName};",
			"gatehouse-tls k8s.example.com other.example.com 192.0.2.7 ;gatehouse-upstream   gatehouse;"},
		{"deployment.yaml", "{.spec.replicas} {..secretName} {..secret.name}", "2 gatehouse-tls gatehouse-upstream"},
		{"service.yaml", `{.spec.sessionAffinity}{.metadata.labels.app\.kubernetes\.io/component} {..ports[*].name};`, "ClientIP https;metrics admin;"},
		{"configmap.yaml", `{.data.gatehouse\.yaml}`, "kubeconfig: upstream.kubeconfig\n    sharedWatches:\n      clusterRole: \"view\""},
		{"deployment.yaml", `{..volumes[?(@.name=="recordings")]..claimName} {..volumeMounts[?(@.name=="recordings")].mountPath}`, "shells /var/lib/gatehouse/recordings"},
		{"configmap.yaml", `{.data.gatehouse\.yaml}`, "dir: /var/lib/gatehouse/recordings\n    retention: \"720h\"\n    input: true\n    maxBytes: 1073741824\n"},
		{"networkpolicy.yaml", "{.spec.ingress[*].ports[*].port}", "8443"},
		{"controller.yaml", "{.kind} {.metadata.labels.release};", "Deployment ;PodMonitor prometheus;"},
		{"controller-rbac.yaml", "{..resources[*]}", "networkpolicies nodes"},
		{"controller-rbac.yaml", "{.metadata.namespace} {.rules[*].resources[*]};", "default events secrets;fleet secrets;gatehouse-clusters secrets;kube-public leases;"},
		{"configmap.yaml", `{.data.gatehouse\.yaml}`, "kind: WorkloadCluster\nmetadata:\n  name: \"alpha\"\nspec:\n  adminSecret:"},
		{"poddisruptionbudget.yaml", "{.spec.maxUnavailable}", "1"},
		{"monitoring.yaml", `{.metadata.labels.release} {..matchLabels.app\.kubernetes\.io/component} {..port} {..serverName};`,
			"prometheus metrics admin k8s.example.com;"},
		{"monitoring.yaml", "{.kind} {.metadata.labels.release} {..rules[0].alert};", "PrometheusRule prometheus GatehouseDown;"},
		{"monitoring.yaml", `{.data.gatehouse\.json}`, read(t, checkout, "deploy/monitoring/dashboard.json")},
	} {
		if got := rendered(t, everyOption, c.template, c.path, files...); !strings.Contains(got, c.want) {
			t.Errorf("%s, %s:\n got %.300q\nwant %.300q", c.template, c.path, got, c.want)
		}
	}
}

func TestChartLetsTheControllerReadSecretsOnlyForWorkloadClusters(t *testing.T) {
	t.Parallel()
	const allowed = "gateway: {workloadClusters: {allowedServers: [10.20.0.0/16]}}\n"
	for values, want := range map[string]string{
		"controller: {enabled: true, adminSecretNamespaces: ['*', a]}":        "",
		allowed + "controller: {enabled: true, adminSecretNamespaces: [a]}":   "a;gatehouse-clusters;",
		allowed + "controller: {enabled: true, adminSecretNamespaces: ['*']}": ";gatehouse-clusters;",
	} {
		got := ""
		for line := range strings.Lines(rendered(t, values, "controller-rbac.yaml", `{.metadata.namespace} {.rules[*].resources[*]}{"\n"}`)) {
			if namespace, resources, _ := strings.Cut(line, " "); strings.Contains(resources, "secrets") {
				got += namespace + ";"
			}
		}
		if got != want {
			t.Errorf("%s: it reads Secrets in %q, want %q", values, got, want)
		}
	}
}

func TestChartRendersValidConfigurations(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		"", everyOption,
		"{publicURL: 'https://k8s.example.com', tls: {acme: {directory: 'https://ca.example.com/directory', agreeToTerms: true}}}",
	} {
		config := temporary(t, "gatehouse.yaml", rendered(t, values, "configmap.yaml", `{.data.gatehouse\.yaml}`))
		testbed.Run(exec.Command(binary(t), "manifests", "--config", config)).OK(t)
	}
}

func TestDocumentedValuesGiveManifestsForGitOps(t *testing.T) {
	t.Parallel()
	_, err := testbed.Tool("helm")
	testbed.Check(t, err)
	dir := filepath.Dir(temporary(t, "values.yaml", documented(t, "deployment.md", "# values.yaml")))
	testbed.Check(t, os.Symlink(filepath.Join(checkout, "deploy"), filepath.Join(dir, "deploy")))
	asAdministrator(t, dir, documented(t, "deployment.md", "gatehouse manifests --config /dev/stdin"))
	if !strings.Contains(read(t, dir, "rbac.yaml"), "gatehouse:tenant:team-a") {
		t.Error("the manifests lack the tenant")
	}

	// A cluster of its own has none of the namespaces, and nobody else's instance of that name.
	cluster, err := testbed.StartCluster(t.TempDir())
	testbed.Check(t, err)
	t.Cleanup(cluster.Close)
	cluster.Kubectl.Run("apply", "--server-side", "-f", filepath.Join(dir, "rbac.yaml")).OK(t)
	const protection = `jsonpath={.metadata.annotations.argocd\.argoproj\.io/sync-options} {.metadata.annotations.kustomize\.toolkit\.fluxcd\.io/prune}`
	for _, object := range []string{"namespace/team-a-dev", "namespace/gatehouse", "lease/gatehouse-state-gatehouse"} {
		if got := cluster.Kubectl.Run("-n", "kube-public", "get", object, "-o", protection).OK(t); got != "Prune=false,Delete=false disabled" {
			t.Errorf("%s is marked %q", object, got)
		}
	}
}

func TestChartRefusesMistakesAndNamesThem(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`image: {repository: ""}`:             "set image.repository",
		`image: {tag: ""}`:                    "set image.tag or image.digest",
		"replicaCount: 3":                     "replicaCount",
		"publicURL: http://k8s.example.com":   "publicURL",
		"gateway: {listen: ':443'}":           "listen",
		"files: {gatehouse.yaml: x}":          "gatehouse.yaml",
		"shutdown: {delaySeconds: 30}":        "leaves no time to drain",
		"tls: {certManager: {enabled: true}}": "set tls.certManager.issuerRef",
		"monitoring: {rules: alerts.yaml}":    "--set-file",

		"{controller: {enabled: true, namespace: a}, state: {namespace: a}}": "give the controller its own",
		"tls: {secretName: a, acme: {agreeToTerms: true}}":                   "keep one of them",
		"upstream: {clientCertificate: {enabled: true}}":                     "set its secretName or its issuerRef",
		"upstream: {sharedWatches: {enabled: true, clusterRole: ''}}":        "clusterRole",
		"tenants: {a: {namespaces: [a], record: true}}":                      "set recordings.volume",
		"monitoring: {serviceMonitor: {enabled: true}}":                      "monitoring.serviceMonitor.ca",
		"tenants: {a: {namespaces: [a], members: [{source: s, user: 007}]}}": "user",
		"tenants: {a: {namespaces: [a], members: [{source: s, expire: x}]}}": "expire",

		"workloadClusters: {a: {adminSecret: {name: a}}}":                                                                         "namespace",
		"{controller: {enabled: true}, gateway: {workloadClusters: {allowedServers: [a]}}}":                                       "controller.adminSecretNamespaces",
		"{controller: {enabled: true, namespace: a}, gateway: {workloadClusters: {allowedServers: [a], credentialNamespace: a}}}": "a namespace of its own",
	} {
		helm(t, values, "template", "gatehouse").Fails(t, want)
	}
}
