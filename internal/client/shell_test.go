package client

import (
	"os/exec"
	"strings"
	"testing"
)

func TestAShellReadsAQuotedWordBack(t *testing.T) {
	for _, text := range []string{"", "plain", "two words", "it's", `"$HOME" \ *`, "a;b|c&d", "~/file", "wörd"} {
		out, err := exec.Command("sh", "-c", "printf '[%s]' "+ShellWord(text)).Output()
		if err != nil || string(out) != "["+text+"]" {
			t.Errorf("%q came back as %q, %v", text, out, err)
		}
	}
	if word := "--ca-file=/etc/ca.crt"; ShellWord(word) != word {
		t.Errorf("%s was quoted", word)
	}
	if got := ShellWord("a\x1b[2Jb\n"); strings.ContainsAny(got, "\x1b\n") {
		t.Errorf("%q has control characters", got)
	}
}
