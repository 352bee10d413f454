package live

import (
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// specWithLostNulls returns the stored spec with the nulls that `kubectl apply`
// was given. To a merge patch a null removes the key, so an `expires:` that a
// template left empty would be stored as no end at all. The decoder has to see
// it, and refuse it. Other merge patches, such as Helm's, leave no such trace.
func specWithLostNulls(o *Object) (spec any, found bool) {
	var applied map[string]any
	text := o.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
	if utiljson.Unmarshal([]byte(text), &applied) != nil {
		return nil, false
	}
	return withNullsOf(applied["spec"], o.Object["spec"]), true
}

// withNullsOf takes and returns decoded JSON. It goes key by key, since others
// may have written the rest of the resource before or after `kubectl apply`.
func withNullsOf(applied, stored any) any {
	switch stored := stored.(type) {
	case map[string]any:
		appliedMembers, _ := applied.(map[string]any)
		restored := maps.Clone(stored)
		for key, appliedMember := range appliedMembers {
			storedMember, isStored := stored[key]
			if isStored {
				restored[key] = withNullsOf(appliedMember, storedMember)
			} else if appliedMember == nil {
				restored[key] = nil
			}
		}
		return restored
	case []any:
		appliedItems, _ := applied.([]any)
		restored := slices.Clone(stored)
		for _, appliedItem := range appliedItems {
			asStored := withoutNulls(appliedItem)
			if reflect.DeepEqual(asStored, appliedItem) {
				continue
			}
			i := slices.IndexFunc(restored, func(item any) bool { return reflect.DeepEqual(item, asStored) })
			if i >= 0 {
				restored[i] = appliedItem
			}
		}
		return restored
	}
	return stored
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
