// Package printable makes another party's text safe to show.
package printable

import (
	"strings"
	"unicode"
)

// Line returns text as one line for a terminal or a header. Whatever could
// move the cursor or turn the text around becomes a space.
func Line(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
}

// Text is Line for several lines, and keeps their breaks and tabs.
func Text(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) || r == '\n' || r == '\t' {
			return r
		}
		return ' '
	}, text)
}
