// Package socket looks at the TCP connection under TLS and Gatehouse's own wrappers.
//
// It trusts a wrapper's NetConn to return what it wraps. Of a connection that it
// cannot see through, it knows nothing, and says so with a zero value.
package socket

import "net"

// Of returns the TCP connection under conn, or nil.
func Of(conn net.Conn) *net.TCPConn {
	for {
		switch c := conn.(type) {
		case *net.TCPConn:
			return c
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		case interface{ Raw() net.Conn }: // the PROXY protocol's
			conn = c.Raw()
		default:
			return nil
		}
	}
}
