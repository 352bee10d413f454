package socket

import (
	"net"

	"golang.org/x/sys/unix"
)

// Undelivered returns how many of the bytes written to conn its peer has yet to acknowledge.
func Undelivered(conn net.Conn) (bytes int) {
	tcp := Of(conn)
	if tcp == nil {
		return 0
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return 0
	}
	// Either call fails only once the socket is closed, and then nothing is delivered any more.
	_ = raw.Control(func(fd uintptr) { bytes, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return bytes
}
