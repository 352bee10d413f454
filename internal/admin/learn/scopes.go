package learn

import (
	"strings"

	"gatehouse.dev/gatehouse/authz"
)

// maxScopes bounds the resources whose scope is remembered.
const maxScopes = 10000

var (
	namespaces = resource{"", "namespaces"}
	pods       = resource{"", "pods"}
	leases     = resource{"coordination.k8s.io", "leases"}
)

// scopes has what the log shows of custom resources. A list outside any
// namespace looks the same for both scopes, but any other request that
// succeeded tells them apart, whoever made it.
type scopes map[resource]authz.Scope

func (s scopes) note(req authz.Request, code int) {
	short := len(req.APIGroup)+len(req.Resource) < maxName
	if succeeded(code) && short && req.Scope != authz.ScopeUnknown && len(s) < maxScopes {
		s[resource{req.APIGroup, req.Resource}] = req.Scope
	}
}

func (s scopes) of(what resource) authz.Scope {
	builtin := builtinScope(what.base())
	if builtin != authz.ScopeUnknown {
		return builtin
	}
	return s[what.base()]
}

type groupScopes struct{ namespaced, clusterScoped string }

// builtinScopes has Kubernetes' own resources, by group.
var builtinScopes = map[string]groupScopes{
	"": {
		"bindings configmaps endpoints events limitranges persistentvolumeclaims pods podtemplates replicationcontrollers resourcequotas secrets serviceaccounts services",
		"componentstatuses namespaces nodes persistentvolumes",
	},
	"admissionregistration.k8s.io": {"", "mutatingadmissionpolicies mutatingadmissionpolicybindings mutatingwebhookconfigurations validatingadmissionpolicies validatingadmissionpolicybindings validatingwebhookconfigurations"},
	"apiextensions.k8s.io":         {"", "customresourcedefinitions"},
	"apiregistration.k8s.io":       {"", "apiservices"},
	"apps":                         {"controllerrevisions daemonsets deployments replicasets statefulsets", ""},
	"authentication.k8s.io":        {"", "tokenreviews"},
	"authorization.k8s.io":         {"localsubjectaccessreviews", "subjectaccessreviews"},
	"autoscaling":                  {"horizontalpodautoscalers", ""},
	"batch":                        {"cronjobs jobs", ""},
	"certificates.k8s.io":          {"podcertificaterequests", "certificatesigningrequests clustertrustbundles"},
	"coordination.k8s.io":          {"leasecandidates leases", ""},
	"discovery.k8s.io":             {"endpointslices", ""},
	"events.k8s.io":                {"events", ""},
	"flowcontrol.apiserver.k8s.io": {"", "flowschemas prioritylevelconfigurations"},
	"metrics.k8s.io":               {"pods", "nodes"},
	"networking.k8s.io":            {"ingresses networkpolicies", "ingressclasses ipaddresses servicecidrs"},
	"node.k8s.io":                  {"", "runtimeclasses"},
	"policy":                       {"poddisruptionbudgets", ""},
	"rbac.authorization.k8s.io":    {"rolebindings roles", "clusterrolebindings clusterroles"},
	"resource.k8s.io":              {"resourceclaims resourceclaimtemplates", "deviceclasses resourceslices"},
	"scheduling.k8s.io":            {"", "priorityclasses"},
	"storage.k8s.io":               {"csistoragecapacities", "csidrivers csinodes storageclasses volumeattachments volumeattributesclasses"},
}

func builtinScope(what resource) authz.Scope {
	group := builtinScopes[what.group]
	switch {
	case isAmong(what.name, group.namespaced):
		return authz.Namespaced
	case isAmong(what.name, group.clusterScoped):
		return authz.ClusterScoped
	}
	return authz.ScopeUnknown
}

func isAmong(word, words string) bool {
	for candidate := range strings.FieldsSeq(words) {
		if candidate == word {
			return true
		}
	}
	return false
}

func isBuiltinGroup(group string) bool {
	_, found := builtinScopes[group]
	return found
}
