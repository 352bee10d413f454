package server

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pires/go-proxyproto"
	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/coalesce"
)

func listen(ctx context.Context, key, address string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w; free that address, or set %s to another", err, key)
	}
	return listener, nil
}

func (s *server) limitConnections(listener net.Listener) net.Listener {
	sometimes := rate.Sometimes{Interval: 10 * time.Second}
	return &limitedListener{
		Listener: listener,
		rules: func() connectionRules {
			rules := s.current.Load().connectionRules
			rules.connections = min(rules.connections, shareDescriptors().api)
			return rules
		},
		refused: func() {
			s.metrics.refusedConnections.Inc()
			sometimes.Do(s.warnOfRefusedConnections)
		},
	}
}

func (s *server) warnOfRefusedConnections() {
	if shareDescriptors().api < s.current.Load().connectionRules.connections {
		s.Logger.Warn("refusing connections; raise the limit on open files or add a replica")
		return
	}
	s.Logger.Warn("refusing connections; raise limits.connections or add a replica")
}

// connectionRules is the part of the configuration that applies to a new connection.
type connectionRules struct {
	connections   int
	proxyProtocol bool
	trusted       []netip.Prefix
	headerTimeout time.Duration
}

// limitedListener bounds open connections, upgraded ones included,
// and reads the PROXY protocol header of trusted proxies.
type limitedListener struct {
	net.Listener
	rules   func() connectionRules
	refused func()
	open    atomic.Int64
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		rules := l.rules()
		if l.open.Load() >= int64(rules.connections) {
			// Closing at once lets the client try another replica, which
			// waiting in the backlog would not.
			_ = conn.Close()
			l.refused()
			continue
		}
		l.open.Add(1)
		conn = &countedConn{Conn: conn, release: sync.OnceFunc(func() { l.open.Add(-1) })}
		if rules.proxyProtocol && rules.trusts(conn.RemoteAddr()) {
			// The header is read on first use, in the connection's own goroutine.
			conn = proxyproto.NewConn(conn, proxyproto.WithPolicy(proxyproto.REQUIRE), proxyproto.SetReadHeaderTimeout(rules.headerTimeout))
		}
		return &coalesce.Conn{Conn: conn, Accepted: true}, nil
	}
}

func (c connectionRules) trusts(peer net.Addr) bool {
	tcp, ok := peer.(*net.TCPAddr)
	return ok && slices.ContainsFunc(c.trusted, func(p netip.Prefix) bool {
		return p.Contains(tcp.AddrPort().Addr().Unmap().WithZone(""))
	})
}

type countedConn struct {
	net.Conn
	release func()
}

func (c *countedConn) NetConn() net.Conn { return c.Conn }

func (c *countedConn) Close() error {
	c.release()
	return c.Conn.Close()
}
