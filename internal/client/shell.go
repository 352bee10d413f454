package client

import (
	"regexp"
	"strings"
)

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes text, if need be, for a command that a person will paste
// into a POSIX shell. Like Printable, it keeps control characters off the terminal.
func ShellWord(text string) string {
	if needsNoQuotes.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(Printable(text), "'", `'\''`) + "'"
}
