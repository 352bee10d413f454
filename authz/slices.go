package authz

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// MaxSlices is the most slices that one list or watch may have.
const MaxSlices = 1000

// Slice is a part of a collection that the apiserver can filter by itself.
type Slice struct {
	// Option is what the slice is fetched as.
	Option `json:"-"`
	// Owners, for a deletecollection, are the options to try on each object.
	// Labels may unite those of several.
	Owners []Option `json:"-"`
	// Namespace is empty for a cluster-scoped resource, or for all namespaces.
	Namespace string `json:"namespace,omitempty"`
	// Labels and Fields are selectors, empty for everything.
	Labels string `json:"labelSelector,omitempty"`
	Fields string `json:"fieldSelector,omitempty"`
	// Name is the one name that Fields asks for, if it does.
	Name string `json:"-"`
	// Movable says that a change of labels can take an object from this slice to
	// another. Their watches then report it as deleted and as added, in either order.
	Movable bool `json:"-"`
}

// cell is a namespace and a name, where "" stands for all the others.
type cell struct{ namespace, name string }

// part is what one option gives within a cell.
type part struct {
	option *Option
	labels selector
	// byName marks labels that only stand for Namespaces' names, and so never change.
	byName bool
}

var errTooManySlices = fmt.Errorf("it spans more than %d slices (namespaces, names and labels); ask for one namespace at a time", MaxSlices)

// narrow turns the options for a collection into disjoint slices. Every
// namespace and name that a rule spells out gets a slice of its own, holding
// all that is granted there, and the wider slices leave it out.
func (p *Policy) narrow(options []Option, req *Request) Decision {
	// In a state namespace only the tenants that may reach it count.
	parts, stateParts := map[cell][]part{}, map[cell][]part{}
	hidesState := false
	for i := range options {
		o := &options[i]
		o.addParts(parts, req)
		t := o.Grant.tenant
		if t.reachesState() {
			o.addParts(stateParts, req)
		} else if p.leavesOutState(t, req) && o.rule.everywhere(t) {
			hidesState = true
		}
	}
	names := map[string][]string{}
	for c := range parts {
		names[c.namespace] = append(names[c.namespace], c.name)
	}
	if hidesState {
		for _, state := range p.stateNamespaces {
			names[state] = append(names[state], "")
		}
	}
	for namespace := range names {
		names[namespace] = append(names[namespace], names[""]...)
	}
	var spelledOut []string
	if acrossNamespaces(req) {
		spelledOut = slices.Collect(maps.Keys(names))
	}

	out := make([]Slice, 0, min(len(names), MaxSlices))
	// This is the order of the apiserver's storage keys, and so of its lists.
	byKey := func(a, b string) int { return cmp.Compare(a+"/", b+"/") }
	for _, namespace := range slices.SortedFunc(maps.Keys(names), byKey) {
		var except []fields.Selector
		if namespace == "" {
			except = appendExcept(nil, "metadata.namespace", newSet(spelledOut))
		}
		given := parts
		if hidesState && p.stateNamespaces.has(namespace) {
			given = stateParts
		}
		more, err := slicesBySubject(given, namespace, newSet(names[namespace]), except)
		if err != nil {
			return Decision{Reason: err.Error()}
		}
		out = append(out, more...)
		if len(out) > MaxSlices {
			return Decision{Reason: errTooManySlices.Error()}
		}
	}
	if req.Verb == "deletecollection" {
		for i := range out {
			out[i].Owners = options
		}
	}
	return Decision{Verdict: Allow, Slices: out}
}

func (o *Option) addParts(parts map[cell][]part, req *Request) {
	namespaces := set{req.Namespace}
	if !o.rule.reaches(o.Grant.tenant, req) {
		namespaces = o.rule.listed(o.Grant.tenant)
	}
	names, labels := o.rule.names, o.rule.labels
	switch {
	case len(o.rule.subjects) > 0:
		names = o.rule.subjects
	case names == nil || req.Name != "":
		names = set{""} // the caller's own field selector holds the name
	case isNamespaces(req.APIGroup, req.Resource) && labels[corev1.LabelMetadataName] == nil:
		// Every Namespace has its name as a label, so they all fit one slice.
		labels = selector{corev1.LabelMetadataName: names}
		maps.Copy(labels, o.rule.labels)
		names = set{""}
	}
	byName := isNamespaces(req.APIGroup, req.Resource) && len(labels) == 1 && labels[corev1.LabelMetadataName] != nil
	for _, namespace := range namespaces {
		for _, name := range names {
			c := cell{namespace, name}
			parts[c] = append(parts[c], part{o, labels, byName})
		}
	}
}

// slicesIn returns one namespace's slices: those of each name that is granted
// more than the rest, and those of the rest.
func slicesIn(parts map[cell][]part, namespace string, names set, except []fields.Selector) ([]Slice, error) {
	rest := unite(slices.Concat(parts[cell{namespace, ""}], parts[cell{}]))
	beyondRest := func(own part) bool {
		return !slices.ContainsFunc(rest, func(wider part) bool { return own.labels.within(wider.labels) })
	}
	var out []Slice
	var named []string
	for _, name := range names {
		own := slices.Concat(parts[cell{namespace, name}], parts[cell{"", name}])
		if name == "" || !slices.ContainsFunc(own, beyondRest) {
			continue
		}
		named = append(named, name)
		terms := append(slices.Clip(except), fields.OneTermEqualSelector("metadata.name", name))
		more, err := disjointSlices(unite(append(own, rest...)), namespace, terms)
		if err != nil {
			return nil, err
		}
		for i := range more {
			more[i].Name = name
		}
		out = append(out, more...)
	}
	more, err := disjointSlices(rest, namespace, appendExcept(slices.Clip(except), "metadata.name", named))
	return append(out, more...), err
}

// unite merges the parts that one selector can match, the widest first.
func unite(parts []part) []part {
	rank := func(p part) int {
		if p.byName {
			return 1
		}
		return 2 * len(p.labels)
	}
	slices.SortStableFunc(parts, func(a, b part) int { return rank(a) - rank(b) })
	var united []part
	for _, next := range parts {
		merged := false
		for i := 0; i < len(united) && !merged; i++ {
			var labels selector
			labels, merged = united[i].labels.union(next.labels)
			if merged {
				united[i].labels = labels
			}
		}
		if !merged {
			united = append(united, next)
		}
	}
	return united
}

// disjointSlices gives each part the objects that no earlier part has.
func disjointSlices(parts []part, namespace string, terms []fields.Selector) ([]Slice, error) {
	var out []Slice
	fixed := 0 // how many slices, at the start, no object can enter or leave
	for i, p := range parts {
		regions := []region{{in: p.labels}}
		for _, earlier := range parts[:i] {
			var left []region
			for _, r := range regions {
				left = append(left, r.without(earlier.labels)...)
			}
			regions = left
			if len(out)+len(regions) > MaxSlices {
				return nil, errTooManySlices
			}
		}
		for _, r := range regions {
			out = append(out, Slice{Option: *p.option, Namespace: namespace, Labels: r.String(), Fields: fields.AndSelectors(terms...).String()})
		}
		if p.byName {
			fixed = len(out)
		}
	}
	byLabels := out[fixed:]
	for i := range byLabels {
		byLabels[i].Movable = len(byLabels) > 1
	}
	return out, nil
}

func appendExcept(terms []fields.Selector, field string, values []string) []fields.Selector {
	for _, value := range values {
		if value != "" {
			terms = append(terms, fields.OneTermNotEqualSelector(field, value))
		}
	}
	return terms
}
