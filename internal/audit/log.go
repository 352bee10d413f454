package audit

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	flushInterval = 250 * time.Millisecond
	// flushBytes wakes the writer early, which keeps the buffer small under load.
	flushBytes = 128 << 10
	// maxBacklog bounds what is held while the writer fails. Requests are
	// refused from half of it, and those in flight by then always find room.
	maxBacklog = 32 << 20
	// commitTimeout turns a writer that hangs, such as a full pipe, into a refusal.
	commitTimeout = 5 * time.Second
)

var errStalled = errors.New("the audit log does not accept writes")

// Log batches records for one writer. Only Run writes, so a slow disk delays
// nobody but those who wait in Commit, and they share one write.
type Log struct {
	out    io.Writer
	logger *slog.Logger
	wake   chan struct{}

	mu      sync.Mutex
	pending []byte
	waiting []chan<- error

	unwritten atomic.Int64
	dropped   atomic.Uint64
	counts    counts
}

// NewLog returns a log that writes to out once Run is called. If out is a Log
// already, it returns that one, so that a server and its proxy share it.
func NewLog(out io.Writer, logger *slog.Logger) *Log {
	if log, ok := out.(*Log); ok {
		return log
	}
	if file, ok := out.(*os.File); ok {
		out = wholeLines{file}
	}
	return &Log{out: out, logger: logger, wake: make(chan struct{}, 1)}
}

// Full reports that so much is unwritten that no request should be served.
func (l *Log) Full() bool { return l.unwritten.Load() > maxBacklog/2 }

// Backlog returns the bytes of records that the writer has not yet accepted.
func (l *Log) Backlog() int64 { return l.unwritten.Load() }

// Dropped returns how many records found the backlog full.
func (l *Log) Dropped() uint64 { return l.dropped.Load() }

// Run writes records until ctx ends, and then whatever is left.
func (l *Log) Run(ctx context.Context) error {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	countTicker := time.NewTicker(countInterval)
	defer countTicker.Stop()
	var batch []byte
	var err error
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
		case <-l.wake:
		case <-countTicker.C:
			// While nothing can be written, the counts go on in place.
			if !l.Full() {
				l.queueCounts()
			}
		}
		failed := err != nil
		batch, err = l.flush(batch)
		switch {
		case err != nil && !failed:
			l.logger.Error("cannot write the audit log; writes and execs are refused until it recovers", "error", err)
		case err == nil && failed:
			l.logger.Info("the audit log is being written again")
		}
	}
	l.queueCounts()
	_, err = l.flush(batch)
	return err
}

// flush writes what an earlier flush left, then what is pending, and returns
// what is still unwritten. A short write is resumed, so no line is torn.
func (l *Log) flush(batch []byte) ([]byte, error) {
	l.mu.Lock()
	if len(batch) == 0 {
		batch, l.pending = l.pending, batch
	} else {
		batch, l.pending = append(batch, l.pending...), l.pending[:0]
	}
	waiting := l.waiting
	l.waiting = nil
	l.mu.Unlock()

	var err error
	if len(batch) > 0 {
		var n int
		n, err = l.out.Write(batch)
		l.unwritten.Add(-int64(n))
		batch = batch[:copy(batch, batch[n:])]
	}
	for _, done := range waiting {
		done <- err
	}
	if len(batch) == 0 && cap(batch) > 8*flushBytes {
		batch = nil
	}
	return batch, err
}

// add queues one event. If done is not nil it receives the write's result.
func (l *Log) add(r *Record, stage string, done chan<- error) {
	l.addAt(r, stage, time.Now(), done)
}

func (l *Log) addAt(r *Record, stage string, at time.Time, done chan<- error) {
	if r.late && l.unwritten.Load() > maxBacklog {
		l.dropped.Add(1)
		if done != nil {
			done <- errors.New("the audit backlog is full")
		}
		return
	}
	l.mu.Lock()
	before := len(l.pending)
	l.pending = r.appendEvent(l.pending, stage, at)
	size := len(l.pending)
	r.written += size - before
	l.unwritten.Add(int64(size - before))
	if done != nil {
		l.waiting = append(l.waiting, done)
	}
	l.mu.Unlock()

	if done != nil || size >= flushBytes {
		l.wakeWriter()
	}
}

func (l *Log) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Write queues whole lines.
func (l *Log) Write(lines []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, lines...)
	l.unwritten.Add(int64(len(lines)))
	return len(lines), nil
}

// Sync waits until the writer has all that is queued and, if the writer is a
// File, until that is on stable storage.
func (l *Log) Sync(ctx context.Context) error {
	done := make(chan error, 1)
	l.mu.Lock()
	l.waiting = append(l.waiting, done)
	l.mu.Unlock()
	l.wakeWriter()

	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	select {
	case err := <-done:
		if file, ok := l.out.(*File); ok && err == nil {
			return file.sync()
		}
		return err
	case <-ctx.Done():
		return errStalled
	}
}

func (l *Log) commit(r *Record) error {
	done := make(chan error, 1)
	l.add(r, stageReceived, done)
	timeout := time.NewTimer(commitTimeout)
	defer timeout.Stop()
	select {
	case err := <-done:
		return err
	case <-timeout.C:
		return errStalled
	}
}
