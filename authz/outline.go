package authz

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/debug"
)

// outline is what the policy tools need to know of a check's expression. Where
// the text leaves a doubt, the check counts as reading more.
type outline struct {
	tree ast.Expr
	// canonical is the expression without its layout and its comments.
	canonical string
	// params are those that it reads by name. They have "" if it may read any.
	params                       set
	readsTenant, readsNamespaces bool
	// readsKind says that it looks at which resource or version it is given.
	readsKind bool
}

var (
	paramReference = regexp.MustCompile(`\bparams\b(?:\s*\.\??\s*(\w+))?`)
	kindReference  = regexp.MustCompile(`\b(object\.(kind|apiVersion)|request\.(resource|subresource|apiGroup|apiVersion))\b`)
	// A bare "tenant" is also a word in many a label's key.
	tenantReference = regexp.MustCompile(`\.\??\s*tenant\b|\[\??\s*['"]tenant['"]`)
)

func newOutline(tree ast.Expr, text string) *outline {
	var params []string
	for _, match := range paramReference.FindAllStringSubmatch(text, -1) {
		params = append(params, match[1])
	}
	return &outline{
		tree: tree, canonical: debug.ToDebugString(tree), params: newSet(params), readsKind: kindReference.MatchString(text),
		readsTenant: tenantReference.MatchString(text), readsNamespaces: strings.Contains(text, "tenantNamespaces"),
	}
}

// inputs words what the check reads of its tenant, besides the namespaces. A
// change of those shows by itself, and would otherwise show again for each check.
func (o *outline) inputs(params paramValues, t *tenant) string {
	var inputs []string
	for name, value := range params {
		if !o.params.has(name) && !o.params.has("") {
			continue
		}
		list, isList := value.([]string)
		if isList {
			value = []string(newSet(list))
		}
		isEmpty := value == "" || (isList && len(list) == 0)
		if !isEmpty {
			inputs = append(inputs, fmt.Sprintf("%s=%v", name, value))
		}
	}
	slices.Sort(inputs)
	if o.readsTenant {
		inputs = append(inputs, "the tenant "+t.name)
	}
	if len(inputs) == 0 {
		return ""
	}
	return " with " + strings.Join(inputs, ", ")
}
