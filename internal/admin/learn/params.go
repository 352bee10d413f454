package learn

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"gatehouse.dev/gatehouse/authz"
)

type param struct{ name, value string }

// params has the longest value first.
type params []param

var paramName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func parseParams(written []string) (params, error) {
	var all params
	for _, text := range written {
		name, value, _ := strings.Cut(text, "=")
		switch {
		case value == "":
			return nil, fmt.Errorf("--param %q has no value; write NAME=VALUE, such as cluster=member-1", text)
		case !paramName.MatchString(name):
			return nil, fmt.Errorf("--param: %q cannot name a param; use letters, digits and _", name)
		case !isLiteralName(value):
			return nil, fmt.Errorf("--param: %q cannot be part of a name; give one value, without spaces or wildcards", value)
		case slices.ContainsFunc(all, func(p param) bool { return p.name == name }):
			return nil, fmt.Errorf("--param %s is given twice; give it the one value that this user had", name)
		case slices.ContainsFunc(all, func(p param) bool { return p.value == value }):
			return nil, fmt.Errorf("two params have the value %q, so the log cannot tell them apart; give one", value)
		}
		all = append(all, param{name, value})
	}
	slices.SortStableFunc(all, func(a, b param) int { return cmp.Compare(len(b.value), len(a.value)) })
	return all, nil
}

// replace puts with(param) wherever a value stands as whole words, so that
// member-1 is found in es-member-1 but not in member-10.
func (all params) replace(text string, with func(param) string) string {
	var out strings.Builder
	for i := 0; i < len(text); {
		found := slices.IndexFunc(all, func(p param) bool {
			return strings.HasPrefix(text[i:], p.value) && !isWordByte(text, i-1) && !isWordByte(text, i+len(p.value))
		})
		if found < 0 {
			out.WriteByte(text[i])
			i++
			continue
		}
		out.WriteString(with(all[found]))
		i += len(all[found].value)
	}
	return out.String()
}

func isWordByte(text string, i int) bool {
	if i < 0 || i >= len(text) {
		return false
	}
	c := text[i]
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c >= 0x80
}

func (p param) reference() string { return "${" + p.name + "}" }

// fill undoes a replacement by references.
func (all params) fill(template string) string {
	for _, p := range all {
		template = strings.ReplaceAll(template, p.reference(), p.value)
	}
	return template
}

func hasParam(template string) bool { return strings.Contains(template, "${") }

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// defaultName makes a profile's name from the end of a user's, without the
// params' values, since the profile is for all of them.
func defaultName(user string, all params) string {
	const suffix = "learned"
	user = all.replace(user, func(param) string { return "" })
	user = strings.TrimRight(user, ":")
	user, _, _ = strings.Cut(user[strings.LastIndex(user, ":")+1:], "@")
	name := notInName.ReplaceAllString(strings.ToLower(user), "-")
	name = name[:min(len(name), validation.DNS1123LabelMaxLength-len(suffix)-1)]
	return strings.TrimPrefix(strings.Trim(name, "-")+"-"+suffix, "-")
}

func checkName(name string) error {
	if len(name) > validation.DNS1123LabelMaxLength || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("--name %q cannot name a profile; use at most 63 lower-case letters, digits, dots and hyphens", name)
	}
	if slices.ContainsFunc(authz.Builtins(), func(b authz.Builtin) bool { return b.Kind == "Profile" && b.Name == name }) {
		return fmt.Errorf("--name %q is the name of a built-in profile; choose another", name)
	}
	return nil
}
