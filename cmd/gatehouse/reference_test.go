package main

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"gatehouse.dev/gatehouse/internal/testkit/generated"
)

func allCommands(cmd *cobra.Command) []*cobra.Command {
	var all []*cobra.Command
	for _, sub := range cmd.Commands() {
		if sub.IsAvailableCommand() {
			all = append(append(all, sub), allCommands(sub)...)
		}
	}
	return all
}

func TestEveryCommandHasAnExample(t *testing.T) {
	root := newRootCommand()
	for _, cmd := range append(allCommands(root), root) {
		if cmd.Short == "" || !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s needs a summary and an example that runs it", cmd.CommandPath())
		}
	}
}

func TestCommandReferenceIsCurrent(t *testing.T) {
	var index, sections strings.Builder
	for _, cmd := range allCommands(newRootCommand()) {
		path := cmd.CommandPath()
		if cmd.HasSubCommands() {
			continue
		}
		fmt.Fprintf(&index, "| [`%s`](#%s) | %s |\n", strings.TrimPrefix(path, "gatehouse "), strings.ReplaceAll(path, " ", "-"), cmd.Short)
		fmt.Fprintf(&sections, "\n## %s\n\n```text\n%s\n\nUsage:\n  %s\n", path, strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")), cmd.UseLine())
		if flags := cmd.LocalFlags().FlagUsages() + cmd.InheritedFlags().FlagUsages(); flags != "" {
			fmt.Fprintf(&sections, "\nFlags:\n%s", flags)
		}
		fmt.Fprintf(&sections, "\nExamples:\n%s\n```\n", strings.TrimRight(cmd.Example, "\n"))
	}
	generated.Check(t, "../../docs/commands.md", "# Commands\n\n<!-- `make generate` writes this page from the commands' own help. -->\n\n"+
		"Commands exit with 0 on success and 1 on failure, except where a command says otherwise. `gatehouse completion --help` shows how to set up shell completion.\n\n"+
		"| Command | Does |\n|---|---|\n"+index.String()+sections.String())
}
