package server

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"gatehouse.dev/gatehouse/internal/share"
)

// clusterConnectionBytes is about what one connection to a workload cluster can hold.
const clusterConnectionBytes = 128 << 10

var errTooManyConnections = errors.New("the clusters of this owner have their share of Gatehouse's connections")

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// counting bounds an owner's connections. A cluster that allows one stream on
// each could otherwise use up the process's file descriptors.
func (w *workloads) counting(dial dialFunc, owner string) dialFunc {
	if dial == nil {
		dial = (&net.Dialer{Timeout: 5 * time.Second}).DialContext
	}
	holder := share.Holder{Group: owner}
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		size := min(share.FleetBytes()/clusterConnectionBytes, int64(shareDescriptors().api/3))
		if !w.connections.Take(holder, 1, size) {
			return nil, errTooManyConnections
		}
		release := sync.OnceFunc(func() { w.connections.Give(holder, 1) })
		conn, err := dial(ctx, network, address)
		if err != nil {
			release()
			return nil, err
		}
		return countedConnection{conn, release}, nil
	}
}

type countedConnection struct {
	net.Conn
	release func()
}

func (c countedConnection) Close() error {
	c.release()
	return c.Conn.Close()
}
