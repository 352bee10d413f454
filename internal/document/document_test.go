package document_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/document"
)

const header = "apiVersion: gatehouse.dev/v1\nkind: Any\nspec:\n"

func decode[T any](text string) (T, error) {
	docs, problems := document.Parse("f.yaml", []byte(text))
	if len(problems) > 0 {
		return *new(T), problems
	}
	value, problems := document.Decode[T](docs[0])
	return value, problems.Err()
}

func TestValuesAreTakenAsWritten(t *testing.T) {
	got, err := decode[authz.Tenant]("---\n# nothing\n---\n" + header + `
  namespaces: dev
  params: {one: 1.10, many: [no, 0x1F], none: []}
  limits: {burst: "010", streams: 2e+06}
  members:
    - &first {source: corp, group: 007, expires: 2027-01-31}
    - {<<: *first, group: 1e3, everyone: no, expires: 31 Jan 2027}
---
`)
	if err != nil {
		t.Fatal(err)
	}
	day := time.Date(2027, 1, 31, 0, 0, 0, 0, time.UTC)
	want := authz.TenantSpec{
		Namespaces: []string{"dev"},
		Params:     map[string]authz.Param{"one": {"1.10"}, "many": {"no", "0x1F"}, "none": {}},
		Limits:     authz.Limits{Burst: 10, Streams: 2000000},
		Members:    []authz.Member{{Source: "corp", Group: "007", Expires: day}, {Source: "corp", Group: "1e3", Expires: day}},
	}
	if diff := cmp.Diff(want, got.Spec, cmpopts.IgnoreTypes(document.Position{})); diff != "" {
		t.Error(diff)
	}
	if at := got.Spec.Position.At("limits").String(); at != "f.yaml:10" {
		t.Errorf("limits is at %s", at)
	}
}

func TestProblemsNameTheLineAndTheRemedy(t *testing.T) {
	for spec, want := range map[string]string{
		"namepsaces: [a]":                  `f.yaml:4: unknown key "namepsaces" in spec; did you mean "namespaces"?`,
		"skip_guards: [a]":                 `did you mean "skipGuards"?`,
		"a: b\n```":                        "remove the lines of ```",
		"a:\u00a0b\n  c: d":                "no-break spaces",
		"colour: red":                      "use one of namespaces, namespaceSelector",
		"namespaces: a\n  namespaces: b":   `f.yaml:5: key "namespaces" is also on line 4`,
		"namespaces: [*]":                  `in quotes, as in ["*"]`,
		"namespaces: a\n\tparams: b":       "spaces, not tabs",
		"members: {source: a}":             "write a list",
		"members: [{user: [a]}]":           "give a single value",
		"members: [{user: !x y}]":          "YAML tag !x",
		"members: [{everyone: maybe}]":     "neither true nor false",
		"members: [{expires: 01/02/2027}]": "ambiguous",
		"members: [{expires: 2027-02-30}]": "not a date",
		"members: [{expires: 0001-01-01}]": "not a date",
		"limits: {burst: 1.000}":           "not a whole number",
		"limits: &a {<<: [*a, *a]}":        "into itself",
		"{}\napiVersion: x":                "put a line of --- between",
		"a: 1\n  b: 2":                     "\nf.yaml:5: unknown key \"b\"",
	} {
		if _, err := decode[authz.Tenant](header + "  " + spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", spec, err, want)
		}
	}
}

func TestAnEmptyValueNeverLiftsALimit(t *testing.T) {
	for _, empty := range []string{"", "~", `""`, `" "`, "[]", "{}", `[""]`, "[~]"} {
		for _, key := range []string{"user", "group", "claims", "expires"} {
			if _, err := decode[authz.Tenant](header + fmt.Sprintf("  members: [{%s: %s}]", key, empty)); err == nil {
				t.Errorf("a member with %s: %s was accepted", key, empty)
			}
		}
		for _, key := range []string{"names", "labels", "namespaces", "checks"} {
			if _, err := decode[authz.Profile](header + fmt.Sprintf("  rules: [{%s: %s}]", key, empty)); err == nil {
				t.Errorf("a rule with %s: %s was accepted", key, empty)
			}
		}
	}
}

func TestTheLastMemberCanBeDeleted(t *testing.T) {
	if _, err := decode[authz.Tenant](header + "  members:\n  limits:\n"); err != nil {
		t.Error(err)
	}
}

func TestAliasesExpandWithinABound(t *testing.T) {
	text := header + "  rules:\n  - &r {names: [" + strings.Repeat("a,", 2000) + "]}\n" + strings.Repeat("  - *r\n", 2000)
	if _, err := decode[authz.Profile](text); err == nil || !strings.Contains(err.Error(), "fewer aliases") {
		t.Errorf("got %v", err)
	}
}

func TestDurationsMayCountDays(t *testing.T) {
	for text, want := range map[string]time.Duration{"30d": 720 * time.Hour, "1d12h": 36 * time.Hour, "90s": 90 * time.Second, "0": 0} {
		if got, err := document.ParseDuration(text); err != nil || got != want {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "30", "-1h", "d", "1d-1h", "999999d", "106751d24h"} {
		if got, err := document.ParseDuration(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, got)
		}
	}
}
