package server

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"gatehouse.dev/gatehouse/internal/coalesce"
	"gatehouse.dev/gatehouse/internal/share"
)

// sharedListener puts the accepted connections into share.Connections, so that no
// address or caller can hold them all.
type sharedListener struct {
	net.Listener
	connections *share.Connections
}

// shareConnections returns the listener for api to serve, and hooks api up to it.
func (s *server) shareConnections(api *http.Server, limited net.Listener) net.Listener {
	sometimes := rate.Sometimes{Interval: 10 * time.Second}
	connections := &share.Connections{
		Limit: func() int { return min(s.current.Load().connectionRules.connections, shareDescriptors().api) },
		Refused: func(who string) {
			s.metrics.refusedConnections.Inc()
			sometimes.Do(func() {
				s.Logger.Warn("refusing the connections of an address or a caller that has its share open", "holder", who)
			})
		},
	}
	api.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		return share.NewContext(ctx, sharedConnection(conn))
	}
	earlier := api.ConnState
	api.ConnState = func(conn net.Conn, state http.ConnState) {
		earlier(conn, state)
		if state == http.StateIdle && !coalesced(conn).Started() {
			sharedConnection(conn).Waiting()
		}
	}
	return sharedListener{limited, connections}
}

// Accept goes beneath the connection's coalescing, so that closing it does not
// wait for queued bytes.
func (l sharedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if outer, ok := conn.(*coalesce.Conn); ok {
		outer.Conn = l.connections.Add(outer.Conn)
	}
	return conn, err
}

// coalesced returns what is under the TLS of a sharedListener's connection.
func coalesced(conn net.Conn) *coalesce.Conn {
	secure, _ := conn.(*tls.Conn)
	raw, _ := secure.NetConn().(*coalesce.Conn)
	return raw
}

func sharedConnection(conn net.Conn) *share.Connection {
	shared, _ := coalesced(conn).Conn.(*share.Connection)
	return shared
}
