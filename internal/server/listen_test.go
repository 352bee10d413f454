package server

import (
	"crypto/tls"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/pires/go-proxyproto"

	"gatehouse.dev/gatehouse/internal/share"
	"gatehouse.dev/gatehouse/internal/socket"
)

func openLimited(t *testing.T, rules connectionRules, refused func()) *limitedListener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return &limitedListener{Listener: listener, rules: func() connectionRules { return rules }, refused: refused}
}

func dial(t *testing.T, l *limitedListener) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", l.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// A tunnel asks the socket whether its client has all the output.
func TestTheSocketIsFoundUnderEveryWrapper(t *testing.T) {
	l := openLimited(t, connectionRules{1, true, []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}, time.Minute}, nil)
	dial(t, l)
	conn, err := sharedListener{l, new(share.Connections)}.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if socket.Of(tls.Server(conn, nil)) == nil {
		t.Error("a wrapper hides the socket")
	}
}

func TestProxyProtocolIsBelievedFromTrustedProxiesOnly(t *testing.T) {
	header := func(version byte) string {
		data, err := proxyproto.HeaderProxyFromAddrs(version,
			net.TCPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.7:1")), net.TCPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.1:2"))).Format()
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	for name, c := range map[string]struct {
		on                        bool
		trusted, sent, peer, read string
	}{
		"version 1":      {true, "127.0.0.0/8", header(1) + "hello", "192.0.2.7:", "hello"},
		"version 2":      {true, "127.0.0.0/8", header(2) + "hello", "192.0.2.7:", "hello"},
		"header missing": {true, "127.0.0.0/8", "hello", "127.0.0.1:", ""},
		"untrusted":      {true, "192.0.2.0/24", header(1), "127.0.0.1:", header(1)},
		"turned off":     {false, "127.0.0.0/8", header(1), "127.0.0.1:", header(1)},
	} {
		l := openLimited(t, connectionRules{1, c.on, []netip.Prefix{netip.MustParsePrefix(c.trusted)}, time.Minute}, nil)
		client := dial(t, l)
		conn, err := l.Accept() // before any byte is sent: a slow peer must not hold up others
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(client, c.sent)
		_ = client.Close()
		read, _ := io.ReadAll(conn)
		if peer := conn.RemoteAddr().String(); !strings.HasPrefix(peer, c.peer) || string(read) != c.read {
			t.Errorf("%s: read %q from %s", name, read, peer)
		}
		_ = conn.Close()
	}
}

func TestConnectionsPastTheLimitAreClosedUntilOneEnds(t *testing.T) {
	refusals := make(chan struct{}, 2)
	l := openLimited(t, connectionRules{connections: 1}, func() { refusals <- struct{}{} })
	accepted := make(chan net.Conn, 3)
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			accepted <- conn
		}
	}()
	for range 2 {
		dial(t, l)
		admitted := <-accepted
		if _, err := io.ReadAll(dial(t, l)); err != nil {
			t.Fatal(err)
		}
		<-refusals
		// Closing twice must free one place, not two.
		_, _ = admitted.Close(), admitted.Close()
	}
}
