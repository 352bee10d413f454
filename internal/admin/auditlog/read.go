package auditlog

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
)

// Stdin stands for standard input among a Reader's files.
const Stdin = "-"

// Reader reads some logs as one.
type Reader struct {
	// Files are plain or gzip. A request's stages may lie in different ones.
	Files []string
	// Stdin is read for the file "-".
	Stdin io.Reader
	// Progress is a terminal on which a long read shows how far it is, or nil.
	Progress io.Writer
}

// Read calls each for every request in the logs, in about the order in which
// they ended. One that never ended, such as an open watch, comes last.
//
// A line that cannot be read is only counted in the summary. It is an error if
// a file cannot be read, or if there are lines and none of them is a record.
func (r Reader) Read(ctx context.Context, each func(Record)) (Summary, error) {
	size, err := r.totalSize()
	if err != nil {
		return Summary{}, err
	}
	p := &pass{progress: newProgress(r.Progress, size)}
	defer p.progress.clear()
	p.stages = newStages(func(record Record) {
		p.summary.Requests++
		each(record)
	})

	for _, file := range r.Files {
		err := p.readFile(ctx, file, r.Stdin)
		if err != nil {
			return p.summary, fmt.Errorf("read the audit log %s: %w", displayName(file), err)
		}
	}
	p.stages.finish()
	return p.summary, p.summary.checkNotForeign()
}

// totalSize finds a missing file before a long read does. It returns 0 if one
// of the files is a stream.
func (r Reader) totalSize() (int64, error) {
	var total int64
	streamed := false
	for _, file := range r.Files {
		if file == Stdin {
			streamed = true
			continue
		}
		info, err := os.Stat(file)
		if err != nil {
			return 0, fmt.Errorf("read the audit log: %w", err)
		}
		if info.IsDir() {
			return 0, fmt.Errorf("the audit log %s is a directory; name the files in it", file)
		}
		streamed = streamed || !info.Mode().IsRegular()
		total += info.Size()
	}
	if streamed {
		return 0, nil
	}
	return total, nil
}

func displayName(file string) string {
	if file == Stdin {
		return "standard input"
	}
	return file
}

// pass is the state of one Read.
type pass struct {
	stages   *stages
	progress *progress
	summary  Summary
	// event is filled again for each line.
	event event
}

func (p *pass) readFile(ctx context.Context, file string, in io.Reader) error {
	if file != Stdin {
		opened, err := os.Open(file)
		if err != nil {
			return err
		}
		defer opened.Close()
		in = opened
	}
	lines, err := newLines(&meteredReader{ctx: ctx, in: in, progress: p.progress})
	if err == nil {
		err = p.readLines(displayName(file), lines)
	}
	switch {
	case errors.Is(err, io.EOF):
		return nil
	case errors.Is(err, io.ErrUnexpectedEOF):
		p.summary.Cut = append(p.summary.Cut, displayName(file))
		return nil
	}
	return err
}

// readLines returns the error that ended the file, which is usually io.EOF.
func (p *pass) readLines(name string, lines *lines) error {
	for number := 1; ; number++ {
		line, tooLong, err := lines.next()
		var problem error
		if tooLong {
			problem = fmt.Errorf("it is longer than %d MiB", maxLine>>20)
		} else {
			problem = p.readLine(line)
		}
		if problem != nil {
			p.summary.noteUnreadable(name, number, problem)
		}
		if err != nil {
			return err
		}
	}
}

func (p *pass) readLine(line []byte) error {
	// Files joined with cat have a byte-order mark at the start of each part, and
	// a file that was truncated under its writer starts with NUL bytes.
	line = bytes.TrimSpace(bytes.TrimLeft(line, "\ufeff\x00"))
	if len(line) == 0 {
		return nil
	}
	isFirst := p.summary.Records+p.summary.OtherLines+p.summary.Unreadable == 0
	if isFirst {
		p.summary.advice = formatAdvice(line)
	}
	err := decode(line, &p.event)
	if errors.Is(err, errNotARecord) {
		p.summary.OtherLines++
		return nil
	}
	if err != nil {
		return err
	}
	if p.event.Kind == "EventList" {
		return eachItem(p.event.Items, p.add)
	}
	return p.add(&p.event)
}

func (p *pass) add(e *event) error {
	switch {
	case e.Annotations.Change != "":
	case e.Annotations.RefusalsCounted != "":
		count, _ := strconv.Atoi(e.Annotations.RefusalsCounted)
		p.summary.CountedRefusals += max(count, 1)
	case e.RequestURI == "":
		return errIncomplete
	default:
		var err error
		e.time, err = parseTime(e.Received)
		if err != nil && e.Received != "" {
			p.summary.untimed++
		}
		p.stages.add(e)
	}
	p.summary.Records++
	return nil
}
