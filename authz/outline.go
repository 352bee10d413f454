package authz

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/debug"
	"github.com/google/cel-go/common/operators"
)

// outline is what the policy tools need to know of a check's expression. Where
// the text leaves a doubt, the check counts as reading more.
type outline struct {
	tree ast.Expr
	// canonical is the expression without its layout and its comments.
	canonical string
	// params are those that it reads by name. They have "" if it may read any.
	params set
	// ordered are those of them whose values it tells apart by position.
	ordered                      set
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
		tree: tree, canonical: debug.ToDebugString(tree), params: newSet(params), ordered: orderedParams(tree), readsKind: kindReference.MatchString(text),
		readsTenant: tenantReference.MatchString(text), readsNamespaces: strings.Contains(text, "tenantNamespaces"),
	}
}

func orderedParams(tree ast.Expr) set {
	var names []string
	byPosition := []string{operators.Index, operators.OptIndex, operators.Equals, operators.NotEquals, "join", "first", "last", "slice", "indexOf", "lastIndexOf", "reverse"}
	ast.PostOrderVisit(tree, ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() != ast.CallKind || !slices.Contains(byPosition, e.AsCall().FunctionName()) {
			return
		}
		operands := e.AsCall().Args()
		if e.AsCall().IsMemberFunction() {
			operands = []ast.Expr{e.AsCall().Target()}
		}
		for _, operand := range operands {
			if operand.Kind() == ast.SelectKind && operand.AsSelect().Operand().AsIdent() == "params" {
				names = append(names, operand.AsSelect().FieldName())
			}
		}
	}))
	return newSet(names)
}

// inputs words what the check reads of its tenant, besides the namespaces. A
// change of those shows by itself, and would otherwise show again for each check.
func (o *outline) inputs(params paramValues, t *tenant) string {
	var inputs []string
	for name, value := range params {
		if !o.params.has(name) && !o.params.has("") {
			continue
		}
		if text, isText := value.(string); isText && text != "" {
			inputs = append(inputs, name+"="+quoteIf(text, " ,[]"))
		}
		list, _ := value.([]string)
		if !o.ordered.has(name) {
			list = newSet(list)
		}
		var words []string
		for _, word := range list {
			words = append(words, quoteIf(word, " ,[]"))
		}
		if len(words) > 0 {
			inputs = append(inputs, fmt.Sprintf("%s=%v", name, words))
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
