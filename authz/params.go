package authz

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// paramUse is what a profile or guard says and does about one param.
type paramUse struct {
	optional bool
	checks   []check
	// A check sees a param as a list if any expression uses it as one, and as
	// a string otherwise. So a tenant may write one value either way.
	asList, asString bool
	// tested means that an expression asks has(params.NAME).
	tested bool
}

type paramUses map[string]*paramUse

func (uses paramUses) of(name string) *paramUse {
	if uses[name] == nil {
		uses[name] = &paramUse{}
	}
	return uses[name]
}

// bind checks a tenant's params against the uses, and returns them for CEL.
// It reports each fault, in words that follow the name of the param.
func (uses paramUses) bind(given map[string]Param, allOptional bool, report func(name, fault string)) paramValues {
	values := paramValues{}
	for name, param := range given {
		if len(param) == 1 {
			values[name] = param[0]
		} else {
			values[name] = []string(param)
		}
	}
	names := slices.Sorted(maps.Keys(uses))
	for _, name := range names {
		use, param := uses[name], given[name]
		switch {
		case len(param) == 0 && use.tested:
			delete(values, name)
		case len(param) == 0 && !use.optional && !allOptional:
			report(name, "is required; add it under params")
		case use.asList || !use.asString:
			values[name] = append([]string{}, param...)
		case len(param) > 1:
			report(name, "takes one value, not a list")
		default:
			values[name] = strings.Join(param, "")
		}
	}
	for _, name := range names {
		for _, value := range given[name] {
			variables := map[string]any{"value": value, "params": map[string]any(values)}
			for _, c := range uses[name].checks {
				if message := c.failure(context.Background(), variables); message != "" {
					report(name, fmt.Sprintf("cannot be %q: %s", value, message))
				}
			}
		}
	}
	return values
}

var paramNamePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]*$`)

func isParamName(name string) bool { return paramNamePattern.MatchString(name) }
