package clusterdoc

import (
	"slices"
	"strings"
)

// appendText gives text the line ending that the file has.
func appendText(lines []string, text string) []string {
	ending := "\n"
	if len(lines) > 0 && strings.HasSuffix(lines[0], "\r\n") {
		ending = "\r\n"
	}
	if len(lines) > 0 && !strings.HasSuffix(lines[len(lines)-1], "\n") {
		lines = append(lines, ending)
	}
	return append(lines, strings.ReplaceAll(text, "\n", ending))
}

// cutDocument removes the document whose body starts at an index, with its
// opening marker unless a comment stands between them.
func cutDocument(lines []string, start int) []string {
	end := start + 1
	for i := end; i < len(lines) && !isMarker(lines[i]); i++ {
		if text := strings.TrimSpace(lines[i]); text != "" && text[0] != '#' {
			end = i + 1
		}
	}
	if start > 0 && !isMarker(lines[start]) && strings.TrimSpace(lines[start-1]) == "---" {
		start--
	}
	return slices.Delete(lines, start, end)
}

// isMarker reports whether a line starts or ends a document.
func isMarker(line string) bool {
	line = strings.TrimPrefix(line, "\ufeff")
	hasMarker := strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")
	return hasMarker && (len(line) == 3 || strings.ContainsAny(line[3:4], " \t\r\n"))
}
