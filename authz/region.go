package authz

import (
	"maps"
	"slices"
	"strings"
)

// region is a selector that can also rule values out. Kubernetes selectors have
// no "or", so what two selectors match together is fetched as disjoint regions.
type region struct {
	in selector
	// notIn has only keys that in lacks. An object without the key passes.
	notIn map[string]set
}

// without returns disjoint regions for what r matches and s does not.
func (r region) without(s selector) []region {
	var outside []region
	rest := r
	for _, key := range slices.Sorted(maps.Keys(s)) {
		others, exists := rest.excluding(key, s[key])
		if exists {
			outside = append(outside, others)
		}
		rest, exists = rest.requiring(key, s[key])
		if !exists {
			return []region{r} // they have nothing in common
		}
	}
	return outside
}

// excluding returns the part of r in which the label has none of the values,
// and whether any object could be there.
func (r region) excluding(key string, values set) (region, bool) {
	next := r.clone()
	if r.in[key] == nil {
		next.notIn[key] = newSet(slices.Concat(r.notIn[key], values))
		return next, true
	}
	next.in[key] = r.in[key].minus(values)
	return next, len(next.in[key]) > 0
}

// requiring returns the part of r in which the label has one of the values,
// and whether any object could be there.
func (r region) requiring(key string, values set) (region, bool) {
	next := r.clone()
	next.in[key] = values.minus(r.notIn[key])
	if r.in[key] != nil {
		next.in[key] = values.minus(values.minus(r.in[key]))
	}
	delete(next.notIn, key)
	return next, len(next.in[key]) > 0
}

func (r region) clone() region {
	next := region{in: selector{}, notIn: map[string]set{}}
	maps.Copy(next.in, r.in)
	maps.Copy(next.notIn, r.notIn)
	return next
}

func (r region) String() string {
	var terms []string
	if len(r.in) > 0 {
		terms = append(terms, r.in.String())
	}
	for _, key := range slices.Sorted(maps.Keys(r.notIn)) {
		terms = append(terms, key+" notin ("+strings.Join(r.notIn[key], ",")+")")
	}
	return strings.Join(terms, ",")
}
