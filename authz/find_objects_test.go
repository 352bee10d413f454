package authz

import (
	"strings"
	"testing"

	"gatehouse.dev/gatehouse/internal/document"
)

// failureOn returns what a check with the message "no" says of an object.
func failureOn(t *testing.T, expression string, object map[string]any) string {
	t.Helper()
	var problems document.Problems
	compiled := newCheckCompiler(&problems, "object").compile([]Check{{Expression: expression, Message: "no"}}, paramUses{})
	if err := problems.Err(); err != nil {
		t.Fatal(err)
	}
	return compiled[0].failure(t.Context(), map[string]any{"object": object})
}

func TestFindObjects(t *testing.T) {
	object := map[string]any{
		"ref":     map[string]any{"id": "top", "ref": map[string]any{"id": "inner"}, "other": map[string]any{"id": "other"}},
		"rules":   []any{map[string]any{"vpcRef": []any{map[string]any{"id": "listed"}, []any{map[string]any{"id": "twice"}}, nil, "text"}}},
		"nullRef": nil,
		"textRef": "text",
	}
	for names, ids := range map[string]string{
		`['ref']`:           `['inner', 'top']`,
		`['*Ref']`:          `['listed', 'twice']`,
		`['Ref']`:           `[]`,
		`['*Ref', 'other']`: `['listed', 'other', 'twice']`,
		`[]`:                `[]`,
	} {
		expression := "findObjects(object, " + names + ").map(found, string(found.id)).sort() == " + ids
		if failure := failureOn(t, expression, object); failure != "" {
			t.Errorf("%s: %s", expression, failure)
		}
	}
	if failure := failureOn(t, `findObjects(object, object.rules) == []`, object); !strings.Contains(failure, "could not be evaluated") {
		t.Errorf("names that are not strings gave %q", failure)
	}
}

func TestFindObjectsCountsTowardsTheCostLimit(t *testing.T) {
	const once = `findObjects(object, ['ref']) == []`
	listOf := func(length int) map[string]any { return map[string]any{"items": make([]any, length)} }
	if failure := failureOn(t, once, listOf(100_000)); failure != "" {
		t.Errorf("a large object gave %q", failure)
	}
	if failure := failureOn(t, once, listOf(maxCost)); !strings.Contains(failure, "could not be evaluated") {
		t.Errorf("an object past the limit gave %q", failure)
	}
	if failure := failureOn(t, "object.items.all(item, "+once+")", listOf(2000)); !strings.Contains(failure, "cost limit") {
		t.Errorf("a call in a loop gave %q", failure)
	}
}
