package textfile

import (
	"bytes"
	"regexp"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// EditLines changes a file that Normalize accepts, and keeps its encoding and
// its byte-order mark. The lines are numbered as there, and have their own endings.
func EditLines(saved []byte, edit func(lines []string) []string) ([]byte, error) {
	codec := encoding.Nop
	switch {
	case bytes.HasPrefix(saved, []byte("\xff\xfe")):
		codec = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(saved, []byte("\xfe\xff")):
		codec = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case bytes.HasPrefix(saved, []byte("\ufeff")):
		codec = unicode.UTF8BOM
	}
	text, err := codec.NewDecoder().Bytes(saved)
	if err != nil {
		return nil, err
	}
	lines := regexp.MustCompile(`[^\r\n]*(\r\n|\r|\n)|[^\r\n]+`).FindAllString(string(text), -1)
	return codec.NewEncoder().Bytes([]byte(strings.Join(edit(lines), "")))
}
