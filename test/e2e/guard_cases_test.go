package e2e

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
	"gatehouse.dev/gatehouse/test/testbed"
)

// A guardCase is one write by a tenant that has the namespaces team-a and
// team-a-2 and may write everything, so that only guards can refuse it. The
// cases of a guard are lists in testdata/guards/GUARD.yaml and GUARD.*.yaml.
type guardCase struct {
	Name string `json:"name"`
	// Object is written to team-a, and is named x unless it says otherwise.
	Object unstructured.Unstructured `json:"object"`
	// Stored, if set, is there already, which makes the write an update.
	Stored *unstructured.Unstructured `json:"stored"`
	// Subresource, if set, is the part of Stored that the write goes to.
	Subresource string `json:"subresource"`
	// Resource is the plural, where that does not follow from the kind.
	Resource      string `json:"resource"`
	ClusterScoped bool   `json:"clusterScoped"`
	// Params are the tenant's.
	Params map[string][]string `json:"params"`
	// Refused is a part of the refusal, or empty if the write is allowed.
	Refused string `json:"refused"`
	// AllowedBy are the params which that refusal names, with values that allow
	// the write. They are laid over Params.
	AllowedBy map[string][]string `json:"allowedBy"`
}

const guardCaseNamespace = "team-a"

func (c *guardCase) resource() schema.GroupVersionResource {
	guessed, _ := meta.UnsafeGuessKindToResource(c.Object.GroupVersionKind())
	guessed.Resource = cmp.Or(c.Resource, guessed.Resource)
	return guessed
}

func (c *guardCase) collection() string {
	path := "/apis/" + c.Object.GetAPIVersion()
	if c.resource().Group == "" {
		path = "/api/v1"
	}
	if !c.ClusterScoped {
		path += "/namespaces/" + guardCaseNamespace
	}
	return path + "/" + c.resource().Resource
}

func readGuardCases(t *testing.T, guard string) []guardCase {
	files, err := filepath.Glob("testdata/guards/" + guard + ".*")
	testbed.Check(t, err)
	var cases []guardCase
	for _, file := range files {
		text, err := os.ReadFile(file)
		testbed.Check(t, err)
		// Strict YAML would take a key that overrides a merged one for a duplicate.
		var more []guardCase
		text, err = yaml.YAMLToJSON(text)
		if err == nil {
			err = yaml.UnmarshalStrict(text, &more)
		}
		if err != nil {
			t.Fatalf("%s: %v", file, err)
		}
		cases = append(cases, more...)
	}
	for i := range cases {
		c := &cases[i]
		c.Object.SetName(cmp.Or(c.Object.GetName(), "x"))
		if c.Stored != nil {
			c.Stored.SetName(c.Object.GetName())
		}
	}
	return cases
}

func builtinGuards(t *testing.T) []authz.Guard {
	var guards []authz.Guard
	for _, builtin := range authz.Builtins() {
		if builtin.Kind != "Guard" {
			continue
		}
		docs, problems := document.Parse(builtin.Name, builtin.YAML)
		testbed.Check(t, problems.Err())
		guard, problems := document.Decode[authz.Guard](docs[0])
		testbed.Check(t, problems.Err())
		guards = append(guards, guard)
	}
	return guards
}

// A refusedWrite is a case and the message with which it was refused.
type refusedWrite struct {
	resource schema.GroupVersionResource
	message  string
}

func (w refusedWrite) isBy(rule authz.GuardRule, resources []string, message string) bool {
	matches := func(patterns []string, name string) bool {
		return slices.ContainsFunc(patterns, func(pattern string) bool {
			matched, _ := filepath.Match(strings.Split(pattern, "/")[0], name)
			return matched
		})
	}
	return matches(rule.APIGroups, w.resource.Group) && matches(resources, w.resource.Resource) &&
		!matches(rule.Except, w.resource.Resource) && strings.Contains(w.message, message)
}

// wantEveryCheckRefused fails for a check or a resource of the guard that
// refused none of the writes. Rules that share an expression share its cases.
func wantEveryCheckRefused(t *testing.T, guard authz.Guard, writes []refusedWrite) {
	refused := func(rule authz.GuardRule, resources []string, message string) bool {
		return slices.ContainsFunc(writes, func(w refusedWrite) bool { return w.isBy(rule, resources, message) })
	}
	seen := map[string]bool{}
	for _, rule := range guard.Spec.Rules {
		for _, check := range rule.Checks {
			seen[check.Expression] = seen[check.Expression] || refused(rule, rule.Resources, check.Message)
		}
	}
	for _, rule := range guard.Spec.Rules {
		for i, check := range rule.Checks {
			if !seen[check.Expression] {
				t.Errorf("%s: no case is refused with %q", check.Position, check.Message)
			}
			if slices.ContainsFunc(rule.Checks[:i], func(other authz.Check) bool { return other.Message == check.Message }) {
				t.Errorf("%s: two checks of one rule have this message, so their cases cannot be told apart", check.Position)
			}
		}
		for _, resource := range rule.Resources {
			if len(rule.Checks) > 0 && !refused(rule, []string{resource}, "") {
				t.Errorf("%s: no case of %s is refused", rule.Position, resource)
			}
		}
	}
}

// omissions returns copies of a JSON value, each without one of its fields.
func omissions(value json.RawMessage) []json.RawMessage {
	var variants []json.RawMessage
	add := func(encoded []byte, _ error) { variants = append(variants, encoded) } // decoded JSON always encodes
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) == nil {
		for key, whole := range fields {
			changed := maps.Clone(fields)
			for _, part := range omissions(whole) {
				changed[key] = part
				add(json.Marshal(changed))
			}
			delete(changed, key)
			add(json.Marshal(changed))
		}
	}
	var items []json.RawMessage
	if json.Unmarshal(value, &items) == nil {
		for i, whole := range items {
			changed := slices.Clone(items)
			for _, part := range omissions(whole) {
				changed[i] = part
				add(json.Marshal(changed))
			}
		}
	}
	return variants
}
