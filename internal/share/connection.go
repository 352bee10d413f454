package share

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
)

const (
	// unknownBytes bounds the memory of connections whose sender is not known:
	// those without a verified caller, and those in the middle of long headers.
	unknownBytes = 128 << 20
	// A connection takes connectionBytes, which covers the first usualBytes that
	// it sends. Past those, each byte of short headers can take headerFactor.
	connectionBytes = 32 << 10
	usualBytes      = 8 << 10
	headerFactor    = 16
	// memoryPerConnection of GOMEMLIMIT is needed for each connection of a caller.
	memoryPerConnection = 64 << 10
)

// ErrCrowded is the error of a Read on a connection that has been turned away.
var ErrCrowded = errors.New("too many connections from this address have not yet sent a request with a good credential")

// Connections keeps one address, or one caller, from holding all of a
// listener's connections. A connection counts against its address until a
// request on it is authenticated, and from then on against that caller.
type Connections struct {
	// Limit returns how many connections the listener admits.
	Limit func() int
	// Refused is called for each connection that is turned away, with the
	// network or the caller that has its share.
	Refused func(who string)

	unknown, callers Pool
}

// Connection is one of Connections. It goes under TLS.
type Connection struct {
	net.Conn
	all *Connections
	// serving is set from a request's arrival until the wait for the next.
	serving atomic.Bool
	// settled says that the connection is claimed, and costs its address nothing.
	settled atomic.Bool

	mu      sync.Mutex
	closed  bool
	claimed bool
	network Holder
	caller  Holder
	// received is how much has arrived of the next request, and taken what the
	// connection holds of the pool for unknown senders.
	received, taken int64
}

// Add returns conn as one of the connections.
func (all *Connections) Add(conn net.Conn) *Connection { return &Connection{Conn: conn, all: all} }

// NetConn returns the connection beneath.
func (c *Connection) NetConn() net.Conn { return c.Conn }

// Read charges the address here, since a PROXY header may have to be read first.
func (c *Connection) Read(buffer []byte) (int, error) {
	if !c.charge(0) {
		return 0, ErrCrowded
	}
	n, err := c.Conn.Read(buffer)
	if !c.charge(n) {
		return 0, ErrCrowded
	}
	return n, err
}

// charge closes the connection and reports false if its address has no room.
func (c *Connection) charge(received int) bool {
	if c.serving.Load() {
		return true
	}
	if c.take(received, c.RemoteAddr()) {
		return true
	}
	_ = c.Close() // the caller gets ErrCrowded either way
	c.all.Refused(c.network.Group)
	return false
}

func (c *Connection) take(received int, from net.Addr) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received += int64(received)
	needed := max(c.received-usualBytes, 0) * headerFactor
	if !c.claimed {
		needed += connectionBytes
	}
	if c.closed || c.serving.Load() || needed <= c.taken {
		return true
	}
	if tcp, ok := from.(*net.TCPAddr); ok && c.network.Group == "" {
		c.network.Group = Network(tcp.AddrPort().Addr()).String()
	}
	if !c.all.unknown.Take(c.network, needed-c.taken, unknownBytes) {
		return false
	}
	c.taken = needed
	c.settled.Store(false)
	return true
}

// Serving says that a request's headers have arrived. What follows is a body,
// or on HTTP/2 further requests, which have bounds of their own.
func (c *Connection) Serving() {
	if !c.serving.Load() {
		c.serving.Store(true)
	}
}

// Waiting says that an HTTP/1.1 connection waits for its next request.
func (c *Connection) Waiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received = 0
	if c.claimed {
		c.giveUnknown()
	}
	c.serving.Store(false)
}

// Claimed reports whether the connection counts against a caller, and nothing
// of it against its address.
func (c *Connection) Claimed() bool { return c.settled.Load() }

// Claim frees the address of a verified request's headers, and counts the
// connection against the caller, unless it has one already. It reports false if
// that caller has its share.
func (c *Connection) Claim(caller string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.claimed {
		c.giveUnknown()
		return true
	}
	size := int64(c.all.Limit())
	if limit, set := MemoryLimit(); set {
		size = min(size, limit/memoryPerConnection)
	}
	c.caller = Holder{Group: caller}
	if !c.all.callers.Take(c.caller, 1, size) {
		c.all.Refused(caller)
		return false
	}
	c.claimed = true
	c.giveUnknown()
	return true
}

func (c *Connection) giveUnknown() {
	if c.taken > 0 {
		c.all.unknown.Give(c.network, c.taken)
		c.taken = 0
	}
	c.settled.Store(c.claimed)
}

// Close can be called more than once, and from any goroutine.
func (c *Connection) Close() error {
	c.mu.Lock()
	if !c.closed && c.claimed {
		c.all.callers.Give(c.caller, 1)
	}
	c.closed = true
	c.giveUnknown()
	c.mu.Unlock()
	return c.Conn.Close()
}

type connectionKey struct{}

// NewContext returns a context that carries c.
func NewContext(ctx context.Context, c *Connection) context.Context {
	return context.WithValue(ctx, connectionKey{}, c)
}

// ConnectionOf returns the connection that a request came on, or nil.
func ConnectionOf(ctx context.Context) *Connection {
	c, _ := ctx.Value(connectionKey{}).(*Connection)
	return c
}
