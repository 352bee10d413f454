package recording

import (
	"io"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	escape = 0x1b
	// maxSequence is longer than any sequence that draws.
	maxSequence = 256
	// resetScreen undoes what drawing can leave: colours, a character set, a
	// hidden cursor, no wrapping, and a scrolling region.
	resetScreen = "\x1b[0m\x1b(B\x1b[?25h\x1b[?7h\x1b7\x1b[r\x1b8"
)

var (
	// wholeSequence matches an escape sequence of any meaning: a control
	// sequence, a string such as a title, or a short one.
	wholeSequence = regexp.MustCompile(`^\x1b(\[[0-?]*[ -/]*[@-~]|[\]PX^_][^\a\x1b]*(\a|\x1b\\)|[ -/]+[0-~]|[0-OQ-WYZ\\\x60-~])`)
	// openSequence matches the start of one.
	openSequence = regexp.MustCompile(`^\x1b(\[[0-?]*[ -/]*|[\]PX^_][^\a\x1b]*\x1b?|[ -/]*)$`)
	// drawing matches those that move the cursor, erase, scroll, or choose a colour or a character set.
	drawing = regexp.MustCompile(`^\x1b(\[[0-9;:]*[@A-HJ-MPSTXZ\x60bdfmrsu]|\[\?(7|25)[hl]|\([B0]|[78DEM])$`)
)

// Screen passes on only what draws on a terminal. A container chose the recorded
// bytes, and other sequences would let it set the clipboard or the title of the
// person who plays them, or have the terminal type an answer into their shell.
type Screen struct {
	out io.Writer
	// pending is the start of a sequence or of a character.
	pending []byte
}

// NewScreen returns a Screen in front of a terminal.
func NewScreen(terminal io.Writer) *Screen { return &Screen{out: terminal} }

func (s *Screen) Write(data []byte) (int, error) {
	rest := append(s.pending, data...)
	var shown []byte
	for len(rest) > 0 {
		size, draws := nextToken(rest)
		if size == 0 {
			break
		}
		if draws {
			shown = append(shown, rest[:size]...)
		}
		rest = rest[size:]
	}
	s.pending = rest
	_, err := s.out.Write(shown)
	return len(data), err
}

// Close leaves the terminal fit for use.
func (s *Screen) Close() error {
	_, err := io.WriteString(s.out, resetScreen)
	return err
}

// nextToken returns the size of the character or sequence that starts data, or
// zero if its end has yet to come.
func nextToken(data []byte) (size int, draws bool) {
	if data[0] != escape {
		if !utf8.FullRune(data) {
			return 0, false
		}
		r, size := utf8.DecodeRune(data)
		invalid := r == utf8.RuneError && size == 1
		harmless := !unicode.IsControl(r) || strings.ContainsRune("\b\t\n\r", r)
		return size, harmless && !invalid
	}
	window := data[:min(len(data), maxSequence)]
	if sequence := wholeSequence.Find(window); sequence != nil {
		return len(sequence), drawing.Match(sequence)
	}
	if len(window) < maxSequence && openSequence.Match(window) {
		return 0, false
	}
	return 1, false // without its escape the rest is plain text
}
