package install

import (
	"errors"
	"io"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/kube/cluster"
	"gatehouse.dev/gatehouse/internal/kube/rbacname"
)

const (
	rbacAPI = "/apis/rbac.authorization.k8s.io/v1"
	flowAPI = "/apis/flowcontrol.apiserver.k8s.io/v1"

	definitionKind = "CustomResourceDefinition"
)

// AllNamespaces selects every Namespace.
func AllNamespaces() Selection { return Selection{Path: cluster.NamespacesPath, Kind: "Namespace"} }

// Definitions carry no instance label: to prune one would delete its resources.
func installedDefinitions() Selection {
	return Selection{Path: "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", Kind: definitionKind, Labels: "app.kubernetes.io/managed-by=gatehouse"}
}

// managedSelections hold every kind of object that a Plan can prune.
func managedSelections(instance rbacname.Instance) (selections []Selection) {
	add := func(api string, kinds ...string) {
		for _, kind := range kinds {
			selections = append(selections, Selection{Path: path.Join(api, plural(kind)), Kind: kind, Labels: instanceSelector(instance)})
		}
	}
	add(rbacAPI, "ClusterRoleBinding", "RoleBinding", "ClusterRole", "Role")
	add(flowAPI, "FlowSchema", "PriorityLevelConfiguration")
	return selections
}

func instanceSelector(instance rbacname.Instance) string {
	return authz.InstanceLabel + " in (" + string(instance) + "," + string(instance.Live()) + ")"
}

// selectionOf returns where a survey finds one of a plan's objects.
func selectionOf(instance rbacname.Instance, o *object) Selection {
	switch o.GetKind() {
	case "Namespace":
		return AllNamespaces()
	case definitionKind:
		return installedDefinitions()
	}
	return Selection{Path: path.Join(apiPath(o.GetAPIVersion()), plural(o.GetKind())), Kind: o.GetKind(), Labels: instanceSelector(instance)}
}

// plural relies on each kind here having one that adds an s.
func plural(kind string) string { return strings.ToLower(kind) + "s" }

func pathOf(o *object) string {
	prefix := apiPath(o.GetAPIVersion())
	if namespace := o.GetNamespace(); namespace != "" {
		prefix += "/namespaces/" + namespace
	}
	return path.Join(prefix, plural(o.GetKind()), o.GetName())
}

func definitions() (objects []*object, err error) {
	stream := yaml.NewYAMLToJSONDecoder(strings.NewReader(v1.Definitions))
	for {
		o := &object{}
		err := stream.Decode(o)
		switch {
		case errors.Is(err, io.EOF):
			return objects, nil
		case err != nil:
			return nil, err
		case o.GetKind() != "":
			objects = append(objects, o)
		}
	}
}
