// Package podsecurity knows the labels by which a Namespace sets its Pod Security levels.
package podsecurity

import (
	"slices"
	"strings"
)

// Domain starts the labels' keys.
const Domain = "pod-security.kubernetes.io/"

// levels are in order of strictness.
func levels() []string { return []string{"privileged", "baseline", "restricted"} }

func setsLevel(key string) bool {
	return key == Domain+"enforce" || key == Domain+"audit" || key == Domain+"warn"
}

// LabelFault returns what is wrong with a Pod Security label, in words that
// follow its key. It returns "" for a good one, and for any other label.
func LabelFault(key, value string) string {
	switch {
	case !strings.HasPrefix(key, Domain):
	case !setsLevel(strings.TrimSuffix(key, "-version")):
		return "is none of Pod Security's; they are enforce, audit and warn, each also with -version"
	case setsLevel(key) && !slices.Contains(levels(), value):
		return "needs one of the levels " + strings.Join(levels(), ", ")
	}
	return ""
}

// Stricter reports whether a label sets a level, and one value is a stricter level than another.
func Stricter(key, value, than string) bool {
	return setsLevel(key) && slices.Index(levels(), value) > slices.Index(levels(), than)
}
