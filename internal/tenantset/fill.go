package tenantset

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/internal/workload"
)

const (
	nameRef      = "${name}"
	namespaceRef = "${namespace}"
)

// Source is a value, or the name of an object.
type Source struct{ Namespace, Name string }

// String returns NAMESPACE/NAME, or the name alone.
func (s Source) String() string { return strings.TrimPrefix(s.Namespace+"/"+s.Name, "/") }

// ParseSource is the inverse of String.
func ParseSource(text string) Source {
	namespace, name, namespaced := strings.Cut(text, "/")
	if !namespaced {
		return Source{Name: text}
	}
	return Source{namespace, name}
}

// ByObjects reports whether the set reads objects, and not values.
func ByObjects(set *v1.TenantSet) bool { return set.Spec.ForEach.Kind != "" }

// Made are the documents that a set makes.
type Made struct {
	Tenants  []authz.Tenant
	Clusters []v1.WorkloadCluster
}

// Values returns the documents for the values of a set that has passed Check.
func Values(set *v1.TenantSet) (all Made) {
	for _, value := range set.Spec.ForEach.Values {
		made, _ := Fill(set, Source{Name: value}) // Check has tried each value
		all.Tenants, all.Clusters = append(all.Tenants, made.Tenants...), append(all.Clusters, made.Clusters...)
	}
	return all
}

// Fill returns the documents for one value or object, of a set that has passed Check.
func Fill(set *v1.TenantSet, source Source) (Made, document.Problems) {
	var problems document.Problems
	if len(validation.IsDNS1123Subdomain(source.Name)) > 0 {
		problems.Addf(set.Spec.ForEach.Position, "%q cannot be part of a tenant's name; use lower-case letters, digits, dots and hyphens", source.Name)
		return Made{}, problems
	}
	filler := strings.NewReplacer(nameRef, source.Name, namespaceRef, source.Namespace)
	var made Made
	for _, template := range set.Spec.Templates {
		origin := authz.Origin{UID: set.Origin.UID, Set: set.Metadata.Name}
		switch {
		case source.Namespace != "":
			checkChosenName(&template, &problems)
			origin.ChosenParams = chosenParams(template.Spec.Params)
		case mentions(template, namespaceRef):
			problems.Addf(template.Position, "%s has no namespace for %s; take that out of the template", source, namespaceRef)
		}
		filled := mapText(template, filler.Replace)
		if template.Kind == workload.Kind {
			made.Clusters = append(made.Clusters, v1.WorkloadCluster{Position: template.Position, Origin: origin, Metadata: filled.Metadata, Spec: filled.ClusterSpec})
		} else {
			made.Tenants = append(made.Tenants, authz.Tenant{Position: template.Position, Origin: origin, Metadata: filled.Metadata, Spec: filled.Spec})
		}
	}
	if len(problems) > 0 {
		return Made{}, problems
	}
	return made, nil
}

func chosenParams(params map[string]authz.Param) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(params)) {
		if slices.ContainsFunc(params[name], isChosen) {
			names = append(names, name)
		}
	}
	return names
}

func mentions[T any](value T, reference string) (found bool) {
	mapText(value, func(text string) string {
		found = found || strings.Contains(text, reference)
		return text
	})
	return found
}

// mapText returns a copy of a document's part in which every text has been changed.
func mapText[T any](value T, change func(string) string) T {
	changeText(reflect.ValueOf(&value).Elem(), change)
	return value
}

// changeText replaces what v refers to by copies, so that the original is left alone.
func changeText(v reflect.Value, change func(string) string) {
	changed := func(element reflect.Value) reflect.Value {
		copied := reflect.New(element.Type()).Elem()
		copied.Set(element)
		changeText(copied, change)
		return copied
	}
	switch t := v.Type(); {
	case v.IsZero(), t == reflect.TypeFor[time.Time](), t == reflect.TypeFor[document.Position]():
	case t == reflect.TypeFor[json.RawMessage]():
		v.SetBytes([]byte(change(string(v.Bytes())))) // a name holds nothing that JSON would escape
	case t.Kind() == reflect.String:
		v.SetString(change(v.String()))
	case t.Kind() == reflect.Pointer:
		v.Set(changed(v.Elem()).Addr())
	case t.Kind() == reflect.Struct:
		for i := range v.NumField() {
			changeText(v.Field(i), change)
		}
	case t.Kind() == reflect.Slice:
		copied := reflect.MakeSlice(t, 0, v.Len())
		for _, element := range v.Seq2() {
			copied = reflect.Append(copied, changed(element))
		}
		v.Set(copied)
	case t.Kind() == reflect.Map:
		copied := reflect.MakeMap(t)
		for key, element := range v.Seq2() {
			copied.SetMapIndex(key, changed(element))
		}
		v.Set(copied)
	}
}
