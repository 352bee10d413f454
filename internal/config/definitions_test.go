package config_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/testkit/generated"
)

const keepUnknown = "x-kubernetes-preserve-unknown-fields"

// openAPI keeps every unknown key and null, for the decoder to refuse.
func (c comments) openAPI(t reflect.Type) object {
	switch {
	case t.Kind() == reflect.Pointer:
		return c.openAPI(t.Elem())
	case t == reflect.TypeFor[json.RawMessage]():
		return object{"type": "object", "nullable": true, keepUnknown: true}
	case t.Kind() == reflect.String, t == reflect.TypeFor[time.Time](), t == reflect.TypeFor[time.Duration]():
		// kubectl reads an unquoted 007 as 7, so only text is taken.
		return object{"type": "string", "nullable": true}
	case t.Kind() == reflect.Bool:
		return object{"type": "boolean", "nullable": true}
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.String:
		// A single string is a list of one, so this has no type.
		return object{"nullable": true, keepUnknown: true}
	case t.Kind() == reflect.Slice:
		return object{"type": "array", "nullable": true, "items": c.openAPI(t.Elem())}
	case t.Kind() == reflect.Map && t.Elem().Kind() == reflect.String:
		// Quotas and claims are often written as numbers.
		return object{"type": "object", "nullable": true, keepUnknown: true}
	case t.Kind() == reflect.Map:
		return object{"type": "object", "nullable": true, "additionalProperties": c.openAPI(t.Elem())}
	case t.Kind() != reflect.Struct:
		return object{"type": "integer", "nullable": true, "minimum": 0}
	}
	properties := object{}
	for field := range t.Fields() {
		if key := document.Key(field); key != "" {
			property := c.openAPI(field.Type)
			if description := c.of(t, field); description != "" {
				property["description"] = description
			}
			properties[key] = property
		}
	}
	return object{"type": "object", "nullable": true, keepUnknown: true, "properties": properties}
}

func statusSchema() object {
	text, number := object{"type": "string"}, object{"type": "integer"}
	condition := object{"type": "object", "properties": object{
		"type": text, "status": text, "reason": text, "message": text, "observedGeneration": number,
		"lastTransitionTime": object{"type": "string", "format": "date-time"},
	}}
	properties := object{}
	for field := range reflect.TypeFor[v1.Status]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch field.Type.Kind() {
		case reflect.String:
			properties[key] = text
		case reflect.Slice:
			properties[key] = object{"type": "array", "items": text}
		default:
			properties[key] = number
		}
	}
	properties["conditions"] = object{"type": "array", "items": condition}
	return object{"type": "object", "description": "What `gatehouse controller` says of the resource.", "properties": properties}
}

func columns(kind string) []object {
	column := func(name, kind, path string) object { return object{"name": name, "type": kind, "jsonPath": path} }
	const ready = `.status.conditions[?(@.type=="Ready")]`
	list := []object{column("Ready", "string", ready+".status"), column("Reason", "string", ready+".reason")}
	switch kind {
	case "Tenant":
		list = append(list, column("Namespaces", "string", ".status.namespaceCount"), column("Self-service", "string", ".status.selfService"),
			column("Members", "integer", ".status.members"))
	case "TenantSet":
		list = append(list, column("Kind", "string", ".spec.forEach.kind"), column("Tenants", "integer", ".status.tenants"))
	case "WorkloadCluster":
		list = append(list, column("Server", "string", ".status.server"), column("Credential until", "string", ".status.credentialExpires"),
			column("Tenants", "integer", ".status.tenants"))
	default:
		list = append(list, column("Description", "string", ".spec.description"))
	}
	message := column("Message", "string", ready+".message")
	message["priority"] = 1
	return append(list, column("Age", "date", ".metadata.creationTimestamp"), message)
}

func TestDefinitionsFileIsCurrent(t *testing.T) {
	c, file := readComments(t), "# `make generate` writes this file from the documents' types.\n"
	for _, kind := range kinds()[1:] { // a Gateway is always a file
		singular := strings.ToLower(kind.Name())
		spec, _ := kind.FieldByName("Spec")
		body := c.openAPI(spec.Type)
		schema := object{"type": "object", keepUnknown: true, "required": []string{"spec"}, "properties": object{
			"metadata": object{"type": "object", "properties": object{"name": object{"type": "string", "maxLength": 63}}},
			"spec":     body,
			"status":   statusSchema(),
		}}
		// It has the apiserver's defaults, so that an installed one compares as equal.
		text, err := yaml.Marshal(object{
			"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
			"metadata": object{"name": singular + "s.gatehouse.dev", "labels": object{"app.kubernetes.io/managed-by": "gatehouse"}},
			"spec": object{
				"group": "gatehouse.dev", "scope": "Cluster", "conversion": object{"strategy": "None"},
				"names": object{"kind": kind.Name(), "listKind": kind.Name() + "List", "plural": singular + "s", "singular": singular, "categories": []string{"gatehouse"}},
				"versions": []object{{
					"name": "v1", "served": true, "storage": true, "subresources": object{"status": object{}},
					"additionalPrinterColumns": columns(kind.Name()), "schema": object{"openAPIV3Schema": schema},
				}},
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		file += "---\n" + string(text)
	}
	generated.Check(t, "../../api/v1/definitions.yaml", file)
}
