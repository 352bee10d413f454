package client

import (
	"regexp"
	"strings"

	"gatehouse.dev/gatehouse/internal/printable"
)

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes text, if need be, for a command that a person will paste
// into a POSIX shell. Like printable.Line, it keeps control characters off the terminal.
func ShellWord(text string) string {
	if needsNoQuotes.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(printable.Line(text), "'", `'\''`) + "'"
}
