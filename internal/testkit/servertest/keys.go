package servertest

import (
	"reflect"
	"slices"
	"strings"
	"time"

	v1 "gatehouse.dev/gatehouse/api/v1"
	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/config"
	"gatehouse.dev/gatehouse/internal/document"
)

// Keys lists every configuration key that takes a value, as KIND.KEY.KEY,
// without the spec that most of them start with.
func Keys() []string {
	var keys []string
	for _, kind := range []reflect.Type{
		reflect.TypeFor[config.Gateway](), reflect.TypeFor[authz.Tenant](), reflect.TypeFor[authz.Profile](), reflect.TypeFor[authz.Guard](),
		reflect.TypeFor[v1.TenantSet](), reflect.TypeFor[v1.WorkloadCluster](),
	} {
		keys = appendKeys(keys, kind.Name(), kind)
	}
	slices.Sort(keys)
	return keys
}

func appendKeys(keys []string, path string, t reflect.Type) []string {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t == reflect.TypeFor[time.Time]() {
		return append(keys, strings.Replace(path, ".spec.", ".", 1))
	}
	for field := range t.Fields() {
		// A template's spec has a Tenant's keys.
		if key := document.Key(field); key != "" && (t != reflect.TypeFor[v1.Template]() || key != "spec") {
			keys = appendKeys(keys, path+"."+key, field.Type)
		}
	}
	return keys
}
