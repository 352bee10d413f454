package authz

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
)

// An Event has neither the name nor the labels of the object that it is about,
// so a rule's eventsAbout selects by these fields. They never change.
const (
	subjectKindField = "involvedObject.kind"
	subjectNameField = "involvedObject.name"
)

var kindPattern = regexp.MustCompile(`^[A-Z][A-Za-z0-9]*$`)

func subjectFault(subject string) string {
	kind, name, _ := strings.Cut(subject, "/")
	if !kindPattern.MatchString(kind) || nameFault(name) != "" {
		return "is not an object; write Kind/name, such as Cluster/alpha"
	}
	return ""
}

// eventSubjects compiles a rule's eventsAbout.
func (c *compiler) eventSubjects(written Rule, uses paramUses) []template {
	if written.EventsAbout == nil {
		return nil
	}
	at := written.Position.At("eventsAbout")
	onEvents := slices.Equal(written.APIGroups, []string{""}) && slices.Equal(written.Resources, []string{"events"})
	onlyLists := newSet(written.Verbs).within(set{"list", "watch"})
	switch {
	case len(written.EventsAbout) == 0:
		c.problems.Addf(at, "eventsAbout cannot be empty; give it values, or remove it")
	case !onEvents || !onlyLists:
		c.problems.Addf(at, `eventsAbout needs apiGroups: [""], resources: [events], and no verbs but list and watch`)
	case written.Names != nil || written.Labels != nil:
		c.problems.Addf(at, "a rule with eventsAbout has no names or labels; make two rules")
	}
	var subjects []template
	for _, subject := range written.EventsAbout {
		subjects = append(subjects, c.template(at, subject, uses, subjectFault))
	}
	return subjects
}

// slicesBySubject is slicesIn for cells that may be named Kind/name, which no
// object can be. Each such subject gets a slice, and the other slices leave it out.
func slicesBySubject(parts map[cell][]part, namespace string, cells set, except []fields.Selector) ([]Slice, error) {
	rest := slices.Concat(parts[cell{namespace, ""}], parts[cell{}])
	restHasAll := slices.ContainsFunc(rest, func(p part) bool { return len(p.labels) == 0 })

	var out []Slice
	var names set
	subjects := map[string][]string{} // names by kind
	for _, text := range cells {
		kind, name, isSubject := strings.Cut(text, "/")
		if !isSubject {
			names = append(names, text)
			continue
		}
		own := slices.Concat(parts[cell{namespace, text}], parts[cell{"", text}])
		if len(own) == 0 || restHasAll {
			continue
		}
		subjects[kind] = append(subjects[kind], name)
		terms := append(slices.Clip(except), fields.OneTermEqualSelector(subjectKindField, kind), fields.OneTermEqualSelector(subjectNameField, name))
		out = append(out, Slice{Option: *own[0].option, Namespace: namespace, Fields: fields.AndSelectors(terms...).String()})
	}

	for _, terms := range otherSubjects(subjects, except) {
		more, err := slicesIn(parts, namespace, names, terms)
		if err != nil {
			return nil, err
		}
		out = append(out, more...)
	}
	return out, nil
}

// otherSubjects returns disjoint selectors for whatever is about none of the
// subjects: one for the other kinds, and one for each kind's other names.
func otherSubjects(subjects map[string][]string, except []fields.Selector) [][]fields.Selector {
	kinds := slices.Sorted(maps.Keys(subjects))
	others := [][]fields.Selector{appendExcept(slices.Clip(except), subjectKindField, kinds)}
	for _, kind := range kinds {
		ofKind := append(slices.Clip(except), fields.OneTermEqualSelector(subjectKindField, kind))
		others = append(others, appendExcept(ofKind, subjectNameField, subjects[kind]))
	}
	return others
}
