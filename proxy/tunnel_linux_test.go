package proxy

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"gatehouse.dev/gatehouse/internal/testkit/authtest"
)

// tunnelClient writes to a real socket, whose peer reads only when the test
// says. Its own reads wait in the bubble, so that the clock can move.
type tunnelClient struct {
	*net.TCPConn
	closed chan struct{}
	// noRoomForAlert fails CloseWrite as TLS does after five seconds.
	noRoomForAlert bool
}

func (c *tunnelClient) NetConn() net.Conn { return c.TCPConn }

func (c *tunnelClient) Read([]byte) (int, error) {
	<-c.closed
	return 0, net.ErrClosed
}

func (c *tunnelClient) WriteTo(io.Writer) (int64, error) {
	_, err := c.Read(nil)
	return 0, err
}

func (c *tunnelClient) CloseWrite() error {
	if c.noRoomForAlert {
		return os.ErrDeadlineExceeded
	}
	return c.TCPConn.CloseWrite()
}

func (c *tunnelClient) Close() error {
	close(c.closed)
	return c.TCPConn.Close()
}

type hijacker struct {
	*httptest.ResponseRecorder
	conn net.Conn
}

func (h hijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(bufio.NewReader(h.conn), bufio.NewWriter(h.conn)), nil
}

// finishedCommand is an apiserver that sends its output and closes.
type finishedCommand struct{ io.Reader }

func (finishedCommand) Write(p []byte) (int, error) { return len(p), nil }
func (finishedCommand) Close() error                { return nil }

// smallWindow returns the two ends of a connection. What the first writes stays
// in its own socket, but for a few KiB, until the second reads.
func smallWindow(t *testing.T) (sender, reader *net.TCPConn) {
	listener := authtest.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer listener.Close()
	address, _ := listener.Addr().(*net.TCPAddr)
	reader = authtest.Must(net.DialTCP("tcp", nil, address))
	t.Cleanup(func() { reader.Close() })
	sender = authtest.Must(listener.AcceptTCP())
	if reader.SetReadBuffer(32<<10) != nil || sender.SetWriteBuffer(1<<20) != nil {
		t.Fatal("cannot size the sockets' buffers")
	}
	return sender, reader
}

// A ping that meets a closed socket resets it, and what it had yet to send is gone.
func TestAClientThatPausesAndThenPingsGetsTheEndOfItsOutput(t *testing.T) {
	output := bytes.Repeat([]byte("0123456789abcde\n"), 200<<10/16)
	for name, c := range map[string]struct {
		pause          time.Duration
		noRoomForAlert bool
	}{
		"a short pause":              {pause: time.Second},
		"an hour in a pager":         {pause: time.Hour},
		"no room for the end of TLS": {pause: time.Second, noRoomForAlert: true},
	} {
		t.Run(name, func(t *testing.T) {
			socket, peer := smallWindow(t)
			withRig(t, func(r *rig) {
				r.answer = func(*http.Request) (*http.Response, error) {
					body := finishedCommand{bytes.NewReader(output)}
					return &http.Response{StatusCode: http.StatusSwitchingProtocols, Header: http.Header{"Upgrade": {"SPDY/3.1"}}, Body: body}, nil
				}
				req := r.request("alice", http.MethodPost, pods+"/x/exec", "")
				req.Header["Connection"], req.Header["Upgrade"] = []string{"Upgrade"}, []string{"SPDY/3.1"}
				client := &tunnelClient{TCPConn: socket, closed: make(chan struct{}), noRoomForAlert: c.noRoomForAlert}
				go r.proxy.ServeHTTP(hijacker{httptest.NewRecorder(), client}, req)
				synctest.Wait()

				advance(c.pause)
				authtest.Must(io.WriteString(peer, "ping"))
				received, err := io.ReadAll(peer)
				if err != nil || !bytes.HasSuffix(received, output) {
					r.Errorf("received %d bytes of more than %d, and then %v", len(received), len(output), err)
				}
				// A client that has everything cannot keep the stream by never closing.
				<-client.closed
			})
		})
	}
}
