package shell

import (
	"errors"
	"io"
	"net"
	"net/http"
	"syscall"

	"gatehouse.dev/gatehouse/internal/recording"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// Refusal words a recording's error for the caller. It returns nil for nil.
func Refusal(err error) error {
	if err == nil {
		return nil
	}
	if limit, isLimit := errors.AsType[*recording.LimitError](err); isLimit {
		return wire.Refuse(http.StatusForbidden, "this session must be recorded, and %v", limit)
	}
	why := "Gatehouse cannot write the recording"
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		why = "the disk for recordings is full"
	}
	return wire.Refuse(http.StatusServiceUnavailable, "this session must be recorded, and %s; tell Gatehouse's operator", why).Because(err)
}

func unreadable(cause error) error {
	return wire.Refuse(http.StatusBadRequest, "this session must be recorded, and Gatehouse cannot read its frames").Because(cause)
}

// connection remembers whether reading has failed, which tells a peer that has
// gone from one that sends nonsense.
type connection struct {
	io.Reader
	ended bool
}

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	c.ended = c.ended || err != nil
	return n, err
}

// explain returns a parser's error as a refusal, unless the connection caused it.
func (c *connection) explain(err error) error {
	if c.ended {
		return net.ErrClosed
	}
	return unreadable(err)
}
