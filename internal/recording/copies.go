package recording

import (
	"crypto/sha256"
	"fmt"
	"hash"
	"regexp"
	"slices"
	"strings"
)

// resumedDownload is the script of `kubectl cp --retries`, with a plain path.
var resumedDownload = regexp.MustCompile(`^tar cf - [\w./][\w./@%+=:,-]* \| tail -c\+\d+$`)

// archiveStream returns the stream that carries the files, if the session is one
// of `kubectl cp`. A container's tar can be anything, so the output is left out
// only where there is no input: no shell can hide behind that name.
func (s Session) archiveStream() (stream Stream, isCopy bool) {
	switch {
	case s.Terminal:
		return 0, false
	case s.TakesInput:
		return Stdin, isUpload(s.Command)
	}
	return Stdout, isDownload(s.Command)
}

func isUpload(command []string) bool {
	if last := len(command) - 1; last > 1 && command[last-1] == "-C" {
		command = command[:last-1]
	}
	return slices.Equal(command, []string{"tar", "-xmf", "-"}) ||
		slices.Equal(command, []string{"tar", "--no-same-permissions", "--no-same-owner", "-xmf", "-"})
}

func isDownload(command []string) bool {
	if len(command) == 3 && command[0] == "sh" && command[1] == "-c" {
		return resumedDownload.MatchString(command[2])
	}
	return len(command) == 4 && slices.Equal(command[:3], []string{"tar", "cf", "-"}) && !strings.HasPrefix(command[3], "-")
}

// summary stands for bytes that are not kept.
type summary struct {
	what  string
	bytes int64
	sum   hash.Hash
}

func newSummary(what string) *summary { return &summary{what: what, sum: sha256.New()} }

func (s *summary) add(data []byte) {
	s.bytes += int64(len(data))
	s.sum.Write(data)
}

func (s *summary) String() string {
	return fmt.Sprintf("left out %s: %d bytes, SHA-256 %x", s.what, s.bytes, s.sum.Sum(nil))
}
