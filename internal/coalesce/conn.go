// Package coalesce joins a connection's small writes into few system calls.
//
// HTTP/2 flushes after every frame and TLS writes every record by itself, and
// those calls are the largest cost of a proxied request. A Conn goes under TLS,
// so it sees only ciphertext and trusts nothing. It guarantees that bytes keep
// their order, wait for no timer, and are bounded while the peer does not read.
package coalesce

import (
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

const (
	bufferBytes = 128 << 10
	// shortRecordBytes is the size below which a record is likely to be one answer's headers.
	shortRecordBytes = 1 << 10
	// closeTimeout is how long the last bytes may take after Close.
	closeTimeout = 5 * time.Second
)

var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// Conn is an ordinary connection until Start. After that a Write returns once
// its bytes are queued, and a failure shows in a later Write and in Read. That
// suits HTTP/2, which never takes a write's success for delivery.
type Conn struct {
	net.Conn
	// Accepted says that this is the server's end.
	Accepted bool

	started atomic.Bool

	mu sync.Mutex
	// queue is nil while nothing waits, so an idle connection holds no buffer.
	queue    *[bufferBytes]byte
	queued   int
	flushing bool
	closed   bool
	err      error
	deadline time.Time
	// changed is closed to wake the writers that wait for room.
	changed chan struct{}
}

// NetConn returns the connection beneath.
func (c *Conn) NetConn() net.Conn { return c.Conn }

// Started reports whether Start has been called.
func (c *Conn) Started() bool { return c.started.Load() }

// Start begins to join writes. One that is under way finishes as it began.
func (c *Conn) Start() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started.Swap(true) {
		_ = c.Conn.SetWriteDeadline(time.Time{}) // it fails only once closed
	}
}

func (c *Conn) Write(data []byte) (written int, err error) {
	if !c.started.Load() {
		return c.Conn.Write(data)
	}
	if c.Accepted && len(data) < shortRecordBytes {
		// net/http's server collects the frames that come during a write, and puts
		// them into one record. So let the other answers that are ready get that far.
		// Its client writes under a lock, for which the others would only wait.
		runtime.Gosched()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(data) {
		switch {
		case c.err != nil:
			return written, c.err
		case c.closed:
			return written, net.ErrClosed
		case c.queued == bufferBytes:
			if !c.awaitRoom() {
				return written, os.ErrDeadlineExceeded
			}
			continue
		case c.queue == nil:
			c.queue, _ = buffers.Get().(*[bufferBytes]byte)
		}
		n := copy(c.queue[c.queued:], data[written:])
		c.queued, written = c.queued+n, written+n
		if !c.flushing {
			c.flushing = true
			go c.flush()
		}
	}
	return written, nil
}

// awaitRoom reports false if the write deadline has passed.
func (c *Conn) awaitRoom() bool {
	var expired <-chan time.Time
	if !c.deadline.IsZero() {
		left := time.Until(c.deadline)
		if left <= 0 {
			return false
		}
		expired = time.After(left)
	}
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	changed := c.changed
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-changed:
	case <-expired:
	}
	return true
}

func (c *Conn) wake() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// flush runs until the queue is empty. It first lets whatever else is ready
// run, which is what joins the writes; on an idle process that takes no time.
func (c *Conn) flush() {
	runtime.Gosched()
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.queue != nil && c.err == nil {
		queue, queued := c.queue, c.queued
		c.queue, c.queued = nil, 0
		c.wake()
		c.mu.Unlock()
		_, err := c.Conn.Write(queue[:queued])
		buffers.Put(queue)
		c.mu.Lock()
		c.err = err
	}
	c.flushing = false
	c.wake()
	if c.closed || c.err != nil {
		_ = c.Conn.Close() // so that a reader learns of the failure too
	}
}

// SetWriteDeadline bounds a Write's wait for room. Queued bytes are not bound by it.
func (c *Conn) SetWriteDeadline(deadline time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = deadline
	// Under the lock, so that no deadline reaches the connection after Start has cleared it.
	if !c.started.Load() {
		return c.Conn.SetWriteDeadline(deadline)
	}
	c.wake()
	return nil
}

// SetDeadline sets both deadlines.
func (c *Conn) SetDeadline(deadline time.Time) error {
	if err := c.SetReadDeadline(deadline); err != nil {
		return err
	}
	return c.SetWriteDeadline(deadline)
}

// Close ends reads at once, and closes the connection after the queued bytes.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	c.wake()
	if !c.flushing {
		return c.Conn.Close()
	}
	if err := c.Conn.SetWriteDeadline(time.Now().Add(closeTimeout)); err != nil {
		return err
	}
	return c.SetReadDeadline(time.Now())
}
