package share

import (
	"net"
	"testing"
)

// endless is a connection from one address that always has more to read.
type endless struct{ net.Conn }

func (endless) Read(buffer []byte) (int, error) { return len(buffer), nil }
func (endless) Close() error                    { return nil }
func (endless) RemoteAddr() net.Addr            { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1)} }

// A gateway reuses its connections, and a watch then keeps one for hours.
func TestAVerifiedRequestOnAReusedConnectionCostsItsAddressNothing(t *testing.T) {
	all := &Connections{Limit: func() int { return 10000 }, Refused: func(string) {}}
	headers := make([]byte, 20<<10)
	for i := range 1000 {
		c := all.Add(endless{})
		for range 2 {
			c.Waiting()
			if _, err := c.Read(headers); err != nil {
				t.Fatalf("connection %d: %v", i, err)
			}
			c.Serving()
			if !c.Claimed() && !c.Claim("corp:alice") {
				t.Fatalf("connection %d was refused", i)
			}
		}
	}
	if all.unknown.total != 0 || all.callers.total != 1000 {
		t.Errorf("the address holds %d bytes, and the caller %d connections", all.unknown.total, all.callers.total)
	}
}
