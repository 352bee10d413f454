package fleet

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"gatehouse.dev/gatehouse/internal/kube"
)

const (
	connectionsPerClient = 4
	maxHeaderBytes       = 16 << 10
	handshakeTimeout     = 5 * time.Second
	// These are about the most memory that JSON takes once it is decoded: for each
	// byte, more for one that starts a value, and far more for a map, a list or a member.
	byteCost, valueCost, partCost = 4, 32, 128
	// answerCost ends a list whose empty pages never do.
	answerCost = 4 << 10
)

var errTooMuch = errors.New("its answers are larger than the controller takes")

// line is the connections of one visit. It is cut once the answers have used up the allowance.
type line struct {
	allowance int64
	used      atomic.Int64
	// open ends when the line is cut, and closes the connections.
	open context.Context
	cut  context.CancelCauseFunc
}

func newLine(ctx context.Context, allowance int64) *line {
	l := &line{allowance: allowance}
	l.open, l.cut = context.WithCancelCause(ctx)
	return l
}

// client shares no connection with another, and so no certificate. It speaks
// HTTP/1.1, in which a server can send nothing ahead of what is read.
func (l *line) client(connection *rest.Config) (*kube.Client, error) {
	tlsConfig, err := rest.TLSConfigFor(connection)
	if err != nil {
		return nil, err
	}
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		conn, err := connection.Dial(l.open, network, address)
		if err == nil {
			context.AfterFunc(l.open, func() { _ = conn.Close() })
		}
		return conn, err
	}
	transport := &http.Transport{
		DialContext: dial, TLSClientConfig: tlsConfig, TLSHandshakeTimeout: handshakeTimeout, DisableCompression: true,
		MaxConnsPerHost: connectionsPerClient, MaxIdleConnsPerHost: connectionsPerClient, MaxResponseHeaderBytes: maxHeaderBytes,
	}
	return kube.ForConfig(&rest.Config{Host: connection.Host, BearerToken: connection.BearerToken, Transport: metered{l, transport}})
}

func (l *line) charge(cost int64) error {
	if l.used.Add(cost) <= l.allowance {
		return nil
	}
	l.cut(errTooMuch)
	return errTooMuch
}

type metered struct {
	line *line
	next http.RoundTripper
}

func (m metered) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := m.line.charge(answerCost); err != nil {
		return nil, err
	}
	resp, err := m.next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	// client-go would decode an error as YAML if told to, and that can grow without bound.
	resp.Header = http.Header{"Content-Type": {runtime.ContentTypeJSON}, "Retry-After": resp.Header["Retry-After"]}
	resp.Body = meteredBody{resp.Body, m.line}
	return resp, nil
}

type meteredBody struct {
	io.ReadCloser
	line *line
}

func (b meteredBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	cost := int64(n) * byteCost
	for _, c := range p[:n] {
		switch c {
		case '{', '[', ':':
			cost += partCost
		case ',':
			cost += valueCost
		}
	}
	if err := b.line.charge(cost); err != nil {
		return 0, err
	}
	return n, err
}
