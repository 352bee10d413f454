//go:build !linux

package socket

import "net"

// Undelivered returns zero, since only Linux is asked.
func Undelivered(net.Conn) int { return 0 }
