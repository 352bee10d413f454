package transport

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
)

const (
	// streamWindow is the most that a response holds while nobody reads it.
	streamWindow = 1 << 20
	// streamsPerConnection times streamWindow is a quarter of the connection's
	// window, net/http's default of 1 GiB, so stalled readers cannot use it up.
	streamsPerConnection = 250
	// frameSize is also the size of a buffer that each connection may keep.
	frameSize = 256 << 10
	// untrustedBytes bounds the frames and the headers of a server that is not trusted.
	untrustedBytes = 32 << 10

	handshakeTimeout = 10 * time.Second
)

// serverSet is the connections made with one set of servers, roots and client certificate.
type serverSet struct {
	all  []*server
	turn atomic.Uint64
}

func newServerSet(addresses []*url.URL, config *rest.Config, tlsConfig *tls.Config, untrusted bool, logger *slog.Logger) *serverSet {
	transport := func(http2 bool) *http.Transport {
		t := &http.Transport{
			Proxy:               config.Proxy,
			DialContext:         config.Dial,
			TLSClientConfig:     tlsConfig.Clone(), // net/http adds its protocols to it
			TLSHandshakeTimeout: handshakeTimeout,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 100,
			IdleConnTimeout:     60 * time.Second, // before the apiserver's 90 s
			Protocols:           new(http.Protocols),
			HTTP2: &http.HTTP2Config{
				// Every Audit-ID differs, so a table of headers would only churn.
				MaxEncoderHeaderTableSize: 1,
				MaxReadFrameSize:          frameSize,
				MaxReceiveBufferPerStream: streamWindow,
				SendPingTimeout:           15 * time.Second,
				PingTimeout:               15 * time.Second,
			},
		}
		if untrusted {
			t.MaxResponseHeaderBytes, t.HTTP2.MaxReadFrameSize, t.MaxIdleConnsPerHost = untrustedBytes, untrustedBytes, 4
		}
		t.Protocols.SetHTTP1(true)
		t.Protocols.SetHTTP2(http2)
		if t.Proxy == nil {
			t.Proxy = http.ProxyFromEnvironment
		}
		if t.DialContext == nil {
			t.DialContext = (&net.Dialer{Timeout: 5 * time.Second}).DialContext
		}
		return t
	}
	set := &serverSet{}
	for _, address := range addresses {
		s := &server{address: address.JoinPath(), logger: logger, upgrades: transport(false), http1: transport(false)}
		s.address.Path, s.address.RawPath = strings.TrimRight(address.Path, "/"), strings.TrimRight(address.RawPath, "/")
		s.upgrades.DisableKeepAlives = true
		dialer := transport(true)
		s.requests.init(dialer, address)
		s.streams.init(dialer, address)
		set.all = append(set.all, s)
	}
	return set
}

// pick takes the healthiest servers in turn, leaving out those that have failed
// this request. Even one that is thought to be down may yet answer.
func (set *serverSet) pick(failed []*server) *server {
	count := uint64(len(set.all))
	if count == 1 {
		return set.all[0]
	}
	first := set.turn.Add(1)
	skipped, best := uint64(0), down+1
	for i := range count {
		s := set.all[(first+i)%count]
		if health := s.health.Load(); health < best && !slices.Contains(failed, s) {
			skipped, best = i, health
		}
	}
	set.turn.Add(skipped) // or the server after a dead one would get its share too
	return set.all[(first+skipped)%count]
}

// retire lets the open requests finish and closes every connection after them.
func (set *serverSet) retire() {
	for _, s := range set.all {
		s.requests.retire()
		s.streams.retire()
		s.http1.CloseIdleConnections()
	}
}

// maintain drops spent connections and, if there is a choice of servers, asks
// each whether it is ready.
func (set *serverSet) maintain(ctx context.Context, authorization []string) {
	var probes sync.WaitGroup
	for _, s := range set.all {
		s.requests.prune()
		s.streams.prune()
		if len(set.all) > 1 {
			probes.Go(func() {
				health, err := s.probe(ctx, authorization)
				if ctx.Err() == nil {
					s.setHealth(health, err)
				}
			})
		}
	}
	probes.Wait()
}
