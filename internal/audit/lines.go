package audit

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
)

const (
	// recordStart is how every line begins.
	recordStart = `{"kind":"Event",`
	// maxLineBytes is more than any request can make its record.
	maxLineBytes = 4 << 20
)

// wholeLines writes to a file, and takes back the part of a line that a full
// disk accepted. The file may be rotated or closed before there is room again.
type wholeLines struct{ file *os.File }

func (w wholeLines) Write(lines []byte) (int, error) {
	written, err := w.file.Write(lines)
	whole := bytes.LastIndexByte(lines[:written], '\n') + 1
	if whole < written && w.takeBack(written-whole) {
		return whole, err
	}
	return written, err
}

// takeBack fails for a pipe or an append-only file. There the next write
// completes the line.
func (w wholeLines) takeBack(count int) bool {
	end, err := w.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return false
	}
	end -= int64(count)
	if err := w.file.Truncate(end); err != nil {
		return false
	}
	_, _ = w.file.Seek(end, io.SeekStart) // the file has just proved seekable
	return true
}

// mendLastLine makes a file that was opened for appending end with a whole
// line. Part of a record, which a crash can leave, is removed. Any other text
// is kept, and gets a line ending.
func mendLastLine(file *os.File) error {
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return err
	}
	last, err := unfinishedLine(file.Name(), info.Size())
	if err != nil || len(last) == 0 {
		return err
	}
	common := min(len(last), len(recordStart))
	partOfARecord := string(last[:common]) == recordStart[:common] && !json.Valid(last)
	if partOfARecord && file.Truncate(info.Size()-int64(len(last))) == nil {
		return nil
	}
	_, err = file.WriteString("\n")
	return err
}

// unfinishedLine returns what follows a file's last line ending.
func unfinishedLine(path string, size int64) ([]byte, error) {
	file, err := os.Open(path)
	if os.IsPermission(err) {
		return nil, nil // an operator may let Gatehouse write its log and not read it
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	tail := make([]byte, min(size, maxLineBytes))
	if _, err := file.ReadAt(tail, size-int64(len(tail))); err != nil {
		return nil, err
	}
	return tail[bytes.LastIndexByte(tail, '\n')+1:], nil
}
