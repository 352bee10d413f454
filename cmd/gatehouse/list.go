package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
)

func listOutputFlag(cmd *cobra.Command) *string {
	return cmd.Flags().StringP("output", "o", "table", "the list's `format`: table or json")
}

func printList[T any](out io.Writer, format string, rows []T, header string, cells func(T) []string) error {
	switch format {
	case "json":
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(rows)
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

func tableTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
