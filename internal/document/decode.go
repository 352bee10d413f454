package document

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

// These bound what aliases and merge keys can make of a small file.
const (
	maxValues     = 1 << 20
	maxMergeDepth = 32
)

// Decode fills a struct from a document, by its fields' yaml tags. A field
// of type Position receives the place of the mapping that it stands in. The
// value is incomplete if there are problems.
func Decode[T any](doc Document) (T, Problems) {
	var out T
	d := decoder{file: doc.Position.File}
	d.value(doc.body, reflect.ValueOf(&out).Elem(), "")
	return out, d.problems
}

type decoder struct {
	file     string
	problems Problems
	values   int
}

func (d *decoder) position(node *yaml.Node) Position {
	return Position{File: d.file, Line: node.Line}
}

func (d *decoder) problemf(node *yaml.Node, format string, args ...any) {
	d.problems.Addf(d.position(node), format, args...)
}

// spend counts one value, and reports whether the document may have it.
func (d *decoder) spend(node *yaml.Node) bool {
	d.values++
	if d.values == maxValues {
		d.problemf(node, "the document expands to more than %d values; use fewer aliases, or split it", maxValues)
	}
	return d.values < maxValues
}

// value decodes node into out. The path is the keys that lead there, joined
// by dots, without list indexes.
func (d *decoder) value(node *yaml.Node, out reflect.Value, path string) {
	if !d.spend(node) {
		return
	}
	node = resolve(node)
	tagged := node.Style&yaml.TaggedStyle != 0
	plainTag := strings.HasPrefix(node.Tag, "!!") && node.Tag != "!!binary"
	if tagged && !plainTag {
		d.problemf(node, "%s has the YAML tag %s, which Gatehouse does not interpret; put the value in quotes", path, node.Tag)
		return
	}
	if isNull(node) {
		d.problemf(node, "%s has an entry without a value; give it one, or remove it", path)
		return
	}
	switch kind := out.Kind(); {
	case out.Type() == reflect.TypeFor[json.RawMessage]():
		d.object(node, out, path)
	case kind == reflect.Pointer:
		out.Set(reflect.New(out.Type().Elem()))
		d.value(node, out.Elem(), path)
	case isMapping(out.Type()):
		if node.Kind != yaml.MappingNode {
			d.problemf(node, "%s is %s; write keys and values under it, with a space after each colon", path, describe(node))
		} else if kind == reflect.Map {
			d.mapping(node, out, path)
		} else {
			d.structure(node, out, path)
		}
	case kind == reflect.Slice:
		d.list(node, out, path)
	case node.Kind != yaml.ScalarNode:
		d.problemf(node, "%s is %s; give a single value, in quotes if it has brackets or a colon", path, describe(node))
	default:
		if err := setScalar(out, node.Value); err != nil {
			d.problemf(node, "%s: %v", path, err)
		}
	}
}

// object takes a Kubernetes object as kubectl would, since its keys are not Gatehouse's to know.
func (d *decoder) object(node *yaml.Node, out reflect.Value, path string) {
	if node.Kind != yaml.MappingNode {
		d.problemf(node, "%s has an entry that is %s; write a whole object, with its apiVersion, kind and metadata", path, describe(node))
		return
	}
	text, err := yaml.Marshal(node)
	if err == nil {
		text, err = kubeyaml.YAMLToJSONStrict(text)
	}
	if err != nil {
		d.problemf(node, "%s: %v; write the object out in full, with each key once", path, err)
		return
	}
	out.SetBytes(text)
}

func (d *decoder) structure(node *yaml.Node, out reflect.Value, path string) {
	at := d.position(node)
	entries := d.entries(node, 0)
	for _, e := range entries {
		key := e.key.Value
		at.keys = append(at.keys, newKeyLine(e.key))
		field, ok := fieldFor(out, key)
		if key == "spec" && ok {
			field = specFor(out, entries, field)
		}
		if !ok {
			d.unknownKey(e.key, out.Type(), path)
			continue
		}
		inner := strings.TrimPrefix(path+"."+key, ".")
		value := resolve(e.value)
		if isEmpty(value, field.Type(), inner) {
			// An empty section leaves each of its keys out, which is no
			// different from leaving the section out.
			section := field.Kind() == reflect.Struct && isMapping(field.Type())
			if !section && !emptyIsHarmless(inner) {
				d.problemf(e.key, "%s is empty; give it a value, or remove the key if you mean its default", inner)
				continue
			}
			if value.Kind == yaml.ScalarNode {
				continue
			}
		}
		d.value(value, field, inner)
	}
	for i := range out.NumField() {
		if field := out.Field(i); field.Type() == reflect.TypeFor[Position]() {
			field.Set(reflect.ValueOf(at))
		}
	}
}

func (d *decoder) unknownKey(key *yaml.Node, t reflect.Type, path string) {
	var known []string
	for field := range t.Fields() {
		if name := Key(field); name != "" {
			known = append(known, name)
		}
	}
	if path == "" {
		path = "the document"
	}
	d.problemf(key, "unknown key %q in %s; %s", key.Value, path, Suggest(key.Value, known))
}

func (d *decoder) mapping(node *yaml.Node, out reflect.Value, path string) {
	out.Set(reflect.MakeMap(out.Type()))
	for _, e := range d.entries(node, 0) {
		inner := path + "." + e.key.Value
		element := reflect.New(out.Type().Elem()).Elem()
		switch {
		case !isNull(resolve(e.value)):
			d.value(e.value, element, inner)
		case element.Kind() != reflect.Struct:
			d.problemf(e.key, "%s is empty; give it a value, or remove the key", inner)
		}
		out.SetMapIndex(reflect.ValueOf(e.key.Value), element)
	}
}

func (d *decoder) list(node *yaml.Node, out reflect.Value, path string) {
	items := node.Content
	ofStrings := out.Type().Elem().Kind() == reflect.String
	switch {
	case node.Kind == yaml.ScalarNode && ofStrings:
		items = []*yaml.Node{node}
	case node.Kind != yaml.SequenceNode:
		d.problemf(node, "%s is %s; write a list, with a dash and a space before each entry", path, describe(node))
		return
	}
	out.Set(reflect.MakeSlice(out.Type(), len(items), len(items)))
	for i, item := range items {
		item = resolve(item)
		if ofStrings && !isNull(item) && isEmpty(item, out.Type().Elem(), path) {
			d.problemf(item, "%s has an empty entry; give it a value, or remove it", path)
			continue
		}
		d.value(item, out.Index(i), path)
	}
}

type entry struct{ key, value *yaml.Node }

// entries lists a mapping's keys once each. Its own win over those that it
// merges with <<, and earlier merges over later ones.
func (d *decoder) entries(node *yaml.Node, depth int) []entry {
	var entries []entry
	var merges []*yaml.Node
	seen := map[string]int{}
	for i := 0; i+1 < len(node.Content) && d.spend(node); i += 2 {
		key, value := resolve(node.Content[i]), node.Content[i+1]
		first, repeated := seen[key.Value]
		switch {
		case key.Kind != yaml.ScalarNode:
			d.problemf(key, "a key is %s; write a plain name, and fill in any {{ template }} first", describe(key))
			continue
		case repeated && (key.Value == "apiVersion" || key.Value == "kind"):
			d.problemf(key, "key %q is also on line %d; put a line of --- between documents", key.Value, first)
			return entries
		case repeated:
			d.problemf(key, "key %q is also on line %d; keep one of them", key.Value, first)
			continue
		case key.Tag != "!!merge":
			entries = append(entries, entry{key, value})
		case resolve(value).Kind == yaml.SequenceNode:
			merges = resolve(value).Content
		default:
			merges = []*yaml.Node{value}
		}
		seen[key.Value] = key.Line
	}
	for _, merge := range merges {
		if !d.spend(merge) {
			break
		}
		if depth == maxMergeDepth {
			d.problemf(merge, "<< merges a mapping into itself, or is nested more than %d deep; write the keys out", maxMergeDepth)
			d.values = maxValues
			break
		}
		if resolve(merge).Kind != yaml.MappingNode {
			d.problemf(merge, "<< is given %s; give it an alias of a mapping", describe(resolve(merge)))
			continue
		}
		for _, e := range d.entries(resolve(merge), depth+1) {
			if _, overridden := seen[e.key.Value]; !overridden {
				seen[e.key.Value] = e.key.Line
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// Key returns the key that fills a struct field, or "" if none does.
func Key(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
	if name == "-" {
		return ""
	}
	return name
}

func fieldFor(out reflect.Value, key string) (reflect.Value, bool) {
	for i := range out.NumField() {
		if key != "" && Key(out.Type().Field(i)) == key {
			return out.Field(i), true
		}
	}
	return reflect.Value{}, false
}

// SpecOf returns the kind for which a field takes the key spec, in a mapping
// that can be a document of several kinds, or "".
func SpecOf(field reflect.StructField) string { return field.Tag.Get("specOf") }

func specFor(out reflect.Value, entries []entry, usual reflect.Value) reflect.Value {
	for field, value := range out.Fields() {
		isKind := func(e entry) bool { return e.key.Value == "kind" && resolve(e.value).Value == SpecOf(field) }
		if SpecOf(field) != "" && slices.ContainsFunc(entries, isKind) {
			return value
		}
	}
	return usual
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func describe(node *yaml.Node) string {
	switch node.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	default:
		return "a single value"
	}
}
