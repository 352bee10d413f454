package authz

import (
	"slices"

	"github.com/google/cel-go/cel"
	"github.com/google/cel-go/common/types"
	"github.com/google/cel-go/common/types/ref"
	"github.com/google/cel-go/common/types/traits"
	"github.com/google/cel-go/interpreter"
)

const findObjectsOverload = "findObjects_dyn_list"

// findObjectsLibrary makes up for CEL's lack of recursion.
// findObjects(value, names) returns each object, at any depth of value, that a
// field with one of the names holds, alone or in a list. The name *Ref stands
// for every name with that ending.
type findObjectsLibrary struct{}

func (findObjectsLibrary) CompileOptions() []cel.EnvOption {
	arguments := []*cel.Type{cel.DynType, cel.ListType(cel.StringType)}
	overload := cel.Overload(findObjectsOverload, arguments, cel.ListType(cel.DynType), cel.BinaryBinding(findObjects))
	return []cel.EnvOption{cel.Function("findObjects", overload)}
}

// ProgramOptions charges a step for each value that a call visits, so that the
// cost limit also stops a check that calls the function in a loop.
func (findObjectsLibrary) ProgramOptions() []cel.ProgramOption {
	cost := func(arguments []ref.Val, _ ref.Val) *uint64 {
		var search objectSearch
		search.visit(arguments[0], false)
		return &search.visited
	}
	return []cel.ProgramOption{cel.CostTrackerOptions(interpreter.OverloadCostTracker(findObjectsOverload, cost))}
}

func findObjects(value, names ref.Val) ref.Val {
	var search objectSearch
	list, isList := names.(traits.Lister)
	if !isList {
		return types.MaybeNoSuchOverloadErr(names)
	}
	for items := list.Iterator(); items.HasNext() == types.True; {
		name, isString := items.Next().(types.String)
		if !isString {
			return types.NewErr("findObjects takes a list of strings as its names")
		}
		search.names = append(search.names, string(name))
	}
	search.visit(value, false)
	if search.visited > maxCost {
		return types.NewErr("findObjects was given more than %d values", maxCost)
	}
	return types.NewRefValList(types.DefaultTypeAdapter, search.found)
}

type objectSearch struct {
	names   []string
	found   []ref.Val
	visited uint64
}

// visit searches value. wanted says that it is in a field with one of the names.
func (s *objectSearch) visit(value ref.Val, wanted bool) {
	s.visited++
	switch value := value.(type) {
	case traits.Mapper:
		if wanted {
			s.found = append(s.found, value)
		}
		for keys := value.Iterator(); s.goesOn(keys); {
			key := keys.Next()
			s.visit(value.Get(key), s.wants(key))
		}
	case traits.Lister:
		for items := value.Iterator(); s.goesOn(items); {
			s.visit(items.Next(), wanted)
		}
	}
}

func (s *objectSearch) goesOn(items traits.Iterator) bool {
	return s.visited <= maxCost && items.HasNext() == types.True
}

func (s *objectSearch) wants(key ref.Val) bool {
	field, _ := key.(types.String)
	return slices.ContainsFunc(s.names, func(name string) bool { return matchesSuffix(name, string(field)) })
}
