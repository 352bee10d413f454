package authz

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/internal/document"
)

// takenNames says where each document's name was first used.
type takenNames map[kindAndName]Position

type kindAndName struct{ kind, name string }

// take reports whether the name is valid and its first use for that kind.
func (names takenNames) take(kind, name string, at Position, problems *document.Problems) bool {
	if !checkName(kind, name, at, problems) {
		return false
	}
	first, taken := names[kindAndName{kind, name}]
	if taken {
		addNameTaken(kind, name, at, first, problems)
		return false
	}
	names[kindAndName{kind, name}] = at
	return true
}

func addNameTaken(kind, name string, at, first Position, problems *document.Problems) {
	problems.Addf(at, "%s %q is already defined (%s); give this one another name", kind, name, first)
}

// checkName reports whether the name is valid. Names become parts of upstream
// users and groups, so they hold no colon.
func checkName(kind, name string, at Position, problems *document.Problems) bool {
	switch {
	case name == "":
		problems.Addf(at, "the %s has no name; give it metadata.name", kind)
	case len(name) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0:
		problems.Addf(at.At("metadata"), "%q cannot name a %s; use at most 63 lower-case letters, digits, dots and hyphens", name, kind)
	default:
		return true
	}
	return false
}

func isResourceName(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }

// Each of the functions below returns what is wrong with a text, in words that
// follow the text itself, or "".

func nameFault(name string) string {
	breaksSelector := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`*,=!\`, r) }
	if name == "" || len(content.IsPathSegmentName(name)) > 0 || strings.ContainsFunc(name, breaksSelector) {
		return "is not an object's name; write it in full, without spaces or wildcards"
	}
	return ""
}

func namespaceFault(name string) string {
	if len(validation.IsDNS1123Label(name)) > 0 {
		return `is not a namespace's name; use lower-case letters, digits and hyphens, or "*" alone for all`
	}
	return ""
}

func labelFault(value string) string {
	if value == "" || len(validation.IsValidLabelValue(value)) > 0 {
		return "is not a label's value; use at most 63 letters, digits, hyphens, dots and underscores"
	}
	return ""
}
