package main

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/printable"
)

func listOutputFlag(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("output", "o", "table", "the list's `format`: table or json")
}

func printList[T any](out io.Writer, format string, rows []T, header string, cells func(T) []string) error {
	switch format {
	case "json":
		encoded, err := json.MarshalIndent(rows, "", "  ")
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(out, escapeControls(string(encoded)))
		return err
	case "table":
		table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, header)
		for _, row := range rows {
			line := cells(row)
			for i, cell := range line {
				if cell == "" {
					line[i] = "-"
				}
			}
			fmt.Fprintln(table, strings.Join(line, "\t"))
		}
		return table.Flush()
	}
	return fmt.Errorf("--output %q is not a format; give table or json", format)
}

// printByCluster is printList with the column CLUSTER put before another, but
// only if some row is of a workload cluster.
func printByCluster[T any](out io.Writer, format string, rows []T, header, before string, cells func(T) []string, cluster func(T) string) error {
	if !slices.ContainsFunc(rows, func(row T) bool { return cluster(row) != "" }) {
		return printList(out, format, rows, header, cells)
	}
	columns := strings.Split(header, "\t")
	at := slices.Index(columns, before)
	header = strings.Join(slices.Insert(columns, at, "CLUSTER"), "\t")
	return printList(out, format, rows, header, func(row T) []string { return slices.Insert(cells(row), at, printable.Line(cluster(row))) })
}

// escapeControls escapes those that JSON lets stand and a terminal obeys, since
// a row can hold another person's text. They occur only within strings.
func escapeControls(encoded string) string {
	var escaped strings.Builder
	for _, r := range encoded {
		steers := unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
		if steers && r != '\n' {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// firstFew keeps a line short, however many names there are.
func firstFew(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

func tableTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
