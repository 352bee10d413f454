package learn

import (
	"maps"
	"slices"
	"strings"
)

const (
	// maxSamples is how many requests a comment gives as examples.
	maxSamples = 10
	// maxText is the length at which such an example is cut.
	maxText = 300
)

// samples counts texts, and keeps the first few different ones.
type samples struct {
	most  int
	count int
	kept  map[string]bool
	more  bool
}

func (s *samples) add(text string) {
	s.count++
	text = shorten(text)
	switch {
	case s.kept[text]:
	case len(s.kept) >= s.most:
		s.more = true
	case s.kept == nil:
		s.kept = map[string]bool{text: true}
	default:
		s.kept[text] = true
	}
}

func (s *samples) sorted() []string { return slices.Sorted(maps.Keys(s.kept)) }

func shorten(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "..."
}
