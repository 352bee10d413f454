package document

import (
	"fmt"
	"slices"
	"strings"
	"unique"

	"go.yaml.in/yaml/v3"
)

// Position is where a mapping stands in a file. The zero value is a value
// that was built in Go.
type Position struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`

	keys []keyLine
}

type keyLine struct {
	key  string
	line int
}

// newKeyLine shares the key's text, since positions live as long as the policy.
func newKeyLine(key *yaml.Node) keyLine { return keyLine{unique.Make(key.Value).Value(), key.Line} }

// At returns the position of one of the mapping's keys, or of the mapping
// itself if that key was not written.
func (p Position) At(key string) Position {
	for _, k := range p.keys {
		if k.key == key {
			return Position{File: p.File, Line: k.line}
		}
	}
	return Position{File: p.File, Line: p.Line}
}

// Has reports whether the mapping was written with a key.
func (p Position) Has(key string) bool {
	return slices.ContainsFunc(p.keys, func(k keyLine) bool { return k.key == key })
}

// String returns FILE:LINE, or as much of it as is known.
func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Problem is one thing wrong with a file. Its message names the cause and
// the remedy.
type Problem struct {
	Position Position
	Message  string
}

func (p Problem) Error() string {
	if where := p.Position.String(); where != "" {
		return where + ": " + p.Message
	}
	return p.Message
}

// Problems collects everything that is wrong, so that one run reports it all.
type Problems []Problem

// Addf records a problem.
func (ps *Problems) Addf(at Position, format string, args ...any) {
	*ps = append(*ps, Problem{Position: at, Message: fmt.Sprintf(format, args...)})
}

// Err returns the problems as an error, or nil if there are none.
func (ps Problems) Err() error {
	if len(ps) == 0 {
		return nil
	}
	return ps
}

// Error lists the problems, one to a line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.Error()
	}
	return strings.Join(lines, "\n")
}
