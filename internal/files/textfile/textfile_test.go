package textfile

import (
	"strings"
	"testing"
)

func TestEveryWayOfSavingGivesTheSameText(t *testing.T) {
	for name, saved := range map[string]string{
		"plain":           "a\né\n",
		"mark":            "\ufeffa\né\n",
		"joined marks":    "\ufeffa\n\ufeffé\n",
		"CRLF":            "a\r\né\r\n",
		"CR":              "a\ré\r",
		"UTF-16LE":        "\xff\xfea\x00\r\x00\n\x00\xe9\x00\n\x00",
		"UTF-16BE":        "\xfe\xff\x00a\x00\n\x00\xe9\x00\n",
		"UTF-16LE, plain": "a\x00\n\x00\xe9\x00\n\x00",
	} {
		if got, err := Normalize([]byte(saved)); err != nil || string(got) != "a\né\n" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestOtherEncodingsAreRefusedWithTheirLine(t *testing.T) {
	_, err := Normalize([]byte("a\n\xe9\n"))
	if err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v, want an error that names line 2", err)
	}
}
