package authz

import (
	"maps"
	"slices"
	"strings"

	"github.com/google/cel-go/common/ast"
	"github.com/google/cel-go/common/operators"
	"github.com/google/cel-go/common/types"
)

// EachElement, in a FieldUse's path, stands for the items of a list or the values of a map.
const EachElement = "[]"

// FieldUse is a field that a check reads from the object of a write.
type FieldUse struct {
	// By is the profile or the guard, and where the check is written.
	By Located
	// Path leads from the object's root to the field.
	Path []string
	// Asks says for each step of the path whether the check allows for its absence.
	Asks []bool
	// TellsKinds says that the check looks at which resource or version it is given.
	TellsKinds bool
	// Judges reports whether the check sees the objects of a resource, and
	// JudgesScale says that it sees Scales.
	Judges      func(group, resource string) bool
	JudgesScale bool
}

// FieldUses returns those of the profiles and guards that are not built in.
// The built-in ones read the fields of several versions of a project.
func (p *Policy) FieldUses() (uses []FieldUse) {
	builtin := compiledBuiltins()
	add := func(by string, list []check, t target, except []string) {
		judgesScale := slices.ContainsFunc(t.resources, func(pattern string) bool { return strings.HasSuffix(pattern, "/scale") })
		for _, c := range list {
			found := c.findPaths()
			for _, path := range found.paths {
				uses = append(uses, FieldUse{Located{by, c.Position}, path, found.asks(path), c.outline().readsKind, judgedBy(t, except), judgesScale})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.profiles)) {
		if profile := p.profiles[name]; profile != builtin.profiles[name] {
			for _, r := range profile.rules {
				add("profile "+name, r.checks, target{groups: r.APIGroups, resources: r.Resources}, nil)
			}
		}
	}
	for _, g := range p.guardsOn {
		if g != builtin.guards[g.name] {
			for _, r := range g.rules {
				add("guard "+g.name, r.checks.list, r.target, r.written.Except)
			}
		}
	}
	return uses
}

// judgedBy goes by the object that a check sees, which for a subresource other than scale is its parent.
func judgedBy(t target, except []string) func(group, resource string) bool {
	return func(group, resource string) bool {
		inGroup := slices.ContainsFunc(t.groups, func(pattern string) bool { return matchesSuffix(pattern, group) })
		return inGroup && !anyResourceMatches(except, resource, "") && slices.ContainsFunc(t.resources, func(pattern string) bool {
			parent, subresource, _ := strings.Cut(pattern, "/")
			return subresource != "scale" && matchesSuffix(parent, resource)
		})
	}
}

// pathFinder follows the object through an expression.
type pathFinder struct {
	paths [][]string
	// tested are the arguments of has(). optional are the paths that end in .?,
	// after which every further step is optional too.
	tested, optional [][]string
}

// bindings has the path that each variable stands for. One that is nil hides an outer one.
type bindings map[string][]string

func (c *check) findPaths() *pathFinder {
	f := &pathFinder{}
	f.note(f.pathOf(c.outline().tree, bindings{"object": {}, "oldObject": {}}))
	slices.SortFunc(f.paths, slices.Compare)
	f.paths = slices.CompactFunc(f.paths, slices.Equal)
	return f
}

func (f *pathFinder) asks(path []string) []bool {
	asks, isOptional := make([]bool, len(path)), false
	for i := range path {
		isHere := func(other []string) bool { return slices.Equal(other, path[:i+1]) }
		isOptional = isOptional || slices.ContainsFunc(f.optional, isHere)
		asks[i] = isOptional || slices.ContainsFunc(f.tested, isHere)
	}
	return asks
}

func (f *pathFinder) note(path []string) {
	if len(path) > 0 {
		f.paths = append(f.paths, path)
	}
}

func extend(path []string, step string) []string {
	if path == nil {
		return nil
	}
	return append(slices.Clip(path), step)
}

// pathOf returns the part of the object that e is, or nil. It notes the paths that end within e.
func (f *pathFinder) pathOf(e ast.Expr, bound bindings) []string {
	switch e.Kind() {
	case ast.IdentKind:
		return bound[e.AsIdent()]
	case ast.SelectKind:
		selection := e.AsSelect()
		path := extend(f.pathOf(selection.Operand(), bound), selection.FieldName())
		if selection.IsTestOnly() {
			f.tested = append(f.tested, path)
		}
		return path
	case ast.CallKind:
		return f.pathOfCall(e.AsCall(), bound)
	case ast.ComprehensionKind:
		f.walkLoop(e.AsComprehension(), bound)
	case ast.ListKind:
		for _, element := range e.AsList().Elements() {
			f.note(f.pathOf(element, bound))
		}
	default:
	}
	return nil
}

func (f *pathFinder) pathOfCall(call ast.CallExpr, bound bindings) []string {
	args := call.Args()
	switch name := call.FunctionName(); name {
	case operators.OptSelect, operators.OptIndex, operators.Index:
		container := f.pathOf(args[0], bound)
		if args[1].Kind() != ast.LiteralKind {
			// It may be a field's name, so what follows cannot be told.
			f.note(container)
			f.note(f.pathOf(args[1], bound))
			return nil
		}
		path := extend(container, EachElement)
		if key, isText := args[1].AsLiteral().(types.String); isText {
			path = extend(container, string(key))
		}
		if name != operators.Index {
			f.optional = append(f.optional, path)
		}
		return path
	case operators.In:
		if key, isText := args[0].AsLiteral().(types.String); isText {
			f.tested = append(f.tested, extend(f.pathOf(args[1], bound), string(key)))
		}
	case "orValue", "value":
		if call.IsMemberFunction() {
			return f.pathOf(call.Target(), bound)
		}
	}
	if call.IsMemberFunction() {
		f.note(f.pathOf(call.Target(), bound))
	}
	for _, arg := range args {
		f.note(f.pathOf(arg, bound))
	}
	return nil
}

func (f *pathFinder) walkLoop(loop ast.ComprehensionExpr, outer bindings) {
	inner := maps.Clone(outer)
	over := f.pathOf(loop.IterRange(), outer)
	f.note(over)
	// cel.bind is a loop over nothing, whose accumulator is the bound value.
	inner[loop.AccuVar()] = f.pathOf(loop.AccuInit(), outer)
	f.note(inner[loop.AccuVar()])
	inner[loop.IterVar()] = extend(over, EachElement)
	if loop.HasIterVar2() {
		inner[loop.IterVar()], inner[loop.IterVar2()] = nil, inner[loop.IterVar()]
	}
	// In [object, oldObject].all(o, ...), o is the object.
	if list := loop.IterRange(); list.Kind() == ast.ListKind && list.AsList().Size() > 0 && !loop.HasIterVar2() {
		inner[loop.IterVar()] = f.pathOf(list.AsList().Elements()[0], outer)
	}
	f.note(f.pathOf(loop.LoopStep(), inner))
	f.note(f.pathOf(loop.Result(), inner))
}
