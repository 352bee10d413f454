package auditlog

import (
	"context"
	"fmt"
	"io"
	"time"
)

const (
	// quietFor is how long a read may take before it shows progress.
	quietFor    = time.Second
	redrawEvery = 200 * time.Millisecond
	eraseLine   = "\r\x1b[K"
)

// progress keeps one line of a terminal up to date.
type progress struct {
	terminal io.Writer
	// total is 0 if it is unknown.
	done, total int64
	due         time.Time
	shown       bool
}

func newProgress(terminal io.Writer, total int64) *progress {
	return &progress{terminal: terminal, total: total, due: time.Now().Add(quietFor)}
}

func (p *progress) add(bytes int) {
	p.done += int64(bytes)
	if p.terminal == nil || time.Now().Before(p.due) {
		return
	}
	p.due, p.shown = time.Now().Add(redrawEvery), true
	text := fmt.Sprintf("reading the audit log: %d MiB", p.done>>20)
	if p.total > 0 {
		text += fmt.Sprintf(", %d%%", min(100, 100*p.done/p.total)) // a log in use grows
	}
	fmt.Fprint(p.terminal, eraseLine+text)
}

func (p *progress) clear() {
	if p.shown {
		fmt.Fprint(p.terminal, eraseLine)
	}
}

// meteredReader reports what it reads, and stops when its context ends.
type meteredReader struct {
	ctx      context.Context
	in       io.Reader
	progress *progress
}

func (m *meteredReader) Read(buffer []byte) (int, error) {
	err := m.ctx.Err()
	if err != nil {
		return 0, err
	}
	n, err := m.in.Read(buffer)
	m.progress.add(n)
	return n, err
}
