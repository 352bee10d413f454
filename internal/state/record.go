package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

const (
	// format is the version of the layout, and of all records but those that start with TwoKeys.
	format        = 1
	twoKeysFormat = 2
	magic         = "gatehouse-state"
	// maxValue keeps a record within what a Secret can hold.
	maxValue = 900 << 10
)

// TwoKeys starts the value of a key that is being rotated. Only such a record
// has format 2, so an older version refuses the state during a rotation alone.
const TwoKeys = "gatehouse-rotation\n"

func formatOf(value []byte) int {
	if bytes.HasPrefix(value, []byte(TwoKeys)) {
		return twoKeysFormat
	}
	return format
}

// record is a key and its value. Stored, it reads
//
//	gatehouse-state VERSION SHA256-OF-THE-REST
//	"KEY"
//	VALUE
type record struct {
	key   string
	value []byte
}

func (r record) encode() ([]byte, error) {
	if len(r.value) > maxValue {
		return nil, fmt.Errorf("the value of %q has %d bytes, and the state store holds at most %d", r.key, len(r.value), maxValue)
	}
	body := append([]byte(strconv.Quote(r.key)+"\n"), r.value...)
	return append(fmt.Appendf(nil, "%s %d %x\n", magic, formatOf(r.value), sha256.Sum256(body)), body...), nil
}

// decode parses the record stored under name; place says where, for errors.
func decode(place, name string, data []byte) (record, error) {
	header, body, _ := bytes.Cut(data, []byte("\n"))
	quoted, value, _ := bytes.Cut(body, []byte("\n"))
	sum, err := checkFormat(place, string(header), formatOf(value))
	if err != nil {
		return record{}, err
	}
	key, err := strconv.Unquote(string(quoted))
	if err != nil || sum != fmt.Sprintf("%x", sha256.Sum256(body)) {
		return record{}, damaged(place, "its checksum does not match")
	}
	if nameOf(key) != name {
		return record{}, damaged(place, "it holds the record of another name")
	}
	return record{key, value}, nil
}

// checkFormat checks a header's version and returns what follows it.
func checkFormat(place, header string, newest int) (string, error) {
	rest, ours := strings.CutPrefix(header, magic+" ")
	number, rest, _ := strings.Cut(rest, " ")
	version, err := strconv.Atoi(number)
	switch {
	case !ours || err != nil || version < 1:
		return "", damaged(place, "its header is missing")
	case version > newest:
		return "", fmt.Errorf("%w: %s has format %d, from a newer Gatehouse, and this one reads format %d there; upgrade Gatehouse, or restore a backup from before the upgrade", ErrUnusable, place, version, newest)
	}
	return rest, nil
}

func damaged(place, how string) error {
	return fmt.Errorf("%w: %s is damaged: %s; restore it from a backup", ErrUnusable, place, how)
}

// nameOf returns the name under which a key is stored. It is valid for a file
// on every system, case-insensitive ones too, and for a Kubernetes object.
func nameOf(key string) string {
	sum := sha256.Sum256([]byte(key))
	return categoryOf(key) + "-" + hex.EncodeToString(sum[:20])
}

// categoryOf reduces a key's first segment to a word, by which a listing can skip
// the records of other kinds without reading them.
func categoryOf(key string) string {
	first, _, _ := strings.Cut(key, "/")
	word := strings.Map(func(r rune) rune {
		letter, digit := 'a' <= r && r <= 'z', '0' <= r && r <= '9'
		if letter || digit {
			return r
		}
		return -1
	}, first)
	if word == "" {
		return "other"
	}
	return word[:min(len(word), 32)]
}

// categoryOfPrefix returns the one category that holds every key with a prefix, if any does.
func categoryOfPrefix(prefix string) (category string, ok bool) {
	return categoryOf(prefix), strings.Contains(prefix, "/")
}
