// Package review writes who has which access, as a table for a terminal or as
// CSV for a spreadsheet.
//
// It trusts no name or message of the policy, since a set fills some in from
// tenants' objects, and guarantees that each stays text.
package review

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"gatehouse.dev/gatehouse/authz"
	"gatehouse.dev/gatehouse/internal/printable"
)

// WriteTable gives each entry a row, and its terms in the last column.
func WriteTable(out io.Writer, entries []authz.Access) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	hasClusters := slices.ContainsFunc(entries, func(a authz.Access) bool { return a.Cluster != "" })
	if hasClusters {
		fmt.Fprint(table, "CLUSTER\t")
	}
	fmt.Fprintln(table, "TENANT\tMEMBER\tPROFILE\tVERBS\tRESOURCES\tNAMESPACES\tNAMES\tUNTIL\tTERMS")
	for _, a := range entries {
		cells := []string{
			a.Tenant, a.Member.String(), a.Profile, short(a.Verbs), short(a.Resources), short(a.Namespaces), short(a.Names),
			end(a), strings.Join(terms(a), "; "),
		}
		if hasClusters {
			cells = append([]string{a.Cluster}, cells...)
		}
		for i, cell := range cells {
			cells[i] = cmp.Or(printable.Line(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// short keeps one long list from widening the whole table.
func short(list []string) string {
	const maxBytes = 60
	shown := len(list)
	for shown > 1 && len(strings.Join(list[:shown], ",")) > maxBytes {
		shown = min(shown-1, maxBytes)
	}
	text := strings.Join(list[:shown], ",")
	if shown < len(list) {
		text += fmt.Sprintf(" +%d more", len(list)-shown)
	}
	return text
}

func terms(a authz.Access) (terms []string) {
	if a.Approval != "" {
		terms = append(terms, a.Approval)
	}
	for _, condition := range a.Conditions {
		terms = append(terms, "if "+condition)
	}
	if a.Recorded {
		terms = append(terms, "shells are recorded")
	}
	return terms
}

func end(a authz.Access) string {
	if a.Expires.IsZero() {
		return ""
	}
	return a.Expires.UTC().Format(time.RFC3339)
}

// WriteCSV writes RFC 4180 text, in which a spreadsheet finds no formula.
func WriteCSV(out io.Writer, entries []authz.Access) error {
	rows := [][]string{{
		"tenant", "source", "user", "group", "claims", "everyone", "profile", "verbs", "resources", "namespaces", "names",
		"conditions", "expires", "approval", "passthrough", "recorded", "rule", "member written at", "cluster",
	}}
	for _, a := range entries {
		m := a.Member
		var claims []string
		for _, name := range slices.Sorted(maps.Keys(m.Claims)) {
			claims = append(claims, name+"="+m.Claims[name])
		}
		row := []string{
			a.Tenant, m.Source, m.User, m.Group, list(claims), strconv.FormatBool(m.Everyone), a.Profile,
			list(a.Verbs), list(a.Resources), list(a.Namespaces), list(a.Names), strings.Join(a.Conditions, ", and "), end(a), a.Approval,
			strconv.FormatBool(a.Passthrough), strconv.FormatBool(a.Recorded), a.Rule.String(), a.Position.String(), a.Cluster,
		}
		for i, cell := range row {
			row[i] = asText(cell)
		}
		rows = append(rows, row)
	}
	return csv.NewWriter(out).WriteAll(rows)
}

func list(items []string) string { return strings.Join(items, ", ") }

// formulaStart also looks after a semicolon, where a spreadsheet that is set
// to that separator starts a new cell.
var formulaStart = regexp.MustCompile(`(^|;)([ "]*[-=+@－＝＋＠])`)

func asText(cell string) string {
	return formulaStart.ReplaceAllString(printable.Line(cell), "$1'$2")
}
