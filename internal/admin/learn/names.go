package learn

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/authz"
)

// verbOrder has the verbs that a request can have, as a rule lists them.
var verbOrder = []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}

func isVerb(verb string) bool { return slices.Contains(verbOrder, verb) }

// maxName is twice what most kinds allow.
const maxName = 512

// isLiteralName reports whether a rule would take the text as that one name,
// or the text is empty.
func isLiteralName(name string) bool {
	special := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`*,=!\`, r) }
	if len(name) > maxName || !utf8.ValidString(name) || strings.Contains(name, "${") || strings.ContainsFunc(name, special) {
		return false
	}
	return len(content.IsPathSegmentName(name)) == 0
}

// isLiteralTarget is the same for a request's group, resource and namespace.
func isLiteralTarget(req authz.Request) bool {
	for _, label := range []string{req.Resource, req.Subresource, req.Namespace} {
		if label != "" && len(validation.IsDNS1123Label(label)) > 0 {
			return false
		}
	}
	if req.APIGroup == "v1" || req.APIGroup == "core" {
		return false
	}
	return req.APIGroup == "" || len(validation.IsDNS1123Subdomain(req.APIGroup)) == 0
}

// randomLetters are those of generateName and of a Pod template's hash. They
// have no vowels, so that they spell no words.
const randomLetters = `[bcdfghjklmnpqrstvwxz2456789]`

var (
	randomEnding = regexp.MustCompile(randomLetters + `{5}$`)
	randomPart   = regexp.MustCompile(`^(` + randomLetters + `{5}|` + randomLetters + `{8,10}|[0-9a-f]{8,})$`)
	timestamp    = regexp.MustCompile(`^[0-9]{8,}$`)
)

// looksGenerated reports whether a name has a part that will differ next time:
// a random suffix, a hash, a UUID or a timestamp. A part that has only letters
// might be a word such as "https", so it counts only if the name is likely to
// be generated anyway.
func looksGenerated(name string, likely bool) bool {
	if likely && randomEnding.MatchString(name) {
		return true
	}
	parts := strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '.' || r == ':' })
	return slices.ContainsFunc(parts, func(part string) bool {
		hasDigit := strings.ContainsAny(part, "0123456789")
		hasLetter := strings.Trim(part, "0123456789") != ""
		return timestamp.MatchString(part) || (hasDigit && hasLetter && randomPart.MatchString(part))
	})
}
