package authz

import (
	"errors"
	"fmt"
	"strings"
)

// maxExpansion bounds what one template becomes when its params are lists.
const maxExpansion = 1000

// template is text with ${name} references: literal, name, literal, and so on.
type template []string

func parseTemplate(text string) (template, error) {
	var t template
	for {
		literal, rest, found := strings.Cut(text, "${")
		t = append(t, literal)
		if !found {
			return t, nil
		}
		name, rest, closed := strings.Cut(rest, "}")
		if !closed || !isParamName(name) {
			return nil, errors.New("has a malformed reference; write ${name}, with letters, digits and _ in the name")
		}
		t = append(t, name)
		text = rest
	}
}

func (t template) literal() bool { return len(t) == 1 }

func (t template) refersTo(param string) bool {
	for i := 1; i < len(t); i += 2 {
		if t[i] == param {
			return true
		}
	}
	return false
}

// expand returns the text once for each combination of its params' values.
// Values are never scanned for references, so one cannot name another param.
func (t template) expand(params map[string]Param) ([]string, error) {
	results := []string{t[0]}
	for i := 1; i < len(t); i += 2 {
		values := params[t[i]]
		if len(results)*len(values) > maxExpansion {
			return nil, fmt.Errorf("${%s} gives more than %d values; list fewer", t[i], maxExpansion)
		}
		var next []string
		for _, prefix := range results {
			for _, value := range values {
				next = append(next, prefix+value+t[i+1])
			}
		}
		results = next
	}
	return results, nil
}

// expand validates what params make of templates, so that they stay values.
func expand(templates []template, given map[string]Param, fault func(string) string) (set, error) {
	var values []string
	for _, t := range templates {
		expanded, err := t.expand(given)
		if err != nil {
			return nil, err
		}
		for _, value := range expanded {
			if !t.literal() && fault(value) != "" {
				return nil, fmt.Errorf("${%s} gives %q, which %s", t[1], value, fault(value))
			}
		}
		values = append(values, expanded...)
	}
	return newSet(values), nil
}
