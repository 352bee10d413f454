package document

import (
	"encoding/json"
	"reflect"
	"time"
)

// Encode returns, as JSON, the keys that Decode would turn into value. It
// leaves out those that are not set.
func Encode[T any](value T) (json.RawMessage, error) { return encode(reflect.ValueOf(value)) }

func encode(v reflect.Value) (text json.RawMessage, err error) {
	members := map[string]json.RawMessage{}
	switch t := v.Type(); {
	case t == reflect.TypeFor[time.Duration]():
		return json.Marshal(time.Duration(v.Int()).String())
	case t.Kind() == reflect.Pointer:
		return encode(v.Elem())
	case t.Kind() == reflect.Slice && isMapping(t.Elem()):
		items := make([]json.RawMessage, v.Len())
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = encode(v.Index(i))
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(items)
	case t.Kind() != reflect.Struct || !isMapping(t):
		return json.Marshal(v.Interface())
	}
	for field, value := range v.Fields() {
		key := Key(field)
		if SpecOf(field) != "" {
			key = "spec"
		}
		if key != "" && !value.IsZero() {
			members[key], err = encode(value)
		}
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(members)
}
