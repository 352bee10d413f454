// Package textfile reads text as people's editors save it.
//
// It trusts nothing about a file's encoding, and guarantees that what it
// returns is UTF-8 without a byte-order mark, with every line ending in LF.
// Every file that a person may have written or copied is read through it.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the normalized contents of a file.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	data, err = Normalize(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Normalize converts UTF-8, or UTF-16 that starts with a byte-order mark, to
// UTF-8 with LF. Other encodings are refused: guessing one would change names.
func Normalize(saved []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil {
		return nil, fmt.Errorf("decode the text: %w; save the file as UTF-8", err)
	}
	// The decoder puts U+FFFD in the place of half a character.
	if bytes.HasSuffix(data, []byte("\ufffd")) && !utf8.Valid(saved) {
		return nil, errors.New("the text is cut short; save the file again, as UTF-8")
	}
	// Files joined with cat carry a mark at the start of each part.
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\n\ufeff"), []byte("\n"))

	number := 0
	for line := range bytes.Lines(data) {
		number++
		if bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d has NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8", number)
		}
		if !utf8.Valid(line) {
			return nil, fmt.Errorf("line %d is not UTF-8 or UTF-16 text; save the file as UTF-8", number)
		}
	}
	return data, nil
}
