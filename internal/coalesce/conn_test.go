package coalesce

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func pipe() (*Conn, net.Conn) {
	near, far := net.Pipe()
	c := &Conn{Conn: near}
	c.Start()
	return c, far
}

func TestEveryByteArrivesInOrderThoughCloseFollowsAtOnce(t *testing.T) {
	t.Run("dialled", func(t *testing.T) { writeAndClose(t, false) })
	t.Run("accepted", func(t *testing.T) { writeAndClose(t, true) })
}

func writeAndClose(t *testing.T, accepted bool) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c, far := pipe()
		c.Accepted = accepted
		var want []byte
		go func() {
			for i := range 1000 {
				chunk := bytes.Repeat([]byte{byte(i)}, i)
				want = append(want, chunk...)
				if _, err := c.Write(chunk); err != nil {
					t.Error(err)
				}
			}
			// This is how crypto/tls closes.
			if err := errors.Join(c.SetWriteDeadline(time.Now()), c.Close()); err != nil {
				t.Error(err)
			}
		}()
		synctest.Wait()
		got, err := io.ReadAll(far)
		synctest.Wait()
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("got %d of %d bytes: %v", len(got), len(want), err)
		}
	})
}

func TestAPeerThatDoesNotReadHoldsLittleAndNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := pipe()
		_ = c.SetWriteDeadline(time.Now().Add(time.Minute))
		if n, err := c.Write(make([]byte, 10*bufferBytes)); n > 2*bufferBytes || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("queued %d bytes: %v", n, err)
		}
		_ = c.Close()
		if _, err := c.Read(make([]byte, 1)); err == nil {
			t.Error("a read outlived Close")
		}
		time.Sleep(closeTimeout + 1)
		if _, err := far.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the connection is still open: %v", err)
		}
	})
}

func TestAFailedWriteShowsInTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, far := pipe()
		_ = far.Close()
		_, _ = c.Write([]byte("lost"))
		synctest.Wait()
		if _, err := c.Write([]byte("next")); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("got %v", err)
		}
	})
}

// overtaken lets other goroutines run before a write deadline takes effect.
type overtaken struct {
	net.Conn
	meanwhile func()
	deadline  atomic.Pointer[time.Time]
}

func (c *overtaken) SetWriteDeadline(deadline time.Time) error {
	if !deadline.IsZero() {
		c.meanwhile()
		for range 10000 {
			runtime.Gosched()
		}
	}
	c.deadline.Store(&deadline)
	return nil
}

// net/http's server writes its first frame, under a deadline, while its ConnState hook runs.
func TestADeadlineThatIsSetDuringStartCanBeLifted(t *testing.T) {
	raw := &overtaken{}
	conn := &Conn{Conn: raw}
	var starting sync.WaitGroup
	raw.meanwhile = func() { starting.Go(conn.Start) }

	set := conn.SetWriteDeadline(time.Now().Add(time.Minute))
	starting.Wait()
	lifted := conn.SetWriteDeadline(time.Time{})
	if err := errors.Join(set, lifted); err != nil {
		t.Fatal(err)
	}
	if left := raw.deadline.Load(); !left.IsZero() {
		t.Errorf("the connection beneath fails at its first write after %v", left)
	}
}
