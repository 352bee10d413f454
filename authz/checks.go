package authz

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/checker"
	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/ext"

	"gatehouse.dev/gatehouse/internal/document"
)

const (
	// maxCost stops one evaluation. It is the apiserver's limit for one
	// expression, about a tenth of a second.
	maxCost = 1_000_000
	// assumedSize is the length given to every list, map and string when the
	// cost is estimated at load. It lets three nested loops pass, and not four.
	assumedSize = 32
)

// check is a compiled Check.
type check struct {
	Check
	program func() (cel.Program, error)
	// outline is for the policy tools, and is worked out when they first need it.
	outline func() *outline
}

// checks are a rule's checks with one tenant's params.
type checks struct {
	list   []check
	params paramValues
}

// paramValues holds strings and lists of strings, in the form that CEL takes.
type paramValues map[string]any

// checkCompiler compiles checks on writes, or on the values of params.
type checkCompiler struct {
	env      *cel.Env
	problems *document.Problems
	// late leaves most of the work until a check first runs, and reports no
	// problems. It is for the built-in checks, most of which never run.
	late bool
}

func newCheckCompiler(problems *document.Problems, variables ...string) checkCompiler {
	options := []cel.EnvOption{
		cel.OptionalTypes(), cel.CrossTypeNumericComparisons(true), cel.DefaultUTCTimeZone(true),
		ext.Strings(), ext.Lists(), ext.Sets(), ext.Bindings(), ext.TwoVarComprehensions(), ext.Encoders(),
		cel.Lib(findObjectsLibrary{}),
		cel.Variable("params", cel.MapType(cel.StringType, cel.DynType)),
	}
	for _, name := range variables {
		options = append(options, cel.Variable(name, cel.DynType))
	}
	env, err := cel.NewEnv(options...)
	mustBeValid(err)
	return checkCompiler{env: env, problems: problems}
}

// compile also notes in uses how the expressions refer to params.
func (c checkCompiler) compile(written []Check, uses paramUses) []check {
	var compiled []check
	for _, w := range written {
		program := sync.OnceValues(func() (cel.Program, error) { return c.program(w.Expression) })
		if !c.late {
			if _, err := program(); err != nil {
				c.problems.Addf(w.Position.At("expression"), "%v", err)
				continue
			}
		}
		if strings.Contains(w.Expression, "params") {
			uses.noteExpression(ast.NavigateAST(c.parse(w.Expression).NativeRep()))
		}
		if w.Message == "" {
			w.Message = "this must hold: " + strings.Join(strings.Fields(w.Expression), " ")
		}
		compiled = append(compiled, check{w, program, sync.OnceValue(func() *outline {
			return newOutline(c.parse(w.Expression).NativeRep().Expr(), w.Expression)
		})})
	}
	return compiled
}

// parse is for an expression that is known to compile.
func (c checkCompiler) parse(expression string) *cel.Ast {
	tree, issues := c.env.Parse(expression)
	mustBeValid(issues.Err())
	return tree
}

func (c checkCompiler) program(expression string) (cel.Program, error) {
	tree, issues := c.env.Compile(expression)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("the expression is not valid CEL: %s (its line %d, column %d)", first.Message, first.Location.Line(), first.Location.Column()+1)
	}
	if result := tree.OutputType(); !result.IsExactType(cel.BoolType) && !result.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("the expression gives %s; make it a condition that is true or false", result)
	}
	if cost, err := c.env.EstimateCost(tree, assumedSizes{}); err != nil || cost.Max > maxCost {
		return nil, fmt.Errorf("the expression could cost more than %d steps; nest fewer loops, or split it into several checks", maxCost)
	}
	program, err := c.env.Program(tree, cel.CostLimit(maxCost), cel.InterruptCheckFrequency(100), cel.EvalOptions(cel.OptOptimize))
	if err != nil {
		return nil, fmt.Errorf("the expression cannot be run: %w", err)
	}
	return program, nil
}

type assumedSizes struct{}

func (assumedSizes) EstimateSize(checker.AstNode) *checker.SizeEstimate {
	return &checker.SizeEstimate{Max: assumedSize}
}

func (assumedSizes) EstimateCallCost(string, string, *checker.AstNode, []checker.AstNode) *checker.CallEstimate {
	return nil
}

// noteExpression records each params.NAME, and whether it is used as a list.
func (uses paramUses) noteExpression(root ast.NavigableExpr) {
	for _, e := range ast.MatchDescendants(root, ast.KindMatcher(ast.SelectKind)) {
		selection := e.AsSelect()
		if operand := selection.Operand(); operand.Kind() != ast.IdentKind || operand.AsIdent() != "params" {
			continue
		}
		use := uses.of(selection.FieldName())
		parent, _ := e.Parent()
		switch {
		case selection.IsTestOnly():
			use.tested = true
		case parent != nil && takesList(parent, e.ID()):
			use.asList = true
		default:
			use.asString = true
		}
	}
}

func takesList(parent ast.Expr, child int64) bool {
	if parent.Kind() == ast.ComprehensionKind {
		return parent.AsComprehension().IterRange().ID() == child
	}
	if parent.Kind() != ast.CallKind {
		return false
	}
	switch call := parent.AsCall(); call.FunctionName() {
	case operators.In:
		return call.Args()[1].ID() == child
	case operators.Index:
		return call.Args()[0].ID() == child
	case "size", "join", "sets.contains", "sets.intersects", "sets.equivalent":
		return true
	}
	return false
}

// failure returns the message of the first check that does not hold, or "".
func (cs checks) failure(ctx context.Context, w *Write, t *tenant) string {
	for _, c := range cs.list {
		message := c.failure(ctx, w.variables(w.Object, t, cs.params))
		if message == "" {
			continue
		}
		// An object from before the check must still be able to finish
		// deleting. One that passes the check has no such excuse.
		if !w.onlyRemovesFinalizers() {
			return message
		}
		failedBefore := c.failure(ctx, w.variables(w.OldObject, t, cs.params)) != ""
		if !failedBefore || ctx.Err() != nil {
			return message
		}
	}
	return ""
}

func (c *check) failure(ctx context.Context, variables map[string]any) string {
	result, err := c.evaluate(ctx, variables)
	switch {
	case err != nil:
		return fmt.Sprintf("%s (the check could not be evaluated: %v)", c.Message, err)
	case result != types.True:
		return c.Message
	}
	return ""
}

func (c *check) evaluate(ctx context.Context, variables map[string]any) (ref.Val, error) {
	program, err := c.program()
	if err != nil {
		return nil, err
	}
	result, _, err := program.ContextEval(ctx, variables)
	return result, err
}
