package textfile

import (
	"strings"
	"testing"
)

func TestEveryWayOfSavingGivesTheSameText(t *testing.T) {
	for name, saved := range map[string]string{
		"plain":        "a\né\n",
		"mark":         "\ufeffa\né\n",
		"joined marks": "\ufeffa\n\ufeffé\n",
		"CRLF":         "a\r\né\r\n",
		"CR":           "a\ré\r",
		"UTF-16LE":     "\xff\xfea\x00\r\x00\n\x00\xe9\x00\n\x00",
		"UTF-16BE":     "\xfe\xff\x00a\x00\n\x00\xe9\x00\n",
	} {
		if got, err := Normalize([]byte(saved)); err != nil || string(got) != "a\né\n" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestOtherEncodingsAreRefusedWithTheirLine(t *testing.T) {
	for saved, want := range map[string]string{
		"a\n\xe9\n":                     "line 2 is not UTF-8",
		"\ufeffa\n\xe9\n":               "line 2 is not UTF-8",
		"\xe9\x00\n\x00":                "line 1 has NUL bytes, as UTF-16 without a byte-order mark",
		"\x00a\x00\n":                   "line 1 has NUL bytes, as UTF-16 without a byte-order mark",
		"\xff\xfea\x00\n":               "cut short",
		"\xff\xfe\x00\x00a\x00\x00\x00": "save the file as UTF-8",
	} {
		if got, err := Normalize([]byte(saved)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q and %v, want %q", saved, got, err, want)
		}
	}
}
