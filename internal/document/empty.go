package document

import (
	"reflect"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// emptyIsHarmless lists the keys that may be written without a value, because
// leaving them out grants nothing. For any other key that is an error: a
// template that loses the value of names or expires must not lift the limit.
// Members is here so that deleting the last one takes effect.
func emptyIsHarmless(path string) bool {
	switch strings.TrimPrefix(path, "spec.templates.") {
	case "metadata.labels", "metadata.annotations",
		"spec.members", "spec.namespaces", "spec.params", "spec.skipGuards", "spec.dryRunGroups",
		"spec.passthrough.groups", "spec.baseline.objects", "spec.forEach.values",
		"spec.sources", "spec.publicURL", "spec.adminListen", "spec.trustedProxies",
		"spec.tls.names", "spec.tls.acme.email", "spec.upstream.servers",
		"spec.sources.oidc.login.clientSecret", "spec.sources.oidc.login.scopes":
		return true
	}
	return strings.HasSuffix(path, ".description")
}

// isEmpty reports whether a node says nothing about a value of type t.
func isEmpty(node *yaml.Node, t reflect.Type, path string) bool {
	if node.Kind != yaml.ScalarNode {
		// For an optional section, {} is the way to turn it on.
		return len(node.Content) == 0 && t.Kind() != reflect.Pointer
	}
	if isNull(node) {
		return true
	}
	// "" is the name of the core API group, and a prefix that adds nothing.
	if strings.HasSuffix(path, ".apiGroups") || strings.HasSuffix(path, "Prefix") {
		return false
	}
	return strings.TrimSpace(node.Value) == ""
}

func isNull(node *yaml.Node) bool {
	return node.Kind == yaml.ScalarNode && node.Tag == "!!null"
}

func isMapping(t reflect.Type) bool {
	isSection := t.Kind() == reflect.Struct && t != reflect.TypeFor[time.Time]()
	return isSection || t.Kind() == reflect.Map
}
