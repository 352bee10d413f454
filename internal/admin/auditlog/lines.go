package auditlog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	bufferSize = 256 << 10
	// maxLine leaves room for the bodies that the apiserver records at the
	// level RequestResponse.
	maxLine = 32 << 20
)

// lines reads one log a line at a time.
type lines struct {
	in *bufio.Reader
	// long collects a line that does not fit the buffer.
	long []byte
}

// newLines undoes gzip, and the UTF-16 that PowerShell makes of redirected output.
func newLines(raw io.Reader) (*lines, error) {
	in := bufio.NewReaderSize(raw, bufferSize)
	start, err := in.Peek(2)
	if bytes.Equal(start, []byte{0x1f, 0x8b}) {
		var unzipped *gzip.Reader
		unzipped, err = gzip.NewReader(in)
		if err != nil {
			return nil, err
		}
		in = bufio.NewReaderSize(unzipped, bufferSize)
		start, err = in.Peek(2)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if bytes.Equal(start, []byte{0xff, 0xfe}) || bytes.Equal(start, []byte{0xfe, 0xff}) {
		in = bufio.NewReaderSize(transform.NewReader(in, unicode.BOMOverride(transform.Nop)), bufferSize)
	}
	return &lines{in: in}, nil
}

// next returns a line, which is valid until the next call. Of one that is
// longer than maxLine, it returns the start. With an error, the line is the
// last, and has no ending.
func (l *lines) next() (line []byte, tooLong bool, err error) {
	line, err = l.in.ReadSlice('\n')
	if !errors.Is(err, bufio.ErrBufferFull) {
		return line, false, err
	}
	l.long = append(l.long[:0], line...)
	for errors.Is(err, bufio.ErrBufferFull) {
		line, err = l.in.ReadSlice('\n')
		tooLong = tooLong || len(l.long)+len(line) > maxLine
		if !tooLong {
			l.long = append(l.long, line...)
		}
	}
	return l.long, tooLong, err
}
