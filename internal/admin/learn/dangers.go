package learn

import (
	"slices"
	"strings"
)

// danger is a way in which a rule gives more than it seems to.
type danger struct {
	group, resources string
	// verbs is empty for all of them.
	verbs string
	text  string
}

const (
	stores   = "create update patch"
	writes   = stores + " delete deletecollection"
	runsPods = "a Pod can use any Secret and ServiceAccount of its namespace"
	rbac     = "rbac.authorization.k8s.io"
)

var dangers = []danger{
	{"", "pods/exec pods/attach pods/ephemeralcontainers", "", "it runs commands in Pods, with their credentials"},
	{"", "pods/portforward pods/proxy services/proxy", "", "it reaches Pods past their network policies"},
	{"", "nodes/proxy", "", "it runs commands in every Pod of a node"},
	{"", "serviceaccounts/token", "", "it gets tokens that work without Gatehouse"},
	{"", "pods replicationcontrollers", stores, runsPods},
	{"apps", "daemonsets deployments replicasets statefulsets", stores, runsPods},
	{"batch", "cronjobs jobs", stores, runsPods},
	{"", "nodes nodes/status", writes, "it can draw other tenants' Pods to a node, or drive them off"},
	{"", "persistentvolumes", stores, "a volume can be any path of a node"},
	{"", "namespaces namespaces/finalize", writes, "a Namespace's labels decide which policies hold in it"},
	{"", "endpoints", stores, "it can send a Service's traffic anywhere"},
	{"discovery.k8s.io", "endpointslices", stores, "it can send a Service's traffic anywhere"},
	{rbac, "roles rolebindings clusterroles clusterrolebindings", writes, "it changes who may do what. To grant more than this profile has, it also needs the verb escalate or bind, which no log shows"},
	{"certificates.k8s.io", "certificatesigningrequests certificatesigningrequests/approval certificatesigningrequests/status", stores, "a signed certificate works without Gatehouse"},
	{"admissionregistration.k8s.io", builtinScopes["admissionregistration.k8s.io"].clusterScoped, writes, "it can see, change or admit every tenant's writes"},
	{"apiextensions.k8s.io", "customresourcedefinitions", writes, "it changes an API for every tenant"},
	{"apiregistration.k8s.io", "apiservices", writes, "it changes an API for every tenant"},
}

// dangersOf takes a rule that has one resource and at most one namespace.
func dangersOf(r *rule) []string {
	var found []string
	name := r.resources[0]
	for _, d := range dangers {
		if d.group == r.group && isAmong(name, d.resources) && (d.verbs == "" || r.hasAny(d.verbs)) {
			found = append(found, d.text)
		}
	}

	anyObject := r.names == nil && r.labels == nil
	if r.group == "" && name == "secrets" {
		found = append(found, secretsDanger(r, anyObject))
	}
	if len(found) == 0 && strings.HasSuffix(name, "/proxy") {
		found = append(found, "a proxy passes on any request")
	}
	isReview := r.group == "authentication.k8s.io" || r.group == "authorization.k8s.io"
	if r.clusterScoped && anyObject && r.hasAny(writes) && !isReview {
		found = append(found, "it can write any of these in the cluster, other tenants' too")
	}
	if slices.Contains(r.namespaces, everywhere) {
		found = append(found, "it worked in too many namespaces to list, so this holds in all, other tenants' too")
	}
	if slices.Contains(r.namespaces, "kube-system") && anyObject && r.hasAny(writes) {
		found = append(found, "it can write any of these in kube-system")
	}
	return found
}

func secretsDanger(r *rule, anyObject bool) string {
	switch {
	case !anyObject:
		return "these Secrets may hold credentials"
	case slices.Equal(r.verbs, []string{"create"}):
		return "it can create a Secret of any name, for others to trust"
	}
	// The answer to a write holds the object.
	return "it can read every Secret here; add names or labels"
}

func (r *rule) hasAny(verbs string) bool {
	return slices.ContainsFunc(r.verbs, func(verb string) bool { return isAmong(verb, verbs) })
}
