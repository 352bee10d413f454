package testbed

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
)

// A TCPRelay passes bytes to an address, and cuts its connections on demand.
type TCPRelay struct {
	// Addr is the host:port to dial in place of the target.
	Addr string

	listener net.Listener
	running  sync.WaitGroup
	accepted atomic.Int64

	mu      sync.Mutex
	targets []string
	// era is cancelled to cut the connections accepted during it.
	era    context.Context
	endEra context.CancelFunc
}

// StartTCPRelay starts a relay to a host:port. Several take connections in turn.
func StartTCPRelay(targets ...string) (*TCPRelay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &TCPRelay{Addr: listener.Addr().String(), listener: listener, targets: targets}
	r.era, r.endEra = context.WithCancel(context.Background())
	r.running.Go(r.accept)
	return r, nil
}

// Accepted counts the connections so far.
func (r *TCPRelay) Accepted() int { return int(r.accepted.Load()) }

// Retarget sends later connections to these addresses. Open ones stay as they are.
func (r *TCPRelay) Retarget(targets ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.targets = targets
}

// Cut closes every open connection. New ones are still accepted.
func (r *TCPRelay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.endEra()
	r.era, r.endEra = context.WithCancel(context.Background())
}

// Close ends the relay and its connections.
func (r *TCPRelay) Close() {
	_ = r.listener.Close()
	r.mu.Lock()
	r.endEra()
	r.mu.Unlock()
	r.running.Wait()
}

func (r *TCPRelay) accept() {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		r.mu.Lock()
		era := r.era
		target := r.targets[int(r.accepted.Add(1))%len(r.targets)]
		r.mu.Unlock()
		r.running.Go(func() { r.pipe(era, client, target) })
	}
}

func (r *TCPRelay) pipe(era context.Context, client net.Conn, target string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(era, "tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, end := context.WithCancel(era)
	r.running.Go(func() { defer end(); _, _ = io.Copy(server, client) })
	r.running.Go(func() { defer end(); _, _ = io.Copy(client, server) })
	<-ctx.Done()
}
