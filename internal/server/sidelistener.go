package server

import (
	"net"
	"slices"
	"sync"

	"github.com/pires/go-proxyproto"
)

// sideListener is the listener of the admin port, or of ACME's HTTP challenges.
// Their requests are short and need no credential, so at its limit it closes
// the oldest connection: refusing the newest would let idle ones fail the probes.
type sideListener struct {
	net.Listener
	rules func() connectionRules

	mu   sync.Mutex
	open []net.Conn // oldest first
}

func (s *server) sideListener(listener net.Listener) net.Listener {
	return &sideListener{Listener: listener, rules: func() connectionRules { return s.current.Load().connectionRules }}
}

func (l *sideListener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.add(raw)
	conn := &countedConn{Conn: raw, release: func() { l.remove(raw) }}
	rules := l.rules()
	if !rules.proxyProtocol || !rules.trusts(raw.RemoteAddr()) {
		return conn, nil
	}
	// A balancer may send the header with its health checks, and a kubelet at the same address sends none.
	return proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.USE), proxyproto.SetReadHeaderTimeout(rules.headerTimeout)), nil
}

func (l *sideListener) add(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.open) >= shareDescriptors().side {
		_ = l.open[0].Close()
		l.open = slices.Delete(l.open, 0, 1)
	}
	l.open = append(l.open, conn)
}

func (l *sideListener) remove(conn net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = slices.DeleteFunc(l.open, func(other net.Conn) bool { return other == conn })
}
