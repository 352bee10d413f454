package authz

import "slices"

// set is a sorted list without repeats.
type set []string

func newSet(values []string) set {
	values = slices.Clone(values)
	slices.Sort(values)
	return slices.Compact(values)
}

func (s set) has(value string) bool {
	_, found := slices.BinarySearch(s, value)
	return found
}

func (s set) minus(other set) set { return slices.DeleteFunc(slices.Clone(s), other.has) }

func (s set) within(other set) bool {
	return !slices.ContainsFunc(s, func(value string) bool { return !other.has(value) })
}
