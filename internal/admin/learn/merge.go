package learn

import (
	"cmp"
	"fmt"
	"slices"
)

// merge makes the rules fewer without giving more: it joins those that differ
// only in their names, then in their namespaces, and then in their resources.
func merge(rules []rule) []rule {
	rules = mergeBy(rules, func(r *rule) *[]string { return &r.names })
	rules = mergeBy(rules, func(r *rule) *[]string { return &r.namespaces })
	rules = mergeBy(rules, func(r *rule) *[]string { return &r.resources })
	slices.SortFunc(rules, func(a, b rule) int {
		return cmp.Or(
			cmp.Compare(a.group, b.group), slices.Compare(a.resources, b.resources),
			slices.Compare(a.namespaces, b.namespaces), cmp.Compare(a.key(), b.key()),
		)
	})
	return rules
}

func mergeBy(rules []rule, field func(*rule) *[]string) []rule {
	var merged []rule
	index := map[string]int{}
	for _, r := range rules {
		// An absent list and "*" mean more than their entries, and join no other.
		values := *field(&r)
		rest := r
		if len(values) > 0 && values[0] != everywhere {
			*field(&rest) = []string{""}
		}
		i, found := index[rest.key()]
		if !found {
			index[rest.key()] = len(merged)
			*field(&r), r.notes = slices.Clone(values), slices.Clone(r.notes)
			merged = append(merged, r)
			continue
		}
		*field(&merged[i]) = append(*field(&merged[i]), values...)
		merged[i].notes = append(merged[i].notes, r.notes...)
	}
	for i := range merged {
		r := &merged[i]
		*field(r), r.notes = sortedSet(*field(r)), sortedSet(r.notes)
	}
	return merged
}

// key has the dangers too, so that no harmless resource shares a marked rule,
// and whether the scope is a guess, so that such a rule can be removed whole.
func (r *rule) key() string {
	return fmt.Sprintf("%q %q %q %q %q %s %t %t %q %t",
		r.group, r.resources, r.namespaces, r.names, r.verbs, formatLabels(r.labels), r.stampLabels, r.clusterScoped, r.dangers, slices.Contains(r.notes, noteScope))
}
