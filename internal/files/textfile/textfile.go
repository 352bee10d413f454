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
)

// Read returns the normalized contents of a file.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, err = Normalize(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Normalize converts UTF-8 or UTF-16 text, with any line endings, to UTF-8
// with LF. Other encodings are refused: guessing one would change names.
func Normalize(data []byte) ([]byte, error) {
	if order, ok := utf16Order(data); ok {
		if len(data)%2 != 0 {
			return nil, errors.New("the UTF-16 text is cut short; save the file again, as UTF-8")
		}
		var err error
		if data, err = unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data); err != nil {
			return nil, fmt.Errorf("decode UTF-16: %w; save the file as UTF-8", err)
		}
	}
	// Files joined with cat carry a mark at the start of each part.
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\n\ufeff"), []byte("\n"))

	number := 0
	for line := range bytes.Lines(data) {
		number++
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8 or UTF-16 text; save the file as UTF-8", number)
		}
	}
	return data, nil
}

// utf16Order recognises UTF-16 by its mark or, without one, by the NUL byte
// beside a first ASCII character.
func utf16Order(data []byte) (unicode.Endianness, bool) {
	switch {
	case len(data) < 2:
		return unicode.BigEndian, false
	case data[0] == 0xFF && data[1] == 0xFE, data[0] != 0 && data[1] == 0:
		return unicode.LittleEndian, true
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0 && data[1] != 0:
		return unicode.BigEndian, true
	}
	return unicode.BigEndian, false
}
