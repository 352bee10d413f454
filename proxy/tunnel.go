package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/socket"
	"gatehouse.dev/gatehouse/proxy/internal/wire"
)

// lingerTimeout is how long one side has to close after the other has.
const lingerTimeout = 2 * time.Minute

// relay carries a tunnel's two directions. Each returns when its source ends.
type relay interface {
	Up(server io.WriteCloser, client io.Reader)
	Down(client io.Writer, server io.ReadCloser)
}

// unread is the relay that looks at nothing. Any error is one side's end.
type unread struct{}

func (unread) Up(server io.WriteCloser, client io.Reader)  { _, _ = io.Copy(server, client) }
func (unread) Down(client io.Writer, server io.ReadCloser) { _, _ = io.Copy(client, server) }

// tunnel joins the two connections. It is reached only after a 101.
func tunnel(ctx context.Context, w *response, answer *http.Response, relay relay) error {
	server, ok := answer.Body.(io.ReadWriteCloser)
	if !ok {
		return wire.Unreadable(errors.New("the transport gave a 101 without a connection"))
	}
	client, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return wire.Refuse(http.StatusBadRequest, "this connection cannot be upgraded; use HTTP/1.1").Because(err)
	}
	var copies sync.WaitGroup
	defer copies.Wait()
	defer server.Close()
	defer client.Close()

	header := w.Header()
	wire.CopyHeader(header, answer.Header)
	header["Connection"], header["Upgrade"] = []string{"Upgrade"}, answer.Header["Upgrade"]
	w.start(http.StatusSwitchingProtocols)
	head := http.Response{StatusCode: http.StatusSwitchingProtocols, ProtoMajor: 1, ProtoMinor: 1, Header: header}
	if err := errors.Join(head.Write(buffered), buffered.Flush()); err != nil {
		return err
	}

	early, _ := buffered.Peek(buffered.Reader.Buffered())
	clientDone, serverDone := make(chan error, 1), make(chan error, 1)
	copies.Go(func() {
		relay.Up(server, io.MultiReader(bytes.NewReader(early), client))
		// Closing a socket with unread input resets it, which would cost a slow
		// client the output that it has yet to read. So its pings are drained.
		_, err := io.Copy(io.Discard, client)
		clientDone <- err
	})
	copies.Go(func() {
		relay.Down(client, server)
		serverDone <- nil
	})

	// One side's end is passed on, and the other then gets time to finish.
	var other chan error
	select {
	case <-ctx.Done():
		// Access ends here. The relay gets a moment to tell the client why.
		server.Close()
		select {
		case <-serverDone:
		case <-time.After(lastWriteTimeout):
		}
		return nil
	case <-serverDone:
		other, err = clientDone, closeWrite(client)
	case err = <-clientDone:
		other, err = serverDone, errors.Join(err, closeWrite(server))
	}
	if err == nil {
		linger(ctx, client, other)
	}
	return nil
}

// linger waits for the other side's end. It does not give up while output is
// on its way to the client, whose next ping would reset a closed socket.
func linger(ctx context.Context, client net.Conn, other <-chan error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-other:
			return
		case <-time.After(lingerTimeout):
		}
		if socket.Undelivered(client) == 0 {
			return
		}
	}
}

// closeWrite returns an error if there is no use in waiting for the peer.
func closeWrite(conn io.Writer) error {
	half, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	err := half.CloseWrite()
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	// TLS waits only five seconds for room for its last record, and the peer is
	// merely slow. TCP's own end needs no room.
	secure, _ := conn.(net.Conn)
	if tcp := socket.Of(secure); tcp != nil {
		return tcp.CloseWrite()
	}
	return nil
}
