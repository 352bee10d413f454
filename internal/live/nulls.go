package live

import (
	"encoding/json"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// specWithLostNulls returns the spec that was given to `kubectl apply`, if that
// differs from the stored one by its nulls alone. To a merge patch a null
// removes the key, so an `expires:` that a template left empty would be stored
// as no end at all. The decoder has to see it, and refuse it.
func specWithLostNulls(o *Object) (json.RawMessage, bool) {
	var applied struct {
		Spec json.RawMessage `json:"spec"`
	}
	var spec any
	text := o.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
	if utiljson.Unmarshal([]byte(text), &applied) != nil || utiljson.Unmarshal(applied.Spec, &spec) != nil {
		return nil, false
	}
	return applied.Spec, reflect.DeepEqual(withoutNulls(spec), withoutNulls(o.Object["spec"]))
}

// withoutNulls takes and returns decoded JSON.
func withoutNulls(value any) any {
	switch value := value.(type) {
	case map[string]any:
		kept := map[string]any{}
		for key, member := range value {
			if member != nil {
				kept[key] = withoutNulls(member)
			}
		}
		return kept
	case []any:
		kept := make([]any, len(value))
		for i, item := range value {
			kept[i] = withoutNulls(item)
		}
		return kept
	}
	return value
}
