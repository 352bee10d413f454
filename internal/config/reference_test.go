package config_test

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/testkit/generated"
)

func kinds() []reflect.Type {
	return []reflect.Type{reflect.TypeFor[config.Gateway](), reflect.TypeFor[authz.Tenant](), reflect.TypeFor[v1.TenantSet](), reflect.TypeFor[authz.Profile](), reflect.TypeFor[authz.Guard](), reflect.TypeFor[v1.WorkloadCluster]()}
}

// comments holds the comments of struct fields, by PACKAGE.TYPE.FIELD.
type comments map[string]string

func readComments(t *testing.T) comments {
	found := comments{}
	for _, pattern := range []string{"*.go", "../../authz/*.go", "../../api/v1/*.go"} {
		names, _ := filepath.Glob(pattern)
		for _, name := range names {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				spec, ok := node.(*ast.TypeSpec)
				if !ok {
					continue
				}
				if fields, ok := spec.Type.(*ast.StructType); ok {
					for _, field := range fields.Fields.List {
						for _, name := range field.Names {
							found[file.Name.Name+"."+spec.Name.Name+"."+name.Name] = field.Doc.Text()
						}
					}
				}
			}
		}
	}
	return found
}

// of rewords "Listen is the address." as "The address."
func (c comments) of(t reflect.Type, field reflect.StructField) string {
	words := strings.Fields(c[t.String()+"."+field.Name])
	if len(words) < 3 {
		return ""
	}
	words = words[1:]
	if words[0] == "is" || words[0] == "are" {
		words = words[1:]
	}
	text := strings.Join(words, " ")
	return strings.ToUpper(text[:1]) + text[1:]
}

type object = map[string]any

func (c comments) schema(t reflect.Type) object {
	text := []string{"string", "number", "boolean"} // any scalar is taken as written
	switch {
	case t == reflect.TypeFor[time.Time]():
		return object{"type": "string", "pattern": `^\d{4}[-/]\d{1,2}[-/]\d{1,2}([Tt ].+)?$`}
	case t == reflect.TypeFor[time.Duration]():
		return object{"type": []string{"string", "integer"}, "maximum": 0, "pattern": `^(0|([0-9.]+(ns|us|µs|ms|s|m|h|d))+)$`}
	case t == reflect.TypeFor[json.RawMessage]():
		return object{"type": "object"}
	case t.Kind() == reflect.Pointer:
		return c.schema(t.Elem())
	case t.Kind() == reflect.String:
		return object{"type": text}
	case t.Kind() == reflect.Bool:
		return object{"type": "boolean"}
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.String:
		return object{"type": append(text, "array"), "items": c.schema(t.Elem())}
	case t.Kind() == reflect.Slice:
		return object{"type": "array", "items": c.schema(t.Elem())}
	case t.Kind() == reflect.Map:
		return object{"type": "object", "additionalProperties": c.schema(t.Elem())}
	case t.Kind() != reflect.Struct:
		return object{"type": "integer", "minimum": 0}
	}
	properties := object{}
	for field := range t.Fields() {
		if key := document.Key(field); key != "" {
			property := c.schema(field.Type)
			if description := c.of(t, field); description != "" {
				property["description"] = description
			}
			properties[key] = property
		}
		if document.SpecOf(field) != "" {
			properties["spec"] = object{"anyOf": []any{properties["spec"], c.schema(field.Type)}}
		}
	}
	return object{"type": "object", "properties": properties, "additionalProperties": false}
}

func TestSchemaIsCurrent(t *testing.T) {
	c := readComments(t)
	var names []string
	var cases []object
	for _, kind := range kinds() {
		body := c.schema(kind)
		properties, _ := body["properties"].(object)
		properties["apiVersion"], properties["kind"] = true, true
		names = append(names, kind.Name())
		cases = append(cases, object{
			"if":   object{"required": []string{"kind"}, "properties": object{"kind": object{"const": kind.Name()}}},
			"then": body,
		})
	}
	schema, err := json.MarshalIndent(object{
		"$schema":    "http://json-schema.org/draft-07/schema#",
		"$comment":   "Generated from the configuration's types by `make generate`.",
		"title":      "Gatehouse configuration",
		"type":       []string{"object", "null"},
		"required":   []string{"apiVersion", "kind"},
		"properties": object{"apiVersion": object{"const": document.APIVersion}, "kind": object{"enum": names}},
		"allOf":      cases,
	}, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	generated.Check(t, "../../docs/gatehouse.schema.json", string(schema)+"\n")
}

// shape names a type for people, and returns the struct whose keys come under
// it, if any, with what stands between their names and its own.
func shape(t reflect.Type) (name string, inner reflect.Type, joint string) {
	switch {
	case t == reflect.TypeFor[time.Time]():
		return "date", nil, ""
	case t == reflect.TypeFor[time.Duration]():
		return "duration", nil, ""
	case t.Kind() == reflect.Pointer:
		return shape(t.Elem())
	case t.Kind() == reflect.Struct:
		return "section", t, "."
	case t.Kind() == reflect.Slice:
		_, inner, _ = shape(t.Elem())
		return "list", inner, "[]."
	case t.Kind() == reflect.Map:
		_, inner, _ = shape(t.Elem())
		return "map", inner, ".NAME."
	case t.Kind() == reflect.String, t.Kind() == reflect.Bool:
		return t.Kind().String(), nil, ""
	}
	return "integer", nil, ""
}

func (c comments) rows(t *testing.T, of reflect.Type, prefix string) string {
	var rows strings.Builder
	markdown := strings.NewReplacer(`["*"]`, "`[\"*\"]`", "${name}", "`${name}`", "${namespace}", "`${namespace}`", "payments-pr-*", "`payments-pr-*`", "$apr1$", "`$apr1$`", "|", `\|`)
	for field := range of.Fields() {
		key := document.Key(field)
		if key == "" {
			continue
		}
		if c.of(of, field) == "" {
			t.Errorf("%s.%s needs a comment, which documents its key", of, field.Name)
		}
		name, inner, joint := shape(field.Type)
		fmt.Fprintf(&rows, "| `%s%s` | %s | %s |\n", prefix, key, name, markdown.Replace(c.of(of, field)))
		// A template's keys are listed under Tenant.
		if inner != nil && of != reflect.TypeFor[v1.Template]() {
			rows.WriteString(c.rows(t, inner, prefix+key+joint))
		}
	}
	return rows.String()
}

func TestKeyReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/configuration.md"
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	page, c := string(data), readComments(t)
	for _, kind := range kinds() {
		marker := "<!-- `make generate` writes the keys of a " + kind.Name() + " here. -->\n\n"
		table := regexp.MustCompile(regexp.QuoteMeta(marker) + `(\|.*\n)*`)
		if !table.MatchString(page) {
			t.Errorf("%s lacks %q", path, marker)
		}
		spec, _ := kind.FieldByName("Spec")
		page = table.ReplaceAllLiteralString(page, marker+"| Key under `spec` | Type | Meaning |\n|---|---|---|\n"+c.rows(t, spec.Type, ""))
	}
	generated.Check(t, path, page)
}
