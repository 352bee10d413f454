package install

import (
	"path"
	"strings"
)

const (
	rbacAPI = "/apis/rbac.authorization.k8s.io/v1"
	flowAPI = "/apis/flowcontrol.apiserver.k8s.io/v1"
)

// managedCollections hold every kind of object that a Plan can have.
func managedCollections() []string {
	return []string{
		rbacAPI + "/clusterrolebindings", rbacAPI + "/rolebindings", rbacAPI + "/clusterroles", rbacAPI + "/roles",
		flowAPI + "/flowschemas", flowAPI + "/prioritylevelconfigurations",
	}
}

// pathOf relies on each kind here having a plural that adds an s.
func pathOf(o *object) string {
	prefix := "/apis/" + o.GetAPIVersion()
	if o.GetAPIVersion() == "v1" {
		prefix = "/api/v1"
	}
	if namespace := o.GetNamespace(); namespace != "" {
		prefix += "/namespaces/" + namespace
	}
	return path.Join(prefix, strings.ToLower(o.GetKind())+"s", o.GetName())
}
